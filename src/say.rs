//! Lines on standard error.

use crate::{boundary, signals};
use std::fmt::Arguments;
use std::os::fd::BorrowedFd;

/// One write, with no lock: it may run in a forked child, and must not mix with other output.
pub fn line(text: Arguments) {
    let line = format!("cuota: {text}\n");
    // SAFETY: the descriptor is only written to, which is harmless if it has been closed.
    let stderr = unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
    let _nobody_to_tell = boundary::without_cancellation(|| {
        signals::suppressed(|| Ok(rustix::io::write(stderr, line.as_bytes())?))
    });
}

/// A diagnostic line, if `CUOTA_LOG` is set.
macro_rules! log {
    ($settings:expr, $($text:tt)*) => {
        if $settings.log {
            $crate::say::line(format_args!($($text)*));
        }
    };
}
pub(crate) use log;
