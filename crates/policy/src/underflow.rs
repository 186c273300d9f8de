//! Subtraction from an account, where a result below zero is a bug and must not pass in silence.

use crate::Bytes;
use std::fmt;
use std::panic::Location;
use std::sync::OnceLock;

static REPORTER: OnceLock<fn(Underflow)> = OnceLock::new();

/// More was taken from an account than it held, as after a double refund.
#[derive(Clone, Copy, Debug)]
pub struct Underflow {
    held: Bytes,
    taken: Bytes,
    at: &'static Location<'static>,
}

impl fmt::Display for Underflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { held, taken, at } = self;
        write!(
            f,
            "internal error: {} bytes were taken from an account of {} at {at}; it now reads zero. Please report this",
            taken.0, held.0
        )
    }
}

/// Makes every later underflow call `report` and carry on. Until then an underflow panics, which
/// fails a test. The library and the command call this as they start.
pub fn on_underflow(report: fn(Underflow)) {
    _ = REPORTER.set(report);
}

impl Bytes {
    /// Takes `amount` from this account. Taking more than it holds leaves zero, and is reported:
    /// see [`on_underflow`].
    #[track_caller]
    pub fn debit(&mut self, amount: Self) {
        let held = *self;
        *self = held - amount;
        if amount > held {
            let underflow = Underflow {
                held,
                taken: amount,
                at: Location::caller(),
            };
            match REPORTER.get() {
                Some(report) => report(underflow),
                None => panic!("{underflow}"),
            }
        }
    }
}
