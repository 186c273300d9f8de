//! Copies that may be between two devices. Without peer access the driver copies `cuMemAlloc` memory
//! by itself, but mapped memory only through a `Peer` call. A movable pool's blocks are mapped, and
//! the program cannot know that. So a copy that the driver rejects for that reason is made again.

use super::Call;
use super::pointer::Target;
use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_UNIFIED};
use cudarc::driver::sys::CUpointer_attribute::*;
use cuota_driver::abi::{Copy2d, Copy3d, CuStream, End2d, End3d, Handle, Outcome, Ptr, Status};
use cuota_driver::{cuda, real};
use std::sync::atomic::Ordering::Relaxed;

pub fn linear(call: &Call, to: u64, from: u64, size: u64, stream: Option<CuStream>) -> Outcome {
    submit(call, stream, || {
        let [source, target] = contexts(call, [from, to])?;
        let (to, from, size) = (to as usize, from as usize, size as usize);
        // SAFETY: these are the program's arguments, and the live contexts that own its addresses.
        Some(move |stream: CuStream| unsafe {
            real::cuMemcpyPeerAsync(to, target, from, source, size, stream.raw())
        })
    })
}

pub fn flat(call: &Call, copy: Ptr<Copy2d>, stream: Option<CuStream>) -> Outcome {
    submit(call, stream, || {
        let Copy2d(ends, [width, height]) = copy.get()?;
        let deepen = |end: End2d| End3d {
            origin: [end.origin[0], end.origin[1], 0],
            kind: end.kind,
            addr: end.addr,
            pitch: end.pitch,
            rows: end.origin[1].saturating_add(height),
            ..End3d::default()
        };
        as_peer_copy(call, Copy3d(ends.map(deepen), [width, height, 1]))
    })
}

pub fn deep(call: &Call, copy: Ptr<Copy3d>, stream: Option<CuStream>) -> Outcome {
    submit(call, stream, || as_peer_copy(call, copy.get()?))
}

fn as_peer_copy(call: &Call, mut copy: Copy3d) -> Option<impl FnOnce(CuStream) -> Status + use<>> {
    let by_address = [CU_MEMORYTYPE_DEVICE as u32, CU_MEMORYTYPE_UNIFIED as u32];
    let is_linear = copy.0.iter().all(|end| by_address.contains(&end.kind));
    let owners = is_linear.then(|| contexts(call, copy.0.map(|end| end.addr)))??;
    for (end, context) in copy.0.iter_mut().zip(owners) {
        (end.kind, end.context) = (CU_MEMORYTYPE_DEVICE as u32, context);
    }
    // SAFETY: the description outlives the call, and names only device memory and live contexts.
    Some(move |stream: CuStream| unsafe {
        real::cuMemcpy3DPeerAsync((&raw mut copy) as usize, stream.raw())
    })
}

/// Passes the call on. If the driver rejects it, `peer_copy` may give another way to queue it on a stream.
/// A copy between devices that names no stream is queued on the default one, and waits for nothing.
fn submit<F: FnOnce(CuStream) -> Status>(
    call: &Call,
    stream: Option<CuStream>,
    peer_copy: impl FnOnce() -> Option<F>,
) -> Outcome {
    let outcome = call.submit();
    if outcome != Err(Status::INVALID_VALUE) {
        return outcome;
    }
    let queue = call.stream(stream.unwrap_or_default());
    let inside = call.enter()?;
    peer_copy().ok_or(Status::INVALID_VALUE)?(queue).ok()?;
    drop(inside);
    if stream.is_none() && call.shim.sync_memops.load(Relaxed) {
        return cuda::relaxed(|| real::cuStreamSynchronize(queue)).ok();
    }
    Ok(())
}

/// A context for each end, if they are on two devices and cuota has mapped at least one of them.
fn contexts(call: &Call, ends: [u64; 2]) -> Option<[Handle; 2]> {
    let [from, to] = ends.map(|addr| locate(call, addr));
    let (from, to) = (from?, to?);
    (from.device != to.device && (from.is_mapped_by_cuota || to.is_mapped_by_cuota))
        .then_some([from.context, to.context])
}

struct Place {
    device: u32,
    context: Handle,
    is_mapped_by_cuota: bool,
}

/// `None` for anything but live device memory.
fn locate(call: &Call, addr: u64) -> Option<Place> {
    let query = |attribute| {
        let mut answer = [0; 8];
        // SAFETY: the attributes that are queryed for below fit in eight bytes.
        unsafe { real::cuPointerGetAttribute(Ptr::to_first(&mut answer), attribute as u32, addr) }
            .succeeded()
            .then_some(u64::from_le_bytes(answer) as u32)
    };
    let is_mapped_by_cuota = match call.target(addr).ok()? {
        Target::Live(live) if !live.imported => {
            return Some(Place {
                device: live.context.device,
                context: live.context.handle,
                is_mapped_by_cuota: live.mapped,
            });
        }
        Target::Live(imported) => imported.mapped,
        Target::Dead => return None,
        Target::Foreign => false,
    };
    let device = query(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        .filter(|_| query(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == Some(CU_MEMORYTYPE_DEVICE as u32))?;
    Some(Place {
        device,
        context: call.accounts.contexts.on(device).first()?.home(),
        is_mapped_by_cuota,
    })
}
