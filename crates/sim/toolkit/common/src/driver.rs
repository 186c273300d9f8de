//! Calls into the driver. As in NVIDIA's runtime, only `cuGetProcAddress` is found with `dlsym`, and it finds the rest.

use crate::{Error, Result, ensure};
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PER_THREAD_FLAG: u64 = 2;

type Resolver = extern "C" fn(*const c_char, &mut usize, i32, u64, Option<&mut u32>) -> i32;

thread_local! {
    /// Whether the call in progress came through a `_ptsz` or `_ptds` symbol.
    pub static PER_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// The driver's `cuGetProcAddress_v2`, which it has from CUDA 12.
fn resolver() -> Result<Resolver> {
    static FOUND: OnceLock<Option<Resolver>> = OnceLock::new();
    // SAFETY: the names are terminated, and the symbol has this type in `cuda.h`.
    let found = FOUND.get_or_init(|| unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            return None;
        }
        let symbol = libc::dlsym(library, c"cuGetProcAddress_v2".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Resolver>>(symbol)
    });
    found.ok_or(Error::INSUFFICIENT_DRIVER)
}

pub fn check(status: i32) -> Result {
    ensure(status == 0, Error(status))
}

/// The address of a function, or 0, and the `CUdriverProcAddressQueryResult`.
pub fn look_up(name: *const c_char, version: i32, flags: u64) -> Result<(usize, u32)> {
    let (mut address, mut status) = (0, 0);
    check(resolver()?(
        name,
        &mut address,
        version,
        flags,
        Some(&mut status),
    ))?;
    Ok((address, status))
}

/// A function of the driver, in its forms for the legacy and the per-thread default stream.
pub struct Function {
    /// Ends with a NUL.
    name: &'static str,
    version: i32,
    addresses: [AtomicUsize; 2],
}

impl Function {
    pub const fn new(name: &'static str, version: i32) -> Self {
        let addresses = [AtomicUsize::new(0), AtomicUsize::new(0)];
        Self {
            name,
            version,
            addresses,
        }
    }

    pub fn address(&self) -> Result<usize> {
        let per_thread = PER_THREAD.get();
        let known = &self.addresses[usize::from(per_thread)];
        if known.load(Relaxed) == 0 {
            resolver()?;
            let flags = if per_thread { PER_THREAD_FLAG } else { 0 };
            match look_up(self.name.as_ptr().cast(), self.version, flags) {
                Ok((0, _)) | Err(_) => return Err(Error::CALL_REQUIRES_NEWER_DRIVER),
                Ok((address, _)) => known.store(address, Relaxed),
            }
        }
        Ok(known.load(Relaxed))
    }
}

/// Calls a function of the driver, in the form that it has in CUDA 12.0 or in the version after `@`. The arguments
/// must have the widths that `cuda.h` declares, so a literal needs a suffix unless it is an `int`.
///
/// ```text
/// driver!(cuMemAlloc(&mut address, size))?;
/// driver!(cuGraphGetId @13010 (graph, out))
/// ```
#[macro_export]
macro_rules! driver {
    (@inferred $argument:expr) => { _ };
    ($name:ident $arguments:tt) => { $crate::driver!($name @12000 $arguments) };
    ($name:ident @$version:literal ($($argument:expr),* $(,)?)) => {{
        static FUNCTION: $crate::driver::Function =
            $crate::driver::Function::new(concat!(stringify!($name), "\0"), $version);
        match FUNCTION.address() {
            Ok(address) => {
                #[allow(clippy::missing_transmute_annotations)]
                let function: extern "C" fn($($crate::driver!(@inferred $argument)),*) -> i32 =
                    // SAFETY: this is the function of that name, and the caller passes what `cuda.h` declares for it.
                    unsafe { ::std::mem::transmute(address) };
                $crate::driver::check(function($($argument),*))
            }
            Err(error) => Err(error),
        }
    }};
}

/// The result that `call` stores, as in `fetch(|count| driver!(cuDeviceGetCount(count)))`.
pub fn fetch<T: Default>(call: impl FnOnce(*mut T) -> Result) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}
