//! `dlsym`. glibc's finds its caller by the return address, which `RTLD_NEXT` and `RTLD_DEFAULT` depend
//! on, so the hook asks where to go and then jumps there. For any name but the driver's it takes no
//! lock and allocates nothing: allocators call it while they start.

use super::{Library, note_ungated_work, note_unknown_abi, quietly};
use crate::table::{self, Entry, Function};

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

#[cfg(target_arch = "x86_64")]
const OLDEST_VERSION: &CStr = c"GLIBC_2.2.5";
#[cfg(target_arch = "aarch64")]
const OLDEST_VERSION: &CStr = c"GLIBC_2.17";

/// Returned in two registers: a function to jump to, or else the answer.
#[repr(C)]
struct Route {
    jump: *mut c_void,
    answer: *mut c_void,
}

#[cfg(not(test))]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rdx, [rsp]",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {route}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "test rax, rax",
        "jz 2f",
        "jmp rax",
        "2: mov rax, rdx",
        "ret",
        ".cfi_endproc",
        route = sym route,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "mov x2, x30",
        "bl {route}",
        "mov x16, x0",
        "mov x17, x1",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "cbz x16, 2f",
        "br x16",
        "2: mov x0, x17",
        "ret",
        route = sym route,
    );
}

/// glibc's own `dlsym`, as called from this library.
pub fn real(handle: *mut c_void, name: &CStr) -> Option<Function> {
    static GLIBC: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    if GLIBC.load(Relaxed).is_null() {
        // SAFETY: both names are C strings. Other interposers' `dlsym` has no version, and is passed over.
        GLIBC.store(
            unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), OLDEST_VERSION.as_ptr()) },
            Relaxed,
        );
    }
    // SAFETY: that is `dlsym` or null, and the handle is the program's, ours, or a pseudo-handle.
    let found = unsafe {
        std::mem::transmute::<*mut c_void, Option<Dlsym>>(GLIBC.load(Relaxed))?(
            handle,
            name.as_ptr(),
        )
    };
    // Keeps this from becoming a tail call, in which glibc would see another caller.
    NonNull::new(std::hint::black_box(found))
}

/// Another interposer's `dlsym`, or glibc's.
fn next_dlsym() -> *mut c_void {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    if NEXT.load(Relaxed).is_null() {
        NEXT.store(
            real(libc::RTLD_NEXT, c"dlsym").map_or(null_mut(), NonNull::as_ptr),
            Relaxed,
        );
    }
    NEXT.load(Relaxed)
}

#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char, caller: *mut c_void) -> Route {
    // SAFETY: `dlsym` takes a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let nvidia = |name: &&CStr| {
        matches!(
            name.to_bytes(),
            [b'c', b'u', b'A'..=b'Z', ..] | [b'n', b'v', b'm', b'l', ..]
        )
    };
    match name
        .filter(nvidia)
        .and_then(|name| answer(handle, name, caller))
    {
        Some(answer) => Route {
            jump: null_mut(),
            answer: answer.map_or(null_mut(), NonNull::as_ptr),
        },
        None => Route {
            jump: next_dlsym(),
            answer: null_mut(),
        },
    }
}

/// `None` leaves the answer to the real `dlsym`. The last look-up here sets `dlerror` as that would.
fn answer(handle: *mut c_void, name: &CStr, caller: *mut c_void) -> Option<Option<Function>> {
    if super::is_spare_copy() {
        return None;
    }
    let Some(entry) = Entry::exported_as(name) else {
        note_if_unknown(name);
        return None;
    };
    let own_scope = || in_scope_of(caller, name);
    let found = if handle == libc::RTLD_NEXT {
        // An interposer gets what is really next. Anyone else would step past the shim to the driver.
        if own_scope().is_some_and(|found| {
            object_of(found.as_ptr()) == object_of(caller) && Some(found) != entry.hook()
        }) {
            return None;
        }
        real(libc::RTLD_DEFAULT, name)
    } else {
        real(handle, name)
    };
    if found.is_some() && found == entry.hook() {
        // Our export must not suggest a driver where the program would have found none.
        let anywhere = handle == libc::RTLD_DEFAULT || handle == libc::RTLD_NEXT;
        let local = anywhere && own_scope().is_some_and(|local| Some(local) != found);
        return Some(if local {
            found
        } else {
            real(libc::RTLD_NEXT, name).and(found)
        });
    }
    let drivers = found.is_some() && entry.library().is_loaded() && found == entry.direct();
    drivers.then(|| entry.hook())
}

/// A driver newer than the table has names and ABIs that it does not list.
fn note_if_unknown(name: &CStr) {
    let Some(symbol) = name.to_str().ok().filter(|symbol| symbol.starts_with("cu")) else {
        return;
    };
    let base = table::base_name(symbol);
    let hooked = Entry::hooks().any(|entry| entry.name() == base);
    if (hooked || !table::is_known(base))
        && Library::Cuda.is_loaded()
        && Library::Cuda.symbol(name).is_some()
    {
        match hooked {
            true => note_unknown_abi(base),
            false => note_ungated_work(base),
        }
    }
}

fn describe(address: *mut c_void) -> Option<libc::Dl_info> {
    // SAFETY: `Dl_info` is plain data, and `dladdr` accepts any address.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info)
    }
}

fn object_of(address: *mut c_void) -> Option<*mut c_void> {
    describe(address).map(|info| info.dli_fbase)
}

/// Looks in the shared object that holds `caller`, and in its dependencies.
fn in_scope_of(caller: *mut c_void, name: &CStr) -> Option<Function> {
    let path = describe(caller)?.dli_fname;
    // SAFETY: the path is that of a loaded object, which the caller's own code keeps loaded.
    let object = quietly(NonNull::new(unsafe {
        libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
    }))?;
    let found = quietly(real(object.as_ptr(), name));
    // SAFETY: this undoes the `dlopen` above.
    unsafe { libc::dlclose(object.as_ptr()) };
    found
}
