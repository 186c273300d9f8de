//! Where `libcuota.so` is.

use crate::error::{Error, Result};
use crate::output;
use std::path::{Path, PathBuf};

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
