//! Files and folders. Nothing here follows a final link or waits, whatever it finds.

use crate::os::{FileId, Status};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, RenameFlags, SeekFrom, StatxFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use std::ffi::c_int;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;
use std::time::Duration;

/// An open file or folder.
pub struct File(pub(super) std::fs::File);

fn convert(stat: fs::Stat) -> Status {
    Status {
        id: (stat.st_dev, stat.st_ino),
        len: stat.st_size as _,
        links: stat.st_nlink as _,
        mode: stat.st_mode,
        owner: stat.st_uid,
        group: stat.st_gid,
        changed: Duration::new(stat.st_ctime as _, stat.st_ctime_nsec as _),
    }
}

pub fn status(path: &Path, flags: AtFlags) -> io::Result<Status> {
    Ok(convert(fs::statat(CWD, path, flags)?))
}

/// Makes what is missing of `path`, private to the user.
pub fn make_dirs(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
}

/// The thread's root folder, and the mount that `path` is or would be on. After a `chroot`, a change
/// of mount namespace or a mount over the path, the answer differs.
pub fn mount_of(path: &Path) -> Option<(FileId, u64)> {
    let mount = |path| match fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID) {
        Ok(found) if found.stx_mask & StatxFlags::MNT_ID.bits() != 0 => Some(found.stx_mnt_id),
        // Linux before 5.8 has no mount ids.
        _ => Some(fs::stat(path).ok()?.st_dev),
    };
    Some((
        convert(fs::stat("/").ok()?).id,
        path.ancestors().find_map(mount)?,
    ))
}

/// Fails if a file may not reach `len`. Writing past the limit would end the program with `SIGXFSZ`.
fn check_file_size(len: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if len > limit => Err(Errno::FBIG.into()),
        _ => Ok(()),
    }
}

fn open(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
    let mut file = fs::openat(folder, path, flags, Mode::RUSR | Mode::WUSR)?;
    // With a standard stream closed, the program's output would otherwise land in this file.
    if file.as_raw_fd() <= libc::STDERR_FILENO {
        file = file.try_clone()?;
    }
    Ok(File(file.into()))
}

impl File {
    pub fn open_dir(path: &Path) -> io::Result<Self> {
        open(CWD, path, OFlags::DIRECTORY)
    }

    pub fn open(&self, name: &str, flags: OFlags) -> io::Result<Self> {
        open(&self.0, name.as_ref(), flags)
    }

    /// The first `most` names in this folder.
    pub fn list(&self, most: usize) -> io::Result<Vec<String>> {
        let entries = fs::Dir::read_from(&self.0)?.flatten().take(most);
        Ok(entries
            .map(|entry| entry.file_name().to_string_lossy().into())
            .collect())
    }

    pub fn make_dir(&self, name: &str) -> io::Result<()> {
        Ok(fs::mkdirat(&self.0, name, Mode::RWXU)?)
    }

    pub fn rename(&self, from: &str, to: &str, flags: RenameFlags) -> io::Result<()> {
        Ok(fs::renameat_with(&self.0, from, &self.0, to, flags)?)
    }

    pub fn remove(&self, name: &str) {
        _ = fs::unlinkat(&self.0, name, AtFlags::empty());
    }

    pub fn status_of(&self, name: &str) -> io::Result<Status> {
        Ok(convert(fs::statat(
            &self.0,
            name,
            AtFlags::SYMLINK_NOFOLLOW,
        )?))
    }

    pub fn status(&self) -> io::Result<Status> {
        Ok(convert(fs::fstat(&self.0)?))
    }

    /// Only the id, length and links. Once a file's times have been read, Linux records the next
    /// write's exactly, through the file system's journal, which would be most of a charge's cost.
    pub fn status_without_times(&self) -> io::Result<Status> {
        let wanted = StatxFlags::INO | StatxFlags::SIZE | StatxFlags::NLINK;
        let Ok(found) = fs::statx(&self.0, c"", AtFlags::EMPTY_PATH, wanted) else {
            // Some sandboxes forbid `statx`.
            return self.status();
        };
        Ok(Status {
            id: (
                fs::makedev(found.stx_dev_major, found.stx_dev_minor),
                found.stx_ino,
            ),
            len: found.stx_size,
            links: found.stx_nlink.into(),
            ..Status::default()
        })
    }

    /// Sets the times to now, which anyone who may write to the file can do.
    pub fn touch(&self) -> io::Result<()> {
        let now = fs::Timespec {
            tv_sec: 0,
            tv_nsec: fs::UTIME_NOW,
        };
        Ok(fs::futimens(
            &self.0,
            &fs::Timestamps {
                last_access: now,
                last_modification: now,
            },
        )?)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(fs::fchmod(&self.0, mode.into())?)
    }

    pub fn set_owner(&self, owner: u32, group: u32) -> io::Result<()> {
        std::os::unix::fs::fchown(&self.0, Some(owner), Some(group))
    }

    pub fn seek(&self, position: u64) -> io::Result<u64> {
        Ok(fs::seek(&self.0, SeekFrom::Start(position))?)
    }

    pub fn position(&self) -> io::Result<u64> {
        Ok(fs::tell(&self.0)?)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        Ok(rustix::io::pread(&self.0, buffer, offset)?)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        check_file_size(offset + bytes.len() as u64)?;
        self.0.write_all_at(bytes, offset)
    }

    /// For a file opened with `APPEND`, which others may lengthen by up to `margin` meanwhile.
    pub fn append(&self, bytes: &[u8], margin: u64) -> io::Result<()> {
        check_file_size(self.status()?.len + margin)?;
        (&self.0).write_all(bytes)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    /// An `fcntl` command for open-file-description locks, which rustix lacks. Returns the kind and
    /// length of the lock that a query found.
    pub fn lock_control(
        &self,
        command: c_int,
        kind: c_int,
        start: i64,
        len: i64,
    ) -> io::Result<(c_int, i64)> {
        // SAFETY: all zeroes is a valid `flock`.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, start, len);
        // SAFETY: the lock commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok((lock.l_type.into(), lock.l_len)),
        }
    }
}
