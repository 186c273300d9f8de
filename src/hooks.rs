//! The handlers behind the table's entry points, one module for each family.

pub mod arrays;
pub mod capture;
pub mod context;
pub mod copies;
pub mod direct;
pub mod graphs;
pub mod info;
pub mod linear;
pub mod monitor;
pub mod overhead;
pub mod pointer;
pub mod pools;
pub mod vmm;

use crate::abi::{Outcome, Status};
use crate::account::Device;
use crate::cuda;
use crate::dispatch::Call;
use crate::reclaim::Wish;
use crate::table::real;
use cuota_policy::Bytes;
use std::sync::atomic::Ordering::Relaxed;

impl<'a> Call<'a> {
    /// `None` for an ordinal that names no device.
    pub fn device(&self, ordinal: i32) -> Outcome<Option<&'static Device>> {
        let exists = (0..self.shim.device_count()).contains(&ordinal);
        exists.then(|| self.shim.device(ordinal)).transpose()
    }

    /// For a call that takes memory of the driver's own accord, as for code or stacks: if the device is
    /// full, caches are given back and it is made again.
    pub fn making_room(&self, attempt: impl Fn() -> Outcome) -> Outcome {
        match attempt() {
            Err(Status::OUT_OF_MEMORY) => {
                let device = self
                    .shim
                    .current()
                    .map_err(|_| Status::OUT_OF_MEMORY)?
                    .device;
                self.wish(device, Bytes::ZERO).pursue(|| Ok(attempt()?))
            }
            outcome => outcome,
        }
    }

    /// Passes on a call that submits work.
    pub fn submit(&self) -> Outcome {
        drop(self.enter()?);
        self.making_room(|| self.enter().and_then(|_inside| self.forward()))?;
        let is_synchronous = |name: &str| {
            (name.starts_with("cuMemcpy") || name.starts_with("cuMemset"))
                && !name.ends_with("Async")
        };
        if self.shim.sync_memops.load(Relaxed) && is_synchronous(self.entry.name()) {
            let stream = cuda::explicit_stream(0, self.entry.is_per_thread());
            return cuda::relaxed(|| real::cuStreamSynchronize(stream)).ok();
        }
        Ok(())
    }

    pub fn wish(&self, device: &'static Device, bytes: Bytes) -> Wish<'a> {
        Wish {
            thread: self.thread,
            device,
            call: self.entry.name(),
            bytes,
        }
    }
}
