//! The rows of `CUOTA_TRACE` for the program's own allocations and frees.

use super::Call;
use crate::accounts::trace::{Allocator, Block};
use cuota_driver::abi::{Handle, Outcome, Ptr, Status, Word};
use cuota_driver::cuda;
use cuota_policy::Bytes;

impl Call<'_> {
    /// What this call asks for, on the current context's device.
    fn request(&self, size: Bytes) -> Block {
        let allocator = match self.entry.name() {
            "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => Allocator::AsyncBlock,
            "cuMemCreate" => Allocator::Vmm,
            name if name.starts_with("cuMemAlloc") => Allocator::Linear,
            name if name.starts_with("cuGraph") => Allocator::Graph,
            name if name.starts_with("cuIpc") => Allocator::Ipc,
            _ => Allocator::Context,
        };
        let context = cuda::current_context().ok();
        let context = context.and_then(|handle| self.accounts.contexts.get(handle.raw()));
        Block {
            size,
            device: context.as_ref().map_or(0, |context| context.device.ordinal),
            allocator,
            context: context
                .filter(|_| allocator == Allocator::Linear)
                .map_or(0, |context| context.home()),
        }
    }

    /// Records the outcome of a `cuMemAlloc` of any kind.
    pub fn traced_alloc<W: Word>(
        &self,
        outcome: Outcome,
        out: Ptr<W>,
        size: Bytes,
        stream: Handle,
    ) -> Outcome {
        if let Some(trace) = &self.accounts.trace {
            match (outcome, out.get().map(W::into)) {
                (Ok(()), Some(addr @ 1..)) => trace.allocate(addr, self.request(size), stream),
                (Err(Status::OUT_OF_MEMORY), _) => trace.fail(self.request(size), stream),
                _ => {}
            }
        }
        outcome
    }

    /// Records that any other call ran out of memory. The size is written as zero.
    pub fn trace_out_of_memory(&self) {
        if let Some(trace) = &self.accounts.trace
            && !self.entry.name().starts_with("cuMemAlloc")
        {
            trace.fail(self.request(Bytes::ZERO), 0);
        }
    }

    /// Records a free before it happens, since another thread may get the address at once.
    pub fn traced_free(
        &self,
        addr: u64,
        stream: Handle,
        free: impl FnOnce() -> Outcome,
    ) -> Outcome {
        let Some(trace) = &self.accounts.trace else {
            return free();
        };
        let block = trace.free(addr, stream);
        free().inspect_err(|_| {
            if let Some(still_live) = block {
                trace.allocate(addr, still_live, stream);
            }
        })
    }
}
