//! Whether the driver's host-backed pages work. On some machines it answers out-of-memory to every
//! request for one, however much the host has free. Plain memory must then be used instead.

use crate::accounts::Failure;
use cuota_driver::abi::{Outcome, Status};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// How long they are done without, in case the host really was full.
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
struct State {
    live: u64,
    failed_at: Option<Instant>,
}

#[derive(Default)]
pub struct HostPages(Mutex<State>);

impl HostPages {
    pub fn are_failing(&self) -> bool {
        let failed_at = self.0.lock().failed_at;
        failed_at.is_some_and(|at| at.elapsed() < RETRY_AFTER)
    }

    pub fn any_exist(&self) -> bool {
        self.0.lock().live > 0
    }

    /// Out-of-memory is a shortage only while the driver has given some pages already.
    pub fn create(&self, create: impl FnOnce() -> Outcome<u64>) -> Result<u64, Failure> {
        let created = create();
        let mut state = self.0.lock();
        match created {
            Ok(_) => state.live += 1,
            Err(Status::OUT_OF_MEMORY) if state.live == 0 => {
                state.failed_at = Some(Instant::now());
                return Err(Failure::Driver(Status::NOT_SUPPORTED));
            }
            Err(_) => {}
        }
        Ok(created?)
    }

    pub fn release(&self, release: impl FnOnce() -> Outcome) -> Outcome {
        release().inspect(|()| self.0.lock().live -= 1)
    }
}
