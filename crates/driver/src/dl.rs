//! The C library's dynamic loader, reached without passing any `dlsym` hook.
//! A failure here leaves no message for the program's next `dlerror`, unless the function says so.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// The address of a function.
pub type Function = NonNull<c_void>;

/// An address that threads share without a lock, since a `fork` may come at any moment.
pub struct Slot(AtomicPtr<c_void>);

impl Slot {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.0.load(Acquire))
    }

    pub fn set(&self, address: Option<NonNull<c_void>>) {
        let address = address.map_or(null_mut(), NonNull::as_ptr);
        self.0.store(address, Release);
    }

    /// The first address that is found stays. A failure is tried again next time.
    pub fn get_or_find(&self, find: impl FnOnce() -> Option<Function>) -> Option<Function> {
        self.get().or_else(|| {
            let found = find()?.as_ptr();
            _ = self.0.compare_exchange(null_mut(), found, AcqRel, Acquire);
            self.get()
        })
    }
}

/// glibc's own `dlsym`, as called from this binary. It sets `dlerror`.
///
/// # Safety
/// `handle` is open, or is `RTLD_DEFAULT` or `RTLD_NEXT`.
pub unsafe fn dlsym(handle: *mut c_void, name: &CStr) -> Option<Function> {
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
    static GLIBC: Slot = Slot::empty();
    let oldest = match cfg!(target_arch = "x86_64") {
        true => c"GLIBC_2.2.5",
        false => c"GLIBC_2.17",
    };
    // SAFETY: the names are C strings, and only glibc's `dlsym` has a version, so that is what is called.
    let found = unsafe {
        let find = || {
            NonNull::new(libc::dlvsym(
                libc::RTLD_DEFAULT,
                c"dlsym".as_ptr(),
                oldest.as_ptr(),
            ))
        };
        let glibc = GLIBC.get_or_find(find)?;
        std::mem::transmute::<Function, Dlsym>(glibc)(handle, name.as_ptr())
    };
    // This must not become a tail call, in which glibc would see another caller.
    NonNull::new(std::hint::black_box(found))
}

/// The first definition in the global scope.
pub fn first(name: &CStr) -> Option<Function> {
    // SAFETY: this is a pseudo-handle.
    quietly(unsafe { dlsym(libc::RTLD_DEFAULT, name) })
}

/// The next definition in the global scope, after this binary's.
pub fn next(name: &CStr) -> Option<Function> {
    // SAFETY: this is a pseudo-handle.
    quietly(unsafe { dlsym(libc::RTLD_NEXT, name) })
}

/// Clears the calling thread's `dlerror` if nothing was found.
pub fn quietly<T>(found: Option<T>) -> Option<T> {
    if found.is_none() {
        // SAFETY: this only takes the calling thread's message.
        unsafe { libc::dlerror() };
    }
    found
}

/// A reference to a shared library, which keeps it loaded.
pub struct SharedLibrary(NonNull<c_void>);

impl SharedLibrary {
    /// Gives the loader's message if it fails.
    ///
    /// # Safety
    /// The library's constructors are safe to run.
    pub unsafe fn load(name: &CStr) -> Result<Self, String> {
        // SAFETY: the caller's promise. After a failed `dlopen`, `dlerror` gives a C string or null.
        unsafe {
            let handle = NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_LAZY));
            let reason = || NonNull::new(libc::dlerror()).map(|text| CStr::from_ptr(text.as_ptr()));
            let message = || reason().unwrap_or(name).to_string_lossy().into();
            handle.map(Self).ok_or_else(message)
        }
    }

    pub fn if_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string, and nothing new is loaded.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        quietly(NonNull::new(handle)).map(Self)
    }

    /// Looks in the library and in its dependencies.
    pub fn symbol(&self, name: &CStr) -> Option<Function> {
        // SAFETY: the handle is open.
        quietly(unsafe { dlsym(self.0.as_ptr(), name) })
    }

    /// Keeps the library loaded for good, and returns its handle.
    pub fn leak(self) -> NonNull<c_void> {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for SharedLibrary {
    fn drop(&mut self) {
        // SAFETY: this gives back the reference that `dlopen` took.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}
