//! A descriptor that stays open inside a program which may close it and reuse its number.

use super::Identity;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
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

    pub(super) fn descriptor_and_mark(&self) -> (i32, u64) {
        (self.file.as_raw_fd(), self.mark)
    }

    /// Whether the number still stands for this very opening of the file.
    pub fn is_intact(&self) -> bool {
        let position = self.get().and_then(|(mut file, _)| file.stream_position());
        position.is_ok_and(|at| at == self.mark)
    }

    /// The file, unless the number now stands for something else.
    pub fn get(&self) -> io::Result<(&File, Status)> {
        let status = Status::of(&self.file)?;
        if status.identity != self.identity {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        Ok((&self.file, status))
    }
}

pub struct Status {
    identity: Identity,
    pub len: u64,
    pub is_deleted: bool,
}

impl Status {
    /// Does not ask for the file's times. Once they have been read, Linux records the next write's
    /// exactly, through the file system's journal, which is most of the cost of a charge.
    fn of(file: &File) -> io::Result<Self> {
        let wanted = libc::STATX_INO | libc::STATX_SIZE | libc::STATX_NLINK;
        // SAFETY: all zeroes is a valid `statx`.
        let mut found: libc::statx = unsafe { std::mem::zeroed() };
        // SAFETY: the path is a C string, and `found` is a valid place for the answer.
        let result = unsafe {
            libc::syscall(
                libc::SYS_statx,
                file.as_raw_fd(),
                c"".as_ptr(),
                libc::AT_EMPTY_PATH,
                wanted,
                &mut found,
            )
        };
        if result != 0 {
            // Some sandboxes forbid the call.
            let metadata = file.metadata()?;
            return Ok(Self {
                identity: Identity::of(&metadata),
                len: metadata.len(),
                is_deleted: metadata.nlink() == 0,
            });
        }
        let identity = Identity(
            libc::makedev(found.stx_dev_major, found.stx_dev_minor),
            found.stx_ino,
        );
        Ok(Self {
            identity,
            len: found.stx_size,
            is_deleted: found.stx_nlink == 0,
        })
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if self.is_intact() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
