//! The kernels and variables that code from nvcc registers as it loads, through the functions that the toolkit's
//! `crt/host_runtime.h` declares. Each is known by its address on the host.
//!
//! The machine code is never read. At its first use a kernel becomes an empty one of the same name, and a variable
//! becomes one of the same size, without its initial value.

use crate::prelude::*;
use cuota_sim_toolkit::kernel;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

struct Kernel {
    /// The address of a terminated string in the program, which lasts as long as the kernel's own code.
    name: usize,
    loaded: Option<Handle>,
}

struct Variable {
    size: usize,
    library: Option<Handle>,
}

static KERNELS: Mutex<BTreeMap<Handle, Kernel>> = Mutex::new(BTreeMap::new());
static VARIABLES: Mutex<BTreeMap<Handle, Variable>> = Mutex::new(BTreeMap::new());

/// The `CUkernel` for `function`, which is either a registered kernel or a `cudaKernel_t` already.
pub fn kernel(function: Handle) -> Result<Handle> {
    ensure(function != 0, Error::INVALID_DEVICE_FUNCTION)?;
    match KERNELS.lock().get_mut(&function) {
        None => Ok(function),
        Some(Kernel {
            loaded: Some(kernel),
            ..
        }) => Ok(*kernel),
        Some(Kernel { name, loaded }) => {
            // SAFETY: the program is using the kernel, so the code that registered the name is still loaded.
            let name = unsafe { CStr::from_ptr(*name as *const c_char) };
            Ok(*loaded.insert(kernel::load_empty(name)?))
        }
    }
}

/// The address and size of a registered variable in the current context.
pub fn variable(symbol: Handle) -> Result<(Handle, usize)> {
    let mut variables = VARIABLES.lock();
    let Variable { size, library } = variables.get_mut(&symbol).ok_or(Error::INVALID_SYMBOL)?;
    let library = match library {
        Some(library) => *library,
        None => *library.insert(kernel::load_library(&format!(
            ".global .align 16 .b8 variable[{size}];"
        ))?),
    };
    let address = fetch(|address| {
        driver!(cuLibraryGetGlobal(
            address,
            0_usize,
            library,
            c"variable".as_ptr()
        ))
    })?;
    Ok((address, *size))
}

/// The caller only hands the result back.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(binary: Handle) -> Handle {
    binary
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinaryEnd() {}

/// The entries stay. Code that is later loaded at the same address replaces them.
#[unsafe(no_mangle)]
extern "C" fn __cudaUnregisterFatBinary() {}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFunction(_binary: Handle, function: Handle, _: Handle, name: usize) {
    KERNELS
        .lock()
        .insert(function, Kernel { name, loaded: None });
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterVar(
    _binary: Handle,
    symbol: Handle,
    _: Handle,
    _name: Handle,
    _: i32,
    size: usize,
) {
    VARIABLES.lock().insert(
        symbol,
        Variable {
            size,
            library: None,
        },
    );
}

exports! { anytime:
    // The caller only passes the result to `__cudaLaunchKernel`, which loads the kernel.
    [__cudaGetKernel] fn(out: Out<Handle>, function: Handle) {
        out.set(function)
    }
}

exports! { in_context:
    [cudaGetSymbolAddress] fn(out: Out<Handle>, symbol: Handle) {
        out.set(variable(symbol)?.0)
    }

    [cudaGetSymbolSize] fn(out: Out<usize>, symbol: Handle) {
        out.set(variable(symbol)?.1)
    }
}
