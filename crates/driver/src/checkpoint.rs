//! The driver's checkpoint calls, on this process.

use crate::abi::{CheckpointArguments, Outcome, Ptr, Status, ask};
use crate::table::{Entry, real};
use std::time::Duration;

const SINCE: i32 = 12080;

/// `CUprocessState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Locked,
    Checkpointed,
    Failed,
}

/// NVIDIA supports it on x86-64 alone.
pub fn exists(driver_version: i32) -> bool {
    cfg!(target_arch = "x86_64")
        && driver_version >= SINCE
        && Entry::cuCheckpointProcessLock.direct().is_some()
}

fn pid() -> i32 {
    std::process::id() as i32
}

fn call(function: fn(i32, Ptr<CheckpointArguments>) -> Status, timeout_ms: u32) -> Outcome {
    let mut arguments = CheckpointArguments {
        timeout_ms,
        ..CheckpointArguments::default()
    };
    function(pid(), (&mut arguments).into()).ok()
}

pub fn state() -> Outcome<State> {
    Ok(
        match ask(|out| real::cuCheckpointProcessGetState(pid(), out))? {
            0 => State::Running,
            1 => State::Locked,
            2 => State::Checkpointed,
            _ => State::Failed,
        },
    )
}

/// Waits for the work that has been submitted. Past `timeout` it fails with `NOT_READY`, and changes nothing.
pub fn lock(timeout: Duration) -> Outcome {
    // Zero would mean for ever.
    let timeout_ms = u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX);
    call(real::cuCheckpointProcessLock, timeout_ms.max(1))
}

pub fn take() -> Outcome {
    call(real::cuCheckpointProcessCheckpoint, 0)
}

pub fn restore() -> Outcome {
    call(real::cuCheckpointProcessRestore, 0)
}

pub fn unlock() -> Outcome {
    call(real::cuCheckpointProcessUnlock, 0)
}
