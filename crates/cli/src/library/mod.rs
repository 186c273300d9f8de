//! Finds `libcuota.so` and preloads it. This is also `cuota lib`.

pub mod list;
pub mod store;

use crate::error::{Error, Result};
use crate::output;
use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const FILE_NAME: &str = "libcuota.so";

/// Print the path of the library, for LD_PRELOAD
///
/// A command from `cargo install` carries the library, and first writes it under
/// ~/.local/share/cuota.
#[derive(clap::Args)]
#[command(after_help = "Example:
  LD_PRELOAD=$(cuota lib) CUOTA_MAX=8GiB python train.py")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result {
        output::line(find_as_one_word()?.display())
    }
}

/// Returns the absolute path of `CUOTA_LIB`, or else of the library that this executable carries, or
/// else of the one beside it or in `../lib`.
pub fn find() -> Result<PathBuf> {
    installed()?.map_or_else(|| store::copy_of(cuota_carry::LIBRARY), Ok)
}

/// Returns the same library under a path that needs no quoting anywhere.
pub fn find_as_one_word() -> Result<PathBuf> {
    match installed()? {
        Some(path) if is_one_word(path.as_os_str()) => Ok(path),
        _ => store::copy_of(&bytes()?),
    }
}

pub fn bytes() -> Result<Cow<'static, [u8]>> {
    Ok(match installed()? {
        Some(path) => fs::read(&path).map_err(Error::at(&path))?.into(),
        None => cuota_carry::LIBRARY.into(),
    })
}

/// Returns `None` if the carried library is the one to use.
fn installed() -> Result<Option<PathBuf>> {
    if let Some(chosen) = std::env::var_os("CUOTA_LIB").filter(|path| !path.is_empty()) {
        let path = std::path::absolute(chosen)?;
        return match path.is_file() {
            true => Ok(Some(path)),
            false => Err(Error::new(format_args!(
                "CUOTA_LIB names {}, which is not a file",
                output::path(&path)
            ))),
        };
    }
    if !cuota_carry::LIBRARY.is_empty() {
        return Ok(None);
    }
    let folder = own_folder()?;
    let installed = folder.parent().map(|prefix| prefix.join("lib"));
    let folders = [Some(&folder), installed.as_ref()].into_iter().flatten();
    let mut candidates = folders.map(|folder| folder.join(FILE_NAME));
    candidates.find(|path| path.is_file()).map(Some).ok_or_else(|| {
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

/// Whether `text` stays in one piece in the loader's lists, Docker's `--mount` and an unquoted `$(...)`.
pub fn is_one_word(text: &OsStr) -> bool {
    let is_special =
        |c: char| c.is_whitespace() || cuota_config::text::is_active(c) || ":,\"$*?[\\".contains(c);
    text.to_str().is_some_and(|text| !text.contains(is_special))
}

/// Makes `command` load `library`, after whatever is preloaded already.
pub fn preload(library: &Path, command: &mut Command) -> Result {
    if is_preloaded() {
        return Ok(());
    }
    let path = library.as_os_str();
    let entry = match (library.parent(), library.file_name()) {
        _ if !path.as_bytes().iter().any(list::is_separator) => path,
        // The search path, unlike the list of preloads, may hold spaces.
        (Some(folder), Some(name)) if !path.as_bytes().contains(&b':') => {
            command.env("LD_LIBRARY_PATH", searching_first(folder));
            name
        }
        _ => {
            return Err(Error::new(format_args!(
                "{} cannot be preloaded, because its path holds a colon",
                output::path(library)
            )));
        }
    };
    command.env("LD_PRELOAD", preloads_and(entry));
    Ok(())
}

/// Whether a program started from here gets the library anyway.
pub fn is_preloaded() -> bool {
    let variable = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    list::loads_library(variable.as_bytes())
        || fs::read(list::MACHINE_LIST).is_ok_and(|text| list::loads_library(&text))
}

/// `LD_LIBRARY_PATH` with `folder` in front.
pub fn searching_first(folder: &Path) -> OsString {
    let rest = std::env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty());
    let folders: Vec<_> = [folder.into()].into_iter().chain(rest).collect();
    folders.join(":".as_ref())
}

/// `LD_PRELOAD` with `entry` at its end.
pub fn preloads_and(entry: &OsStr) -> OsString {
    let existing = std::env::var_os("LD_PRELOAD").filter(|list| !list.is_empty());
    let entries: Vec<_> = existing.into_iter().chain([entry.into()]).collect();
    entries.join(":".as_ref())
}
