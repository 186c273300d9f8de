//! Questions about pointers. For a pooled one the driver answers about the page, and the answer is
//! then corrected wherever the page shows through.

use super::{Call, rejected};
use crate::accounts::BlockInfo;
use cudarc::driver::sys::CUctx_flags::CU_CTX_SYNC_MEMOPS;
use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_DEVICE;
use cudarc::driver::sys::CUpointer_attribute as Attribute;
use cuota_driver::abi::{Outcome, Ptr, Status, Word, ask};
use cuota_driver::cuda::NOWHERE;
use cuota_driver::{cuda, real};
use cuota_heap::{Context, Pass};
use cuota_policy::alloc::movable::Page;
use cuota_policy::alloc::{ALIGNMENT, Block};
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::atomic::Ordering::Relaxed;

const CONTEXT_FLAGS_SINCE: i32 = 12010;

const ACCESS_FLAGS: u32 = Attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS as u32;
const CONTEXT: u32 = Attribute::CU_POINTER_ATTRIBUTE_CONTEXT as u32;
const MEMORY_TYPE: u32 = Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE as u32;
const P2P_TOKENS: u32 = Attribute::CU_POINTER_ATTRIBUTE_P2P_TOKENS as u32;
const SYNC_MEMOPS: u32 = Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS as u32;
const BUFFER_ID: u32 = Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID as u32;
const DEVICE_ORDINAL: u32 = Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as u32;
const IPC_CAPABLE: u32 = Attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE as u32;
const RANGE_START: u32 = Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as u32;
const RANGE_SIZE: u32 = Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE as u32;
const HANDLE_TYPES: u32 = Attribute::CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES as u32;

/// A live block of the pool, or of another process's pool.
pub struct LiveBlock<'a> {
    pub context: Context,
    pub block: Block,
    pub imported: bool,
    /// Whether it is backed by mappings, which the driver describes differently from its own blocks.
    pub mapped: bool,
    /// Keeps a relocation from changing the mappings under the question.
    inside: Option<Pass<'a>>,
}

pub enum Target<'a> {
    Live(LiveBlock<'a>),
    /// In a page of the pool, but in no live block.
    Dead,
    Foreign,
}

impl<'a> Call<'a> {
    pub fn target(&self, addr: u64) -> Outcome<Target<'a>> {
        let addr = DeviceAddr(addr);
        let ((context, block, mapped), imported) = match self.shim.heap.find(addr, false) {
            Some((context, Some(block))) => {
                ((context, block, self.shim.is_in_movable_pool(addr)), false)
            }
            Some((_, None)) => return Ok(Target::Dead),
            None => match self.shim.ipc.imported_at(addr) {
                Some(import) => (import, true),
                None => return Ok(Target::Foreign),
            },
        };
        let inside = (mapped && !imported).then(|| self.enter()).transpose()?;
        Ok(Target::Live(LiveBlock {
            context,
            block,
            imported,
            mapped,
            inside,
        }))
    }
}

impl LiveBlock<'_> {
    pub fn with_info<T>(&self, call: &Call, change: impl FnOnce(&mut BlockInfo) -> T) -> T {
        call.shim
            .with_block_info(self.context.handle, self.block, change)
    }

    /// Keeps a movable block in place from now on, because other hardware or another process may know its
    /// physical pages. Returns those pages.
    pub fn guard(&self, call: &Call) -> Vec<(DeviceAddr, Page)> {
        let (Some(inside), Some(pool)) = (
            &self.inside,
            call.shim.heap.movable_pool_at(self.block.start),
        ) else {
            return Vec::new();
        };
        self.with_info(call, |_| ());
        pool.guard(inside, self.block)
    }

    /// Corrects the driver's answer in `out`. Of a flag only the lowest byte is written, since its width
    /// is not documented.
    fn correct(&self, call: &Call, attribute: u32, out: Ptr<u8>) {
        let info = || self.with_info(call, |info| *info);
        // SAFETY: the caller has room for the attribute, whose type is documented as the one written.
        let (long, int) = unsafe { (out.cast::<u64>(), out.cast::<u32>()) };
        match attribute {
            RANGE_START => long.set(self.block.start.0),
            RANGE_SIZE => long.set(self.block.size.0),
            BUFFER_ID if !self.imported => long.set(info().buffer_id),
            SYNC_MEMOPS if !self.imported => {
                out.set((self.block.marked && info().sync_memops).into())
            }
            _ if !self.mapped => {}
            CONTEXT => long.set(self.context.handle as u64),
            MEMORY_TYPE => int.set(CU_MEMORYTYPE_DEVICE as u32),
            DEVICE_ORDINAL if !self.imported => int.set(self.context.device),
            IPC_CAPABLE if !self.imported => out.set(1),
            HANDLE_TYPES => out.set(0),
            // Mappings are open to a whole device, but the driver's own blocks only to a context and its peers.
            ACCESS_FLAGS if !self.imported => {
                let caller = call.shim.current().map_or(0, |context| context.home());
                if !call.shim.heap.is_open_to(self.block.start, caller) {
                    out.set(0);
                }
            }
            P2P_TOKENS => _ = self.guard(call),
            _ => {}
        }
    }
}

pub fn range<W: Word>(call: &Call, base: Ptr<W>, size: Ptr<W>, addr: W) -> Outcome {
    match call.target(addr.into())? {
        Target::Foreign => call.forward(),
        Target::Dead => rejected(real::cuMemGetAddressRange_v2(
            (&mut 0).into(),
            (&mut 0).into(),
            NOWHERE,
        )),
        Target::Live(live) => {
            call.forward()?;
            base.set(W::saturating(live.block.start.0));
            size.set(W::saturating(live.block.size.0));
            Ok(())
        }
    }
}

pub fn attribute(call: &Call, out: Ptr<u8>, attribute: u32, addr: u64) -> Outcome {
    match call.target(addr)? {
        Target::Foreign => call.forward(),
        // SAFETY: these are the program's arguments, but for the address.
        Target::Dead => unsafe { real::cuPointerGetAttribute(out, attribute, NOWHERE) }.ok(),
        Target::Live(live) => call.forward().map(|()| live.correct(call, attribute, out)),
    }
}

pub fn attributes(
    call: &Call,
    count: u32,
    attributes: Ptr<u32>,
    outs: Ptr<Ptr<u8>>,
    addr: u64,
) -> Outcome {
    let live = match call.target(addr)? {
        Target::Foreign => return call.forward(),
        // SAFETY: these are the program's arguments, but for the address.
        Target::Dead => unsafe {
            return real::cuPointerGetAttributes(count, attributes, outs, NOWHERE).ok();
        },
        Target::Live(live) => live,
    };
    call.forward()?;
    // SAFETY: the driver has just read this many of each.
    let pairs = unsafe {
        attributes
            .items(count as usize)
            .zip(outs.items(count as usize))
    };
    for (attribute, out) in pairs.filter_map(|(attribute, out)| attribute.get().zip(out.get())) {
        live.correct(call, attribute, out);
    }
    Ok(())
}

pub fn set_attribute(call: &Call, value: Ptr<u8>, attribute: u32, addr: u64) -> Outcome {
    let live = match call.target(addr)? {
        // SAFETY: these are the program's arguments, but for the address.
        Target::Dead => unsafe {
            return rejected(real::cuPointerSetAttribute(value, attribute, NOWHERE));
        },
        Target::Live(live) if attribute == SYNC_MEMOPS && !value.is_null() => live,
        _ => return call.forward(),
    };
    let wanted = value.get() != Some(0);
    // The driver's flag is the whole page's, so it stays on for the sake of the block's neighbours.
    if wanted {
        match call.forward() {
            // Mappings have no such flag. The context's has the same effect on all of its memory.
            Err(Status::NOT_SUPPORTED) if live.mapped => sync_whole_context(call, live.context)?,
            outcome => outcome?,
        }
        live.guard(call);
    }
    if !live.imported {
        live.with_info(call, |info| info.sync_memops = wanted);
    }
    Ok(())
}

/// An older driver has no such flag either, so the shim then waits after each synchronous copy and fill.
fn sync_whole_context(call: &Call, context: Context) -> Outcome {
    if call.accounts.driver_version < CONTEXT_FLAGS_SINCE {
        call.shim.sync_memops.store(true, Relaxed);
        call.shim.gate.disable_fast_path();
        return Ok(());
    }
    let context = call.accounts.contexts.get(context.handle);
    cuda::within(context.ok_or(Status::INVALID_CONTEXT)?.handle, || {
        let flags = ask(real::cuCtxGetFlags)?;
        real::cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS as u32).ok()
    })
}

/// Passes on a call that hands a range to other hardware, guarding every block in the range.
pub fn pin(call: &Call, addr: u64, size: u64) -> Outcome {
    if !call.shim.is_in_movable_pool(DeviceAddr(addr)) {
        return call.forward();
    }
    let _inside = call.enter()?;
    call.forward()?;
    // The range is rounded to host pages, so it may begin before the block that is meant.
    let (mut next, end) = (DeviceAddr(addr), DeviceAddr(addr) + Bytes(size));
    while next < end {
        next = match call.target(next.0)? {
            Target::Live(live) => {
                live.guard(call);
                live.block.start + live.block.size.round_up(ALIGNMENT)
            }
            Target::Dead => next + ALIGNMENT,
            Target::Foreign => end,
        };
    }
    Ok(())
}
