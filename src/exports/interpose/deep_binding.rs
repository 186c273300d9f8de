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
use std::cell::LazyCell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// How many of the objects ever loaded need no rebinding. It is zero while rebinding is off.
static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
/// Set from a deep `dlopen` until the next rebinding. Only then does `dlsym` walk the loaded objects,
/// because the walk takes a lock that glibc does not release in a forked child.
static IS_PENDING: AtomicBool = AtomicBool::new(false);

loader_export!(dlopen => route);

extern "C" fn route(_path: *const c_void, flags: c_int) -> Route {
    static NEXT: Slot = Slot::empty();
    if flags & libc::RTLD_DEEPBIND != 0 {
        expect_library();
    }
    Route::next(c"dlopen", &NEXT)
}

/// Has every library that is loaded from now on rebound. That changes nothing in one that binds as usual.
pub fn enable() {
    if LOADS_SEEN.load(Relaxed) == 0 {
        _ = LOADS_SEEN.compare_exchange(0, total_loads(), Relaxed, Relaxed);
    }
}

/// Notes that a library is about to be opened with deep binding.
pub fn expect_library() {
    enable();
    IS_PENDING.store(true, Relaxed);
}

pub fn rebind_if_pending() {
    if IS_PENDING.load(Relaxed) {
        rebind_new_libraries();
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn __gmon_start__() {
    rebind_new_libraries();
}

fn rebind_new_libraries() {
    IS_PENDING.store(false, Relaxed);
    while let seen @ 1.. = LOADS_SEEN.load(Relaxed)
        && let loads = total_loads()
        && loads != seen
    {
        // These look-ups also wait for other threads' `dlopen`. So if no more has been loaded by the time
        // of the walk below, every object in it has been relocated.
        let names = Entry::hooks().map(|entry| entry.c_symbol());
        let usual = |name| Some((name, dl::first(name)?));
        let usual: Vec<_> = names.chain([c"dlsym"]).filter_map(usual).collect();
        elf::with_all(|all| {
            if all.iter().all(|object| object.total_loads() == loads) {
                // Failed loads are counted too, so some older objects may be among these.
                let first_new = all.len().saturating_sub((loads - seen) as usize).max(1);
                (first_new..all.len()).for_each(|at| rebind(all, first_new, at, &usual));
                LOADS_SEEN.store(loads, Relaxed);
            }
        });
    }
}

fn total_loads() -> u64 {
    elf::find_map(|object| Some(object.total_loads())).unwrap_or_default()
}

/// The positions of the objects in which a deep `dlopen` of `root` looks for symbols, in order.
fn scope(all: &[Object], root: usize) -> Vec<usize> {
    let (mut scope, mut done) = (vec![root], 0);
    while let Some(&next) = scope.get(done) {
        for dependency in all[next].dependencies(all) {
            if !scope.contains(&dependency) {
                scope.push(dependency);
            }
        }
        done += 1;
    }
    scope
}

/// Rebinds those imports of `all[at]` that lead to the driver or to glibc. The driver's own stay as they are.
fn rebind(all: &[Object], first_new: usize, at: usize, usual: &[(&CStr, Function)]) {
    let object = &all[at];
    if Library::of_object(object).is_some() {
        return;
    }
    // The object came with the first new library that depends on it, or else by itself.
    let mut scopes = (first_new..=at).map(|root| scope(all, root));
    let scope = LazyCell::new(|| scopes.find(|scope| scope.contains(&at)).unwrap_or_default());
    let is_of_interest = |import: &Import| {
        import.name == c"dlsym" || Library::of_symbol(import.name.to_bytes()).is_some()
    };
    for import in object.imports().filter(is_of_interest) {
        let Some((_, function)) = usual.iter().find(|(name, _)| *name == import.name) else {
            continue;
        };
        // SAFETY: the slot is an aligned word of an object that cannot be unloaded meanwhile.
        let slot = unsafe { AtomicUsize::from_ptr(import.slot) };
        let target = slot.load(Relaxed);
        let provider = match object.contains(target) {
            // Until its first call, a lazy import points into the object itself.
            true => (scope.iter().map(|at| &all[*at])).find(|other| other.defines(import.name)),
            false => all.iter().find(|other| other.contains(target)),
        };
        let is_past_the_hook = provider.is_some_and(|provider| {
            let is_glibc = provider.is_named("libc.so.") || provider.is_named("libdl.so.");
            is_glibc || Library::of_object(provider).is_some()
        });
        if is_past_the_hook && !object.contains(function.addr().get()) {
            overwrite(object, slot, *function);
        }
    }
}

fn overwrite(object: &Object, slot: &AtomicUsize, function: Function) {
    // SAFETY: this only reads a constant of the process.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page = slot.as_ptr().addr() / page_size * page_size;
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
