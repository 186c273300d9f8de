//! Lets programs that were built with a sanitizer run as they do without cuota.
//!
//! AddressSanitizer's shared runtime ends the program unless it is the first library.
//! It wants that place so as to intercept the C library's functions. cuota defines only a few of the
//! loader's, and passes those on, so it may come first. The check can be switched off by defining
//! `__asan_default_options`, but a program's own definition would take the place of ours. So, in a program
//! that has the sanitizer and in no other, this library goes by another name while the check is made:
//! the check passes over names that begin with `linux-`, as the vDSO's does.
//!
//! The sanitizer starts before any constructor, and only an IFUNC resolver runs earlier. The resolver
//! changes the name, and the function that it resolves to is the constructor that changes it back.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;

/// ThreadSanitizer cannot see this library's locks, and would report races behind them.
#[unsafe(no_mangle)]
extern "C" fn __tsan_default_suppressions() -> *const c_char {
    c"race:libcuota".as_ptr()
}

/// The public part of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const c_void,
    next: *mut LinkMap,
}

/// The start of glibc's `struct r_debug`.
#[repr(C)]
struct Debug {
    version: c_int,
    first: *mut LinkMap,
}

std::arch::global_asm!(
    ".weak __asan_init",
    ".pushsection .data.rel.ro.cuota_asan_init,\"aw\"",
    ".p2align 3",
    ".globl cuota_asan_init",
    ".hidden cuota_asan_init",
    "cuota_asan_init: .8byte __asan_init",
    ".popsection",
    ".pushsection .text.cuota_restore_name,\"ax\"",
    ".p2align 2",
    ".type cuota_restore_name, %gnu_indirect_function",
    #[cfg(target_arch = "x86_64")]
    "cuota_restore_name: jmp {resolver}",
    #[cfg(target_arch = "aarch64")]
    "cuota_restore_name: b {resolver}",
    ".popsection",
    ".pushsection .init_array,\"aw\"",
    ".p2align 3",
    ".8byte cuota_restore_name",
    ".popsection",
    resolver = sym change_name,
);

unsafe extern "C" {
    /// Null unless the program has the sanitizer.
    static cuota_asan_init: *const c_void;
    static _r_debug: Debug;
    static _DYNAMIC: c_void;
}

/// This library's entry in the loader's list, with its real name, while it goes by the other.
static mut RENAMED: (*mut LinkMap, *const c_char) = (std::ptr::null_mut(), null());

/// Runs while the library is being relocated, so it must call no other library.
extern "C" fn change_name() -> extern "C" fn() {
    // SAFETY: the loader is not changing its list meanwhile, and the new name lasts for ever.
    unsafe {
        let mut map = _r_debug.first;
        while !cuota_asan_init.is_null() && !map.is_null() {
            if (*map).dynamic == &raw const _DYNAMIC {
                RENAMED = (map, (*map).name);
                (*map).name = c"linux-cuota.so".as_ptr();
            }
            map = (*map).next;
        }
    }
    restore_name
}

extern "C" fn restore_name() {
    // SAFETY: only the thread that loads the library runs these two functions.
    unsafe {
        let (map, name) = RENAMED;
        if !map.is_null() {
            (*map).name = name;
        }
    }
}
