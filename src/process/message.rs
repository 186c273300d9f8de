//! Lines on standard error.

use super::{boundary, signals};
use std::fmt::Arguments;
use std::os::fd::BorrowedFd;

/// One write, with no lock: it may run in a forked child, and must not mix with other output.
pub fn print(text: Arguments) {
    let line = format!("cuota: {text}\n");
    // SAFETY: the descriptor is only written to, which is harmless if it has been closed.
    let stderr = unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
    let _unreportable = boundary::without_cancellation(|| {
        signals::suppressed(|| Ok(rustix::io::write(stderr, line.as_bytes())?))
    });
}

/// Prints a warning or a refusal.
macro_rules! message {
    ($($text:tt)*) => { $crate::process::print(format_args!($($text)*)) };
}

/// Prints a diagnostic line, if `CUOTA_LOG` is set.
macro_rules! log {
    ($settings:expr, $($text:tt)*) => {
        if $settings.log {
            $crate::process::print(format_args!($($text)*));
        }
    };
}
pub(crate) use {log, message};
