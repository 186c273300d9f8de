//! Sleeping on a word that is always zero, until somebody pokes it.

use std::io;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    Woken,
    Ended,
    /// The word is not zero, or no longer there.
    Impossible,
}

pub fn wait(address: usize, timeout: Duration) -> Sleep {
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs() as _,
        tv_nsec: timeout.subsec_nanos().into(),
    };
    // SAFETY: the kernel only reads the word, and answers a bad address with an error.
    if unsafe { libc::syscall(libc::SYS_futex, address, libc::FUTEX_WAIT, 0, &timeout) } == 0 {
        return Sleep::Woken;
    }
    match io::Error::last_os_error().raw_os_error() {
        Some(libc::ETIMEDOUT | libc::EINTR) => Sleep::Ended,
        _ => Sleep::Impossible,
    }
}

/// `true` if anybody was asleep there.
pub fn wake(address: usize) -> bool {
    // SAFETY: the address is only a key.
    unsafe { libc::syscall(libc::SYS_futex, address, libc::FUTEX_WAKE, i32::MAX) > 0 }
}
