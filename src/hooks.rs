//! The handlers behind the table's entry points, one module for each family.

pub mod arrays;
pub mod capture;
pub mod context;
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
use crate::dispatch::Call;
use crate::reclaim::Wish;
use cuota_policy::Bytes;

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
        self.making_room(|| self.enter().and_then(|_inside| self.forward()))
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
