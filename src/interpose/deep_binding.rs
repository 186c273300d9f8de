//! Libraries opened with `RTLD_DEEPBIND`, as Taichi's core is.
//!
//! Such a library binds to its own dependencies first, so it would get the driver's functions and glibc's
//! `dlsym`. cuota points those imports, and no others, at what any other library would have got.
//!
//! `dlopen` must see its real caller, so its hook cannot wait for it to return, and constructors may use
//! CUDA before it does. But a library's `_init` calls `__gmon_start__`, if anything defines it, after
//! relocation and before the constructors. The imports are rebound there. A library that has no `_init`
//! is rebound at the next `dlsym`. All of this is off until the program first asks for deep binding.

use super::trampoline::{Route, loader_export};
use cuota_driver::Library;
use cuota_driver::dl::{self, Function, Slot};
use cuota_driver::elf::{self, Import, Object};
use cuota_driver::table::Entry;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// How many of the objects ever loaded need no rebinding. It is zero while rebinding is off.
static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);

loader_export!(dlopen => route);

extern "C" fn route(_path: *const c_void, flags: c_int) -> Route {
    static NEXT: Slot = Slot::empty();
    if flags & libc::RTLD_DEEPBIND != 0 {
        enable();
    }
    Route::next(c"dlopen", &NEXT)
}

/// Has every library that is loaded from now on rebound. That changes nothing in one that binds as usual.
pub fn enable() {
    _ = LOADS_SEEN.compare_exchange(0, total_loads(), Relaxed, Relaxed);
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn __gmon_start__() {
    rebind_new_libraries();
}

pub fn rebind_new_libraries() {
    while let seen @ 1.. = LOADS_SEEN.load(Relaxed)
        && let loads = total_loads()
        && loads != seen
    {
        // These look-ups also wait for other threads' `dlopen`. So if no more has been loaded by the time
        // of the walk below, every object in it has been relocated.
        let names = Entry::hooks().map(|entry| entry.row().symbol);
        let usual = |name| Some((name, dl::first(name)?));
        let usual: Vec<_> = names.chain([c"dlsym"]).filter_map(usual).collect();
        elf::find_map(|first| {
            if first.total_loads() == loads {
                rebind_last(loads - seen, &usual);
                LOADS_SEEN.store(loads, Relaxed);
            }
            Some(())
        });
    }
}

fn total_loads() -> u64 {
    elf::find_map(|object| Some(object.total_loads())).unwrap_or_default()
}

/// Rebinds the `count` objects that were loaded last. The driver's own imports stay as they are.
fn rebind_last(count: u64, usual: &[(&CStr, Function)]) {
    let mut left = 0;
    elf::find_map(|_| {
        left += 1;
        None::<()>
    });
    elf::find_map(|object| {
        left -= 1;
        if left < count && Library::of_object(object).is_none() {
            let is_of_interest = |import: &Import| {
                import.name == c"dlsym" || Library::of_symbol(import.name.to_bytes()).is_some()
            };
            for import in object.imports().filter(is_of_interest) {
                if let Some((_, function)) = usual.iter().find(|(name, _)| *name == import.name) {
                    rebind(object, &import, *function);
                }
            }
        }
        None::<()>
    });
}

fn rebind(object: &Object, import: &Import, function: Function) {
    // SAFETY: the slot is an aligned word of an object that cannot be unloaded meanwhile.
    let slot = unsafe { AtomicUsize::from_ptr(import.slot) };
    let target = slot.load(Relaxed);
    let is_past_the_hook = |target: &Object| {
        let is_glibc = target.is_named("libc.so.") || target.is_named("libdl.so.");
        (is_glibc || Library::of_object(target).is_some()).then_some(())
    };
    // Until its first call, a lazy import points into the object itself.
    if !object.contains(target) && elf::at(target, is_past_the_hook).is_none() {
        return;
    }
    // SAFETY: this only reads a constant of the process.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page = import.slot.addr() / page_size * page_size;
    // The loader has made the whole pages of this segment read-only.
    let is_read_only = (object.segments(libc::PT_GNU_RELRO))
        .any(|range| range.start < page + page_size && page + page_size <= range.end);
    // SAFETY: the page holds only the object's data, and stays readable.
    let protect = |access| unsafe { libc::mprotect(page as *mut c_void, page_size, access) == 0 };
    if !is_read_only || protect(libc::PROT_READ | libc::PROT_WRITE) {
        slot.store(function.addr().get(), Relaxed);
    }
    if is_read_only {
        protect(libc::PROT_READ);
    }
}
