//! Where `libcuota.so` is.

use crate::error::{Error, Result};
use crate::{output, simulator};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const FILE_NAME: &str = "libcuota.so";

/// `CUOTA_LIB`, or else the library beside this executable or in `../lib`. The path is absolute.
pub fn find() -> Result<PathBuf> {
    if let Some(chosen) = std::env::var_os("CUOTA_LIB").filter(|path| !path.is_empty()) {
        let path = std::path::absolute(chosen)?;
        return match path.is_file() {
            true => Ok(path),
            false => Err(Error::new(format_args!(
                "CUOTA_LIB names {}, which is not a file",
                output::path(&path)
            ))),
        };
    }
    let folder = own_folder()?;
    let installed = folder.parent().map(|prefix| prefix.join("lib"));
    let folders = [Some(&folder), installed.as_ref()].into_iter().flatten();
    let mut candidates = folders.map(|folder| folder.join(FILE_NAME));
    candidates.find(|path| path.is_file()).ok_or_else(|| {
        Error::new(format_args!(
            "{FILE_NAME} is not in {} or ../lib; build it with `cargo build --release --workspace`, or name it in CUOTA_LIB",
            output::path(&folder)
        ))
    })
}

/// The folder of this executable, with links followed.
pub fn own_folder() -> Result<PathBuf> {
    let executable = std::env::current_exe()?;
    Ok(executable.parent().unwrap_or(Path::new("/")).to_owned())
}

/// Has `command` load `library`, after whatever is preloaded already.
pub fn preload(library: &Path, command: &mut Command) -> Result {
    let existing = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let mut entries = existing
        .as_bytes()
        .split(is_separator)
        .map(|entry| Path::new(OsStr::from_bytes(entry)));
    // Two copies would each charge for the same memory.
    if entries.any(|entry| entry.ends_with(FILE_NAME) && entry.is_absolute() && entry.is_file()) {
        return Ok(());
    }
    let entry = match (library.parent(), library.file_name()) {
        _ if !library.as_os_str().as_bytes().iter().any(is_separator) => library.as_os_str(),
        // The search path, unlike the list of preloads, may hold spaces.
        (Some(folder), Some(name)) if !library.as_os_str().as_bytes().contains(&b':') => {
            command.env("LD_LIBRARY_PATH", simulator::searching_first(folder));
            name
        }
        _ => {
            return Err(Error::new(format_args!(
                "{} cannot be preloaded, because its path holds a colon",
                output::path(library)
            )));
        }
    };
    let entries = [&existing, entry]
        .into_iter()
        .filter(|part| !part.is_empty());
    command.env("LD_PRELOAD", entries.collect::<Vec<_>>().join(":".as_ref()));
    Ok(())
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b' ' | b':')
}
