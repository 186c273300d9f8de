//! Chooses a waiter's lane, and sleeps there until it is the first. See `cuota_policy::queue`.

use super::record::Record;
use super::request::Request;
use super::signals;
use crate::error::Result;
use crate::{history, procfs};
use cuota_config::GroupPath;
use cuota_policy::queue::NESTED;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// No event tells that the job in front has been stopped. A sleeper checks after this long for each job
/// in front of it, up to `MOST_CHECK_STEPS`.
const CHECK_STEP: Duration = Duration::from_secs(1);
const MOST_CHECK_STEPS: usize = 30;

/// Detached jobs that compete for the same room share a lane whatever their sizes, so they start in
/// order. Other jobs share one only if neither could ever pass the other.
pub fn of(job: &GroupPath, request: &Request, is_detached: bool) -> u64 {
    let mut key = crc32fast::Hasher::new();
    // A job in another container could be frozen without this one seeing it.
    let container = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    key.update(container.as_os_str().as_encoded_bytes());
    key.update(job.parent().unwrap_or_default().as_str().as_bytes());
    for (device, need) in &request.needs {
        key.update(&device.id.0);
        if !is_detached {
            key.update(format!("{} of {}", request.count, need.0).as_bytes());
        }
    }
    let is_nested = job
        .parent()
        .unwrap_or_default()
        .names()
        .any(history::is_job);
    // The overflow lane is zero.
    (u64::from(key.finalize()) + 1) | if is_nested { NESTED } else { 0 }
}

/// Returns once no job is in front of this one, or at `until`.
pub fn sleep(record: &mut Record, until: Instant) -> Result {
    while let Some(predecessor) = record.predecessor() {
        let period = CHECK_STEP * (predecessor.place + 1).min(MOST_CHECK_STEPS) as u32;
        let (pid, (waiting, has_left)) = (predecessor.pid, mpsc::channel::<()>());
        let wait = move || {
            predecessor.wait();
            drop(waiting);
        };
        signals::with_all_blocked(|| std::thread::Builder::new().spawn(wait))?;
        let left = || until.saturating_duration_since(Instant::now());
        while has_left.recv_timeout(period.min(left())) == Err(RecvTimeoutError::Timeout) {
            record.keep_waiting();
            if left().is_zero() {
                return Ok(());
            }
            if pid.is_some_and(procfs::is_stopped) {
                break;
            }
        }
    }
    Ok(())
}
