//! The handlers behind the table's entry points, one module for each family.

pub mod arrays;
pub mod capture;
pub mod context;
pub mod copies;
pub mod direct;
pub mod graphs;
pub mod info;
pub mod ipc;
pub mod linear;
pub mod monitor;
pub mod overhead;
pub mod pointer;
pub mod pools;
mod trace;
pub mod vmm;

use crate::accounts::{Accounts, Device};
use crate::reclaim::{AllocRequest, suspension};
use crate::shim::Shim;
use cuota_config::Settings;
use cuota_driver::abi::{CuStream, Outcome, Status};
use cuota_driver::table::Entry;
use cuota_driver::{cuda, real};
use cuota_heap::{Pass, Thread};
use cuota_policy::Bytes;
use std::sync::atomic::Ordering::Relaxed;

/// A call that is handled whether or not the process has initialised CUDA.
pub struct EarlyCall<'a> {
    pub entry: Entry,
    pub shim: Option<&'static Shim>,
    pub load_settings: fn() -> Option<&'static Settings>,
    pub forward: &'a dyn Fn() -> Status,
}

impl EarlyCall<'_> {
    /// Passes the call on unchanged.
    pub fn forward(&self) -> Outcome {
        (self.forward)().ok()
    }
}

/// A call in a process that has initialised CUDA.
pub struct Call<'a> {
    pub entry: Entry,
    pub shim: &'static Shim,
    pub accounts: &'static Accounts,
    pub thread: &'a Thread,
    pub forward: &'a dyn Fn() -> Status,
}

impl<'a> Call<'a> {
    /// Passes the call on unchanged.
    pub fn forward(&self) -> Outcome {
        (self.forward)().ok()
    }

    /// Enters the gate with all of the program's memory in place, waking the process if it is suspended.
    pub fn enter(&self) -> Outcome<Pass<'a>> {
        let nested = self.thread.is_inside();
        loop {
            let inside = self.shim.gate.enter(self.thread);
            let Some(blocker) = self.shim.gate.blocker().filter(|_| !nested) else {
                return Ok(inside);
            };
            drop(inside);
            suspension::clear_blocker(self.shim, blocker)?;
        }
    }

    /// A name for `stream` that means the same in every variant of an entry point.
    pub fn stream(&self, stream: CuStream) -> CuStream {
        cuda::explicit_stream(stream, self.entry.is_per_thread())
    }

    /// `None` for an ordinal that names no device.
    pub fn device(&self, ordinal: i32) -> Outcome<Option<&'static Device>> {
        let exists = (0..self.accounts.device_count()).contains(&ordinal);
        exists.then(|| self.accounts.device(ordinal)).transpose()
    }

    /// For a call that takes memory of the driver's own accord, as for code or stacks: if the device is
    /// full, caches are given back and it is made again.
    pub fn retry_if_full(&self, attempt: impl Fn() -> Outcome) -> Outcome {
        match attempt() {
            Err(Status::OUT_OF_MEMORY) => {
                let context = self.shim.current().map_err(|_| Status::OUT_OF_MEMORY)?;
                self.alloc_request(context.device, Bytes::ZERO)
                    .retry_or_refuse(|| Ok(attempt()?))
            }
            outcome => outcome,
        }
    }

    /// Passes on a call that submits work.
    pub fn submit(&self) -> Outcome {
        drop(self.enter()?);
        self.retry_if_full(|| self.enter().and_then(|_inside| self.forward()))?;
        let is_synchronous = |name: &str| {
            (name.starts_with("cuMemcpy") || name.starts_with("cuMemset"))
                && !name.ends_with("Async")
        };
        if self.shim.sync_memops.load(Relaxed) && is_synchronous(self.entry.name()) {
            let stream = self.stream(CuStream::default());
            return cuda::relaxed(|| real::cuStreamSynchronize(stream)).ok();
        }
        Ok(())
    }

    pub fn alloc_request(&self, device: &'static Device, bytes: Bytes) -> AllocRequest {
        AllocRequest {
            shim: self.shim,
            device,
            call: self.entry.name(),
            bytes,
        }
    }
}

/// The driver's answer about an address that it does not know, which must be an error.
fn rejected(answer: Status) -> Outcome {
    answer.ok().and(Err(Status::INVALID_VALUE))
}
