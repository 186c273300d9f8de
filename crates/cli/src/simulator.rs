//! `--sim`: the simulated driver that a build leaves beside this executable.

use crate::error::{Error, Result};
use crate::{devices, library, output};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

static IN_USE: OnceLock<PathBuf> = OnceLock::new();

fn folder() -> Result<PathBuf> {
    Ok(library::own_folder()?.join("sim"))
}

fn is_built(folder: &Path) -> bool {
    folder.join(devices::cuda::LIBRARY).exists()
}

/// Has this process, and all that it starts, use the simulator. Call it before there are threads.
pub fn enable() -> Result {
    let folder = folder()?;
    if !is_built(&folder) {
        return Err(Error::new(format_args!(
            "the simulator is not in {}; `cargo build --release --workspace` in a checkout builds it",
            output::path(&folder)
        )));
    }
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("LD_LIBRARY_PATH", searching_first(&folder)) };
    _ = IN_USE.set(folder);
    Ok(())
}

/// `LD_LIBRARY_PATH` with `folder` in front.
pub fn searching_first(folder: &Path) -> OsString {
    let rest = std::env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty());
    let parts: Vec<_> = [folder.into()].into_iter().chain(rest).collect();
    parts.join(":".as_ref())
}

/// What to load for a driver's library. This process's search path was fixed before `enable`.
pub fn locate(name: &str) -> PathBuf {
    IN_USE
        .get()
        .map_or_else(|| name.into(), |folder| folder.join(name))
}

/// The end of a message that says there is no driver.
pub fn hint() -> &'static str {
    match IN_USE.get().is_none() && folder().is_ok_and(|folder| is_built(&folder)) {
        true => "; add --sim to use simulated GPUs",
        false => "",
    }
}
