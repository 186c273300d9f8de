//! `dlmopen`. A new namespace has its own C library and its own copy of the driver, and preloaded libraries
//! are not in it. cuota cannot safely follow a program there, so it says when it finds the driver in one.

use super::deep_binding;
use super::trampoline::{Route, loader_export};
use cuota_driver::Library;
use cuota_driver::dl::{self, Function, Slot};
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static HAS_NAMESPACES: AtomicBool = AtomicBool::new(false);
static WARNED: AtomicBool = AtomicBool::new(false);

loader_export!(dlmopen => route);

extern "C" fn route(namespace: libc::Lmid_t, _path: *const c_void, flags: c_int) -> Route {
    static NEXT: Slot = Slot::empty();
    if namespace != libc::LM_ID_BASE {
        HAS_NAMESPACES.store(true, Relaxed);
    } else if flags & libc::RTLD_DEEPBIND != 0 {
        deep_binding::expect_library();
    }
    Route::next(c"dlmopen", &NEXT)
}

/// Warns, once, if `handle` is of another namespace and the driver is loaded there.
///
/// # Safety
/// `handle` is open.
pub unsafe fn warn_if_driver_is_in(handle: *mut c_void, caller: Function) {
    if !HAS_NAMESPACES.load(Relaxed) || WARNED.load(Relaxed) {
        return;
    }
    let (name, mut namespace) = (Library::Cuda.soname().as_ptr(), libc::LM_ID_BASE);
    // SAFETY: the request writes an `Lmid_t`, nothing new is loaded, and the reference is given back.
    let found = unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LMID, (&raw mut namespace).cast());
        let open = || libc::dlmopen(namespace, name, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        namespace != libc::LM_ID_BASE
            && dl::quietly(NonNull::new(open()))
                .is_some_and(|driver| libc::dlclose(driver.as_ptr()) == 0)
    };
    // The driver has namespaces of its own.
    let is_programs = || Library::at(caller.addr().get()).is_none();
    if found && is_programs() && !super::is_spare_copy() && !WARNED.swap(true, Relaxed) {
        crate::process::message!(
            "this program has loaded the CUDA driver with dlmopen, so no limit applies to the memory \
             that it takes that way"
        );
    }
}
