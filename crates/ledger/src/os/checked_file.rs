//! A descriptor that stays open inside a program which may close it and reuse its number.

use super::{File, FileId, Status};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct CheckedFile {
    /// `None` only during the drop.
    file: Option<File>,
    pub id: FileId,
    /// The file position, which nothing else uses. It tells this descriptor from a later one that
    /// has the same number and the same file.
    pub(super) mark: u64,
}

impl CheckedFile {
    pub fn new(file: File) -> io::Result<Self> {
        static MARKS: AtomicU64 = AtomicU64::new(0);
        let mark = 1 + MARKS.fetch_add(1, Relaxed) % (1 << 30);
        file.seek(mark)?;
        let id = file.status()?.id;
        let file = Some(file);
        Ok(Self { file, id, mark })
    }

    /// The file with its id, length and links, unless the number now stands for another file.
    pub fn get(&self) -> io::Result<(&File, Status)> {
        let file = self.file.as_ref().ok_or(rustix::io::Errno::BADF)?;
        match file.status_without_times()? {
            status if status.id == self.id => Ok((file, status)),
            _ => Err(rustix::io::Errno::BADF.into()),
        }
    }

    /// The whole status, in one system call.
    pub fn status(&self) -> Option<Status> {
        let status = self.file.as_ref()?.status().ok()?;
        (status.id == self.id).then_some(status)
    }

    /// Whether the number still stands for this very opening of the file.
    pub fn is_intact(&self) -> bool {
        let position = self.get().and_then(|(file, _)| file.position());
        position.is_ok_and(|position| position == self.mark)
    }

    pub fn is_deleted(&self) -> bool {
        self.get().is_ok_and(|(_, status)| status.links == 0)
    }
}

impl Drop for CheckedFile {
    fn drop(&mut self) {
        if !self.is_intact() {
            // The number is the program's now, and must not be closed.
            std::mem::forget(self.file.take());
        }
    }
}
