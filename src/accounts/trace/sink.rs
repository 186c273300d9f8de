//! Where a trace's lines go: a new file, or a stream that exists already.

use crate::process::{message, signals};
use cuota_config::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

/// How long a reader may leave a pipe full before the trace stops.
const STALL_TIMEOUT: Timespec = Timespec {
    tv_sec: 5,
    tv_nsec: 0,
};

pub enum Sink {
    /// Standard output or error, written to as the program does. If it is a file, opening it again would
    /// give a second position in it, and the two writers would overwrite each other.
    Standard(RawFd),
    /// Opened anew for each write, since programs close descriptors that they do not know.
    Named {
        path: PathBuf,
        /// The device and inode. A name such as `/dev/fd/3` can come to mean one of the program's files.
        identity: (u64, u64),
    },
}

impl Sink {
    pub fn open(path: &Path) -> io::Result<Self> {
        match descriptor_named_by(path) {
            Some(descriptor @ (1 | 2)) => Ok(Self::Standard(descriptor)),
            Some(_) => Self::existing(path),
            None if path.metadata().is_ok_and(|found| !found.is_file()) => Self::existing(path),
            None => Self::existing(&create_file(path)?),
        }
    }

    fn existing(path: &Path) -> io::Result<Self> {
        let file = open_to_append(path)?;
        let status = fs::fstat(&file)?;
        if FileType::from_raw_mode(status.st_mode) == FileType::Fifo {
            // The reader stops when the last writer closes, so one descriptor stays open, unused.
            std::mem::forget(file.try_clone()?);
        }
        Ok(Self::Named {
            path: path.into(),
            identity: (status.st_dev, status.st_ino),
        })
    }

    pub fn write(&self, lines: &str) -> io::Result<()> {
        match self {
            Self::Standard(descriptor) => {
                // SAFETY: the descriptor is only written to, which is harmless if it has been closed.
                write_lines(unsafe { BorrowedFd::borrow_raw(*descriptor) }, lines)
            }
            Self::Named { path, identity } => {
                let file = open_to_append(path)?;
                let status = fs::fstat(&file)?;
                if (status.st_dev, status.st_ino) != *identity {
                    return Err(io::Error::other("the name now belongs to another file"));
                }
                write_lines(file.as_fd(), lines)
            }
        }
    }
}

fn descriptor_named_by(path: &Path) -> Option<RawFd> {
    match (path.parent()?.to_str()?, path.file_name()?.to_str()?) {
        ("/dev", "stdout") => Some(1),
        ("/dev", "stderr") => Some(2),
        ("/dev/fd" | "/proc/self/fd", number) => number.parse().ok(),
        _ => None,
    }
}

/// This fails at once on a named pipe that nobody reads.
fn open_to_append(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(fs::open(path, OFlags::WRONLY | flags, Mode::empty())?)
}

/// Never overwrites: if the name is taken, by another process or an earlier run, the PID goes in it.
fn create_file(path: &Path) -> io::Result<PathBuf> {
    match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let mut own = path.with_extension("").into_os_string();
            own.push(format!(".{}", std::process::id()));
            let own = PathBuf::from(own).with_added_extension(path.extension().unwrap_or_default());
            message!(
                "CUOTA_TRACE: that file exists, so this process writes {}",
                printable(&own.to_string_lossy())
            );
            File::create_new(&own).map(|_| own)
        }
        created => created.map(|_| path.into()),
    }
}

/// Writes whole lines, in pieces that a pipe does not mix with other writers' output.
fn write_lines(descriptor: BorrowedFd, lines: &str) -> io::Result<()> {
    signals::suppressed(|| {
        let mut rest = lines.as_bytes();
        while !rest.is_empty() {
            let most = &rest[..rest.len().min(libc::PIPE_BUF)];
            let last_end = most.iter().rposition(|byte| *byte == b'\n');
            let piece = last_end.map_or(most, |end| &most[..=end]);
            let mut writable = [PollFd::from_borrowed_fd(descriptor, PollFlags::OUT)];
            if retry_on_intr(|| poll(&mut writable, Some(&STALL_TIMEOUT)))? == 0 {
                return Err(io::Error::other("its reader has stopped reading"));
            }
            match rustix::io::write(descriptor, piece) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => rest = &rest[written..],
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    })
}
