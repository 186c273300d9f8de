//! Reports an account that would go below zero, which is a bug and must not pass in silence.

use std::fmt;
use std::panic::Location;
use std::sync::OnceLock;

static REPORTER: OnceLock<fn(Underflow)> = OnceLock::new();

/// More was taken from an account than it held, as after a double refund.
#[derive(Clone, Copy, Debug)]
pub struct Underflow {
    held: u64,
    taken: u64,
    at: &'static Location<'static>,
}

impl fmt::Display for Underflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { held, taken, at } = self;
        write!(
            f,
            "internal error: {taken} bytes were taken from an account of {held} at {at}; it now reads zero. Please report this"
        )
    }
}

/// Makes every later underflow call `report` and carry on. Until then an underflow panics, which
/// fails a test. The library and the command call this as they start.
pub fn on_underflow(report: fn(Underflow)) {
    _ = REPORTER.set(report);
}

#[track_caller]
pub(crate) fn report(held: u64, taken: u64) {
    let at = Location::caller();
    let underflow = Underflow { held, taken, at };
    match REPORTER.get() {
        Some(report) => report(underflow),
        None => panic!("{underflow}"),
    }
}
