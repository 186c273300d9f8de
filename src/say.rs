//! Lines on standard error.

use std::fmt::Arguments;
use std::os::fd::BorrowedFd;

/// One write, with no lock: it may run in a forked child, and must not mix with other output.
pub fn line(text: Arguments) {
    let line = format!("cuota: {text}\n");
    // SAFETY: the sets are plain data, the mask is put back, and the descriptor is only written to.
    unsafe {
        // A closed pipe must not kill the program, so the signal is blocked and then taken.
        let (mut pipe, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigemptyset(&mut pipe);
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut previous);
        let written =
            rustix::io::write(BorrowedFd::borrow_raw(libc::STDERR_FILENO), line.as_bytes());
        if written == Err(rustix::io::Errno::PIPE) {
            libc::sigtimedwait(&pipe, std::ptr::null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut());
    }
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
