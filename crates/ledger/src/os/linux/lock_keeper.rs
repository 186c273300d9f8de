//! Keeps a file's description open, and so its lock in force, in this process and no child.

use super::fork::CLOSE_IN_CHILD;
use super::{File, Page};
use crate::os::CheckedFile;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub enum LockKeeper {
    /// Outlasts whatever descriptors the program closes.
    Mapped { _page: Page },
    /// For overlayfs, where a mapping refers to the underlying file and so holds no lock.
    Open(CheckedFile, Option<&'static AtomicU64>),
}

impl LockKeeper {
    pub fn mapped(file: File) -> io::Result<Self> {
        Page::map(&file).map(|_page| Self::Mapped { _page })
    }

    /// Call inside `without_fork`.
    pub fn open(file: File) -> io::Result<Self> {
        let descriptor = file.0.as_raw_fd();
        let file = CheckedFile::new(file)?;
        let entry = file.mark << 32 | descriptor as u64;
        let take = |place: &&AtomicU64| place.compare_exchange(0, entry, SeqCst, SeqCst).is_ok();
        Ok(Self::Open(file, CLOSE_IN_CHILD.iter().find(take)))
    }

    /// False once the program has closed the descriptor, and with it the lock.
    pub fn holds(&self) -> bool {
        !matches!(self, Self::Open(file, _) if !file.is_intact())
    }
}

impl Drop for LockKeeper {
    fn drop(&mut self) {
        if let Self::Open(file, place) = self {
            // A child forked between clearing the place and closing the file would keep the lock.
            if let (true, Ok((open, _))) = (file.is_intact(), file.get()) {
                _ = open.lock_control(libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
            }
            place.inspect(|place| place.store(0, SeqCst));
        }
    }
}
