//! Keeps copies of the library, for a command that carries it or whose own has an unusable path.
//!
//! A copy's folder is named after its bytes, so an upgrade never replaces a file that is in use. On
//! a network file system that would crash the jobs of other machines.

use super::FILE_NAME;
use crate::error::{Error, Result};
use crate::output;
use cuota_config::current_user;
use rustix::fs::{FileType, StatVfsMountFlags, lstat, stat, statvfs};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Returns the path of a copy of `library` that only this user can change, and makes it if need be.
pub fn copy_of(library: &[u8]) -> Result<PathBuf> {
    let data = std::env::var_os("XDG_DATA_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    // Service accounts and containers often have no home that they can write to.
    let fallback = PathBuf::from(format!("/var/tmp/cuota-lib-{}", current_user()));
    let mut faults = String::new();
    for store in data
        .map(|data| data.join("cuota"))
        .iter()
        .chain([&fallback])
    {
        match copy_in(store, library) {
            Ok(path) => return Ok(path),
            Err(error) => faults += &format!("\n{}: {error}", output::path(store)),
        }
    }
    Err(Error::new(format_args!(
        "there is no safe place for {FILE_NAME}; set XDG_DATA_HOME to a folder of your own{faults}"
    )))
}

fn copy_in(store: &Path, library: &[u8]) -> io::Result<PathBuf> {
    if !super::is_one_word(store.as_os_str()) {
        return Err(io::Error::other("LD_PRELOAD cannot name this path"));
    }
    // Under sudo, HOME may still be the caller's.
    let nearest = store.ancestors().find_map(|folder| stat(folder).ok());
    if nearest.is_some_and(|folder| ![0, current_user()].contains(&folder.st_uid)) {
        return Err(io::Error::other("it is in another user's folder"));
    }
    let (version, checksum) = (env!("CARGO_PKG_VERSION"), crc32fast::hash(library));
    let folder = store.join(format!("{version}-{checksum:08x}"));
    make_own_folder(store)?;
    make_own_folder(&folder)?;
    if statvfs(&folder).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    let path = folder.join(FILE_NAME);
    if fs::read(&path).ok().as_deref() != Some(library) {
        draft_for(&path, library)?.persist(&path)?;
    }
    Ok(path)
}

fn make_own_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    let found = lstat(path)?;
    let is_folder = FileType::from_raw_mode(found.st_mode).is_dir();
    match is_folder && found.st_uid == current_user() && found.st_mode & 0o022 == 0 {
        true => Ok(()),
        false => Err(io::Error::other("it is a link, or others can change it")),
    }
}

/// Writes a temporary file beside `path` that everyone can read. Once it is persisted as `path`,
/// readers see the old bytes or the new, even after a crash.
pub fn draft_for(path: &Path, bytes: &[u8]) -> io::Result<tempfile::TempPath> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    let file = draft.as_file();
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.sync_all()?;
    Ok(draft.into_temp_path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_its_path_is_mended_and_outlives_an_upgrade() {
        let home = tempfile::tempdir().unwrap();
        let store = home.path().join("share/cuota");
        let old = copy_in(&store, b"old").unwrap();
        fs::write(&old, "ol").unwrap();
        assert_eq!(copy_in(&store, b"old").unwrap(), old);
        let new = copy_in(&store, b"new").unwrap();
        assert_eq!(fs::read(old).unwrap(), b"old");
        assert_eq!(fs::read(new).unwrap(), b"new");
    }

    #[test]
    fn a_folder_that_is_open_to_others_linked_or_unnameable_is_not_used() {
        let home = tempfile::tempdir().unwrap();
        let [open, link, spaced] = ["open", "link", "a b"].map(|name| home.path().join(name));
        fs::create_dir(&open).unwrap();
        fs::set_permissions(&open, Permissions::from_mode(0o777)).unwrap();
        std::os::unix::fs::symlink(home.path(), &link).unwrap();
        for store in [open, link, spaced] {
            assert!(copy_in(&store, b"code").is_err(), "{store:?}");
        }
    }
}
