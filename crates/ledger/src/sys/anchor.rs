//! What keeps a file's lock in force once the lock has been taken.

use super::{Kept, Mapping};
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// The descriptors that a forked child must close, each with its mark in the upper half. Zero is vacant.
static OPEN: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];

pub enum Anchor {
    /// Outlasts whatever descriptors the program closes.
    Mapped { _page: Mapping },
    /// For overlayfs, where a mapping refers to the underlying file and so holds no lock.
    Open { file: Kept, place: Option<usize> },
}

impl Anchor {
    pub fn mapped(file: File) -> io::Result<Self> {
        Ok(Self::Mapped {
            _page: Mapping::new(&file)?,
        })
    }

    /// Call with `fork` excluded.
    pub fn open(file: File) -> io::Result<Self> {
        let file = Kept::new(file)?;
        let (descriptor, mark) = file.descriptor_and_mark();
        let entry = mark << 32 | descriptor as u64;
        let take = |place: &AtomicU64| place.compare_exchange(0, entry, SeqCst, SeqCst).is_ok();
        let place = OPEN.iter().position(take);
        Ok(Self::Open { file, place })
    }

    /// False once the program has closed the descriptor, and with it the lock.
    pub fn holds(&self) -> bool {
        match self {
            Self::Mapped { .. } => true,
            Self::Open { file, .. } => file.is_intact(),
        }
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        if let Self::Open { file, place } = self {
            // Closing would not be enough if a child were forked before it, but after the next line.
            if let (true, Ok((open, _))) = (file.is_intact(), file.get()) {
                super::lock::release_all(open);
            }
            place.inspect(|place| OPEN[*place].store(0, SeqCst));
        }
    }
}

/// Keeps a forked child from holding its parent's locks. It makes only async-signal-safe calls.
pub(super) fn close_in_child() {
    for entry in OPEN.iter().map(|place| place.swap(0, SeqCst)) {
        let (descriptor, mark) = (entry as u32 as i32, (entry >> 32) as i64);
        // SAFETY: neither takes a pointer, and the mark shows that the descriptor is still ours.
        unsafe {
            if entry != 0 && libc::lseek(descriptor, 0, libc::SEEK_CUR) == mark {
                libc::close(descriptor);
            }
        }
    }
}
