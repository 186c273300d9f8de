//! Finds the driver's functions at run time, so that the command starts where there is no driver.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// Never unloaded, because drivers leave threads behind.
pub struct Library {
    handle: *mut c_void,
    dlsym: Dlsym,
}

impl Library {
    /// As any program would find its functions: through a preloaded `dlsym` hook, if there is one.
    pub fn open_as_client(path: &Path) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path is a C string, and the library is one that is meant to be loaded.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
        if handle.is_null() {
            // SAFETY: after a failed `dlopen` on this thread, `dlerror` gives a C string.
            return Err(unsafe { CStr::from_ptr(libc::dlerror()) }
                .to_string_lossy()
                .into_owned());
        }
        Ok(Self {
            handle,
            dlsym: libc::dlsym,
        })
    }

    /// The library's own functions, even when `libcuota.so` is preloaded into this process.
    pub fn open(path: &Path) -> Result<Self, String> {
        // Only glibc's own `dlsym` has a version: the newest, then the first on x86-64 and on Arm.
        let real = [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"]
            .into_iter()
            .find_map(|version| {
                // SAFETY: both names are C strings, and the symbol is a function of this type, or null.
                unsafe {
                    let found =
                        libc::dlvsym(libc::RTLD_DEFAULT, c"dlsym".as_ptr(), version.as_ptr());
                    std::mem::transmute::<*mut c_void, Option<Dlsym>>(found)
                }
            });
        let dlsym = real.ok_or("the C library has no dlsym")?;
        Ok(Self {
            dlsym,
            ..Self::open_as_client(path)?
        })
    }

    /// # Safety
    /// `F` must be the type of the function.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the handle is open, and the caller vouches that `F` is a function pointer.
        unsafe {
            let address = (self.dlsym)(self.handle, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

/// A call that did not succeed. It has no code if the function does not exist.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub function: &'static CStr,
    pub code: Option<u32>,
}

impl From<Failure> for String {
    fn from(Failure { function, code }: Failure) -> Self {
        let function = function.to_string_lossy();
        match code {
            Some(code) => format!("{function} failed with error {code}"),
            None => format!("the driver has no {function}"),
        }
    }
}

/// Calls a function that returns 0 for success, each argument followed by its C type.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        let function = $library.function::<unsafe extern "C" fn($($type),*) -> u32>($name);
        match function.map(|function| function($($argument),*)) {
            Some(0) => Ok(()),
            code => Err($crate::devices::loader::Failure { function: $name, code }),
        }
    }};
}
pub(crate) use call;

/// What a driver wrote into a buffer for a C string.
pub fn text(buffer: &[u8]) -> String {
    let string = CStr::from_bytes_until_nul(buffer).unwrap_or_default();
    string.to_string_lossy().into_owned()
}
