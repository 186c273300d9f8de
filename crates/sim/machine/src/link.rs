//! Each device's link to the host. It carries one copy at a time in each direction, from any process.

use crate::{accounts::accounts, settings::settings};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub enum Direction {
    ToHost,
    ToDevice,
}

/// Nanoseconds on a clock that all processes share.
fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Queues `bytes` on the link, and returns when they will have crossed. `None` if it has no speed set.
pub fn book(device: usize, direction: Direction, bytes: u64) -> Option<Instant> {
    let length = (u128::from(bytes) * 1_000_000_000).checked_div(settings().link_speed.into())?;
    let now = now();
    let end_after = |busy_until: u64| busy_until.max(now).saturating_add(length as u64);
    let busy_until = &accounts().links[device][direction as usize];
    let before = busy_until.fetch_update(SeqCst, SeqCst, |before| Some(end_after(before)));
    Some(Instant::now() + Duration::from_nanos(end_after(before.ok()?) - now))
}
