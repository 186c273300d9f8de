//! A descriptor that stays open inside a program which may close it and reuse its number.

use super::Identity;
use std::fs::{File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Kept {
    file: ManuallyDrop<File>,
    identity: Identity,
    /// Its position, which nothing else uses. It tells this descriptor from a later one for the same file.
    mark: u64,
}

impl Kept {
    pub fn new(mut file: File) -> io::Result<Self> {
        static MARKS: AtomicU64 = AtomicU64::new(0);
        let mark = 1 + MARKS.fetch_add(1, Ordering::Relaxed) % (1 << 30);
        file.seek(SeekFrom::Start(mark))?;
        let identity = Identity::of(&file.metadata()?);
        Ok(Self {
            file: ManuallyDrop::new(file),
            identity,
            mark,
        })
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The file, unless the number now stands for something else.
    pub fn get(&self) -> io::Result<(&File, Metadata)> {
        let metadata = self.file.metadata()?;
        if Identity::of(&metadata) != self.identity {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        Ok((&self.file, metadata))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if self
            .get()
            .and_then(|(mut file, _)| file.stream_position())
            .is_ok_and(|at| at == self.mark)
        {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
