//! `dlsym`. Allocators and sanitizers call it while they start, with `RTLD_NEXT`. For such a call it takes
//! no lock and allocates nothing, unless the name is one of the driver's.

use super::trampoline::{Route, loader_export};
use super::{deep_binding, namespaces, note_ungated_work, note_unknown_abi};
use crate::exports;
use crate::exports::state::COVERAGE;
use crate::process::boundary::without_cancellation;
use cuota_driver::dl::{self, Function, Slot};
use cuota_driver::table::{self, Entry};
use cuota_driver::{Library, elf};
use std::ffi::{CStr, c_char, c_void};

loader_export!(dlsym => route);

/// The arguments are those of a valid call of `dlsym`.
unsafe extern "C" fn route(
    handle: *mut c_void,
    name: *const c_char,
    _: usize,
    caller: Function,
) -> Route {
    static NEXT: Slot = Slot::empty();
    // A sanitizer that is starting has taken over much of the C library, `strlen` included, and cannot
    // serve it yet. So nothing is called for the names that it looks up.
    let mut start = [0; 4];
    for at in 0..start.len() {
        if !name.is_null() && (at == 0 || start[at - 1] != 0) {
            // SAFETY: the name is a C string that has not ended before this byte.
            start[at] = unsafe { *name.cast::<u8>().add(at) };
        }
    }
    if name.is_null() || is_global(handle) && Library::of_symbol(&start).is_none() {
        return Route::next(c"dlsym", &NEXT);
    }
    // SAFETY: the arguments are valid.
    let answer = without_cancellation(|| unsafe { answer(handle, CStr::from_ptr(name), caller) });
    answer.map_or_else(|| Route::next(c"dlsym", &NEXT), Route::answer)
}

fn is_global(handle: *mut c_void) -> bool {
    handle == libc::RTLD_DEFAULT || handle == libc::RTLD_NEXT
}

/// `None` leaves the answer to the real `dlsym`.
///
/// # Safety
/// `handle` is one that `dlsym` accepts.
unsafe fn answer(handle: *mut c_void, name: &CStr, caller: Function) -> Option<Option<Function>> {
    if !is_global(handle) {
        if name == c"dlopen" {
            // UCX, for one, then sends every `dlopen` of the process past the hook.
            deep_binding::enable();
        }
        deep_binding::rebind_if_pending();
        // SAFETY: the program's handle is open.
        unsafe { namespaces::warn_if_driver_is_in(handle, caller) };
    }
    let library = Library::of_symbol(name.to_bytes())?;
    // The driver may be a thin loader that looks up its own functions, as it is on WSL.
    if super::is_spare_copy() || Library::at(caller.addr().get()).is_some() {
        return None;
    }
    if library == Library::Cuda {
        COVERAGE.note_lookup_by(caller.addr().get());
    }
    let hook = Entry::exported_as(name).and_then(exports::hook);
    if hook.is_none() {
        note_if_unknown(name);
    }
    if is_global(handle) {
        return in_global_scope(library, name, hook?, caller, handle == libc::RTLD_NEXT);
    }
    // SAFETY: the program's handle is open.
    let found = dl::quietly(unsafe { dl::dlsym(handle, name) })?;
    match hook == Some(found) {
        true => Some(if_driver_exists(library, name, found, None)),
        false => in_library(library, name, hook, found).map(Some),
    }
}

/// The answer for `RTLD_DEFAULT` or `RTLD_NEXT`.
fn in_global_scope(
    library: Library,
    name: &CStr,
    hook: Function,
    caller: Function,
    wants_next: bool,
) -> Option<Option<Function>> {
    let object_of =
        |function: Function| elf::at(function.addr().get(), |object| Some(object.base()));
    let is_interposer = |function: Function| Library::at(function.addr().get()).is_none();
    let local = elf::open_at(caller, |_| true).and_then(|object| object.symbol(name));
    let local = local.filter(|local| *local != hook);
    let is_first = dl::first(name) == Some(hook);
    // A preloaded interposer gets what is really next. Anyone else would step past the shim to the driver.
    let wraps = wants_next && local.is_some_and(|local| object_of(local) == object_of(caller));
    let is_preloaded = || dl::next(name).is_some_and(is_interposer);
    (is_first && !(wraps && is_preloaded())).then(|| if_driver_exists(library, name, hook, local))
}

/// Our export must not suggest a driver where the program would have found none.
fn if_driver_exists(
    library: Library,
    name: &CStr,
    hook: Function,
    local: Option<Function>,
) -> Option<Function> {
    match dl::next(name).or(local) {
        Some(found) => {
            if Library::at(found.addr().get()) == Some(library) {
                library.prefer(found);
            }
            Some(hook)
        }
        // SAFETY: this is a pseudo-handle. The look-up fails again, to set `dlerror`.
        None => unsafe { dl::dlsym(libc::RTLD_NEXT, name) },
    }
}

/// What replaces a function that was `found` through a library's handle, if it is the driver's.
fn in_library(
    library: Library,
    name: &CStr,
    hook: Option<Function>,
    found: Function,
) -> Option<Function> {
    if Library::at(found.addr().get()) != Some(library) {
        // The driver's name may be a link to a file that is called something else.
        return hook.filter(|_| library.symbol(name) == Some(found));
    }
    let Some(function) = library.substitute(name, found) else {
        if name.to_bytes().starts_with(b"nvmlInit") {
            // The program is about to start another copy than the one that will serve its calls.
            cuota_driver::nvml::start();
        }
        return None;
    };
    // NVML is started without a hook, so any look-up shows which copy the program is using.
    if hook.is_some() || library == Library::Nvml {
        library.prefer(function);
    }
    hook.or((function != found).then_some(function))
}

/// A driver newer than the table has names and ABIs that it does not list.
fn note_if_unknown(name: &CStr) {
    let Some(symbol) = name.to_str().ok().filter(|symbol| symbol.starts_with("cu")) else {
        return;
    };
    let base = table::base_name(symbol);
    let hooked = Entry::named(base).any(|entry| !entry.row().is_passed);
    if (hooked || !table::is_known(base)) && Library::Cuda.symbol(name).is_some() {
        match hooked {
            true => note_unknown_abi(base),
            false => note_ungated_work(base),
        }
    }
}
