//! `--sim`: the simulated driver and toolkit that a build leaves beside this executable.

use crate::error::{Error, Result};
use crate::{library, output};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// These are preloaded, because a wheel finds NVIDIA's through an `RPATH`, which comes before `LD_LIBRARY_PATH`.
const TOOLKIT: [&str; 7] = [
    "libcudart.so.13",
    "libcublas.so.13",
    "libcublasLt.so.13",
    "libcudnn.so.9",
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
];

static IN_USE: OnceLock<PathBuf> = OnceLock::new();

fn folder() -> Result<PathBuf> {
    Ok(library::own_folder()?.join("sim"))
}

fn is_built(folder: &Path) -> bool {
    folder.join("libcuda.so.1").exists()
}

/// Makes this process and its children use the simulator. Call it before there are threads.
pub fn enable() -> Result {
    let folder = folder()?;
    if !is_built(&folder) {
        return Err(Error::new(format_args!(
            "the simulator is not in {}; `cargo build --release --workspace` in a checkout builds it",
            output::path(&folder)
        )));
    }
    // These are bare names, because the list of preloads cannot hold a path with a space.
    // A build of the driver alone has no toolkit.
    let toolkit: Vec<_> = TOOLKIT
        .into_iter()
        .filter(|name| folder.join(name).exists())
        .collect();
    let preloads = library::preloads_and(toolkit.join(":").as_ref());
    // SAFETY: there is no other thread yet.
    unsafe {
        std::env::set_var("LD_LIBRARY_PATH", library::searching_first(&folder));
        std::env::set_var("LD_PRELOAD", preloads);
    }
    _ = IN_USE.set(folder);
    Ok(())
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
