//! Kernels that stand in for machine code, which the simulated driver cannot run. They do nothing, but they load,
//! queue and are captured as any kernel is.

use crate::driver::fetch;
use crate::{Error, Handle, Result, context, driver};
use parking_lot::Mutex;
use std::ffi::{CStr, CString};

/// Loads a library that holds one PTX declaration.
pub fn load_library(declaration: &str) -> Result<Handle> {
    let source = format!(".version 7.0\n.target sm_52\n.address_size 64\n.visible {declaration}\n");
    let source = CString::new(source).map_err(|_| Error::INVALID_VALUE)?;
    let none: Handle = 0;
    fetch(|library| {
        driver!(cuLibraryLoadData(
            library,
            source.as_ptr(),
            none,
            none,
            0,
            none,
            none,
            0
        ))
    })
}

/// Loads an empty `CUkernel` of that name.
pub fn load_empty(name: &CStr) -> Result<Handle> {
    let library = load_library(&format!(".entry {}() {{ ret; }}", name.to_string_lossy()))?;
    fetch(|kernel| driver!(cuLibraryGetKernel(kernel, library, name.as_ptr())))
}

/// Queues an empty kernel, in place of the computation that a library was asked for.
pub fn launch_empty(stream: Handle) -> Result {
    static KERNEL: Mutex<Option<Handle>> = Mutex::new(None);
    context::ensure_current()?;
    let kernel = match &mut *KERNEL.lock() {
        Some(kernel) => *kernel,
        missing => *missing.insert(load_empty(c"simulated_library_call")?),
    };
    let none: Handle = 0;
    driver!(cuLaunchKernel(
        kernel, 1, 1, 1, 1, 1, 1, 0, stream, none, none
    ))
}
