//! Legacy IPC handles. `crate::ipc` explains the tokens that stand for pooled blocks.

use super::pointer::Target;
use super::{Call, rejected};
use crate::ipc::{Backing, Token};
use cudarc::driver::sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
use cuota_driver::abi::{IpcHandle, Outcome, Ptr, Status};
use cuota_driver::cuda::NOWHERE;
use cuota_driver::real;
use cuota_heap::Timeout;
use cuota_policy::DeviceAddr;
use cuota_policy::alloc::LARGEST_SHARED;
use std::time::Duration;

const UNMAP_TIMEOUT: Timeout = Timeout::of(Duration::from_millis(100));

pub fn export(call: &Call, out: Ptr<IpcHandle>, addr: u64) -> Outcome {
    let shim = call.shim;
    let live = match call.target(addr)? {
        Target::Live(live) if live.imported && live.mapped => return Err(Status::INVALID_VALUE),
        Target::Live(live) if !live.imported && !out.is_null() => live,
        Target::Dead => return rejected(real::cuIpcGetMemHandle(out, NOWHERE)),
        _ => return call.forward(),
    };
    let (context, block) = (live.context, live.block);
    let export_native = || shim.heap.native_pool_at(block.start)?.export(block.start);
    if !live.mapped && block.size > LARGEST_SHARED {
        call.forward()?;
        export_native();
        // Marking the block keeps its free from being deferred.
        live.with_info(call, |_| ());
        return Ok(());
    }
    shim.current()?;
    let address = shim.ipc.listen(|block| shim.heap.release_retained(block))?;
    let (base, backing) = if live.mapped {
        let pages = live.guard(call);
        let base = pages.first().ok_or(Status::INVALID_VALUE)?.0;
        (
            base,
            Backing::Movable(pages.into_iter().map(|(_, page)| page).collect()),
        )
    } else {
        live.with_info(call, |_| ());
        let (base, _) = export_native().ok_or(Status::INVALID_VALUE)?;
        let mut handle = IpcHandle([0; 64]);
        real::cuIpcGetMemHandle((&mut handle).into(), base.0).ok()?;
        (base, Backing::Native(handle))
    };
    let add = || shim.ipc.add_export(context, block, base, backing);
    let number = live.with_info(call, |info| *info.export.get_or_insert_with(add));
    out.set(Token { address, number }.handle());
    Ok(())
}

pub fn open(call: &Call, out: Ptr<u64>, handle: IpcHandle, flags: u32) -> Outcome {
    let Some(token) = Token::read(&handle).filter(|_| !out.is_null()) else {
        return call.forward();
    };
    let context = call.shim.current()?;
    if flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32 {
        return Err(Status::INVALID_VALUE);
    }
    out.set(call.shim.ipc.open(&context, token, handle, flags)?.0);
    Ok(())
}

pub fn close(call: &Call, addr: u64) -> Outcome {
    let shim = call.shim;
    let wait = |context| Ok(shim.heap.wait_unless_capturing(call.thread, context)?);
    if shim.ipc.close(DeviceAddr(addr), wait, || call.forward())? {
        shim.unmap_closed_imports(UNMAP_TIMEOUT);
    }
    Ok(())
}
