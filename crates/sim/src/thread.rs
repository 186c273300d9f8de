//! What the driver keeps for each thread.

use crate::context::Header;
use crate::prelude::*;
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::{ffi::c_void, iter, ptr, sync::LazyLock};

/// Records are never freed: the next thread takes over an ended one's, and the counts go on.
#[repr(align(128))]
#[derive(Default)]
pub struct Thread {
    pub id: Cell<u64>,
    /// The top of the context stack.
    current: Cell<Option<&'static Header>>,
    below: RefCell<Vec<&'static Header>>,
    pub capture_mode: Cell<u32>,
    /// Whether the call in progress takes stream 0 for the per-thread stream.
    pub per_thread_call: Cell<bool>,
    pub in_host_function: Cell<bool>,
    /// By entry point. Only the owner writes, so counting needs no read-modify-write.
    calls: Box<[AtomicU64]>,
    taken: AtomicBool,
    next: AtomicPtr<Thread>,
}

static FIRST: AtomicPtr<Thread> = AtomicPtr::new(ptr::null_mut());

/// Every record. Use only the atomic fields of another thread's.
fn all() -> impl Iterator<Item = &'static Thread> {
    // SAFETY: the list holds leaked records.
    let follow = |link: &AtomicPtr<Thread>| unsafe { link.load(Acquire).as_ref() };
    iter::successors(follow(&FIRST), move |thread| follow(&thread.next))
}

/// Calls of one entry point, by all threads.
pub fn calls(index: usize) -> u64 {
    all().map(|thread| thread.calls[index].load(Relaxed)).sum()
}

#[inline(always)]
pub fn thread() -> &'static Thread {
    // SAFETY: the slot holds null or a leaked record.
    unsafe { slot::get().as_ref() }.unwrap_or_else(enter)
}

#[cold]
fn enter() -> &'static Thread {
    static EXIT_KEY: LazyLock<libc::pthread_key_t> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: `key` is writable, and the library is never unloaded.
        unsafe { libc::pthread_key_create(&mut key, Some(leave)) };
        key
    });
    let thread = all()
        .find(|thread| !thread.taken.swap(true, Acquire))
        .unwrap_or_else(add_record);
    thread.id.set(unique());
    slot::set(thread);
    // SAFETY: the key exists.
    unsafe { libc::pthread_setspecific(*EXIT_KEY, ptr::from_ref(thread).cast()) };
    thread
}

fn add_record() -> &'static Thread {
    let calls = crate::entry::all()
        .iter()
        .map(|_| AtomicU64::new(0))
        .collect();
    let thread: &Thread = Box::leak(Box::new(Thread {
        calls,
        taken: true.into(),
        ..Thread::default()
    }));
    let _ = FIRST.fetch_update(Release, Acquire, |first| {
        thread.next.store(first, Relaxed);
        Some(ptr::from_ref(thread).cast_mut())
    });
    thread
}

extern "C" fn leave(_: *mut c_void) {
    let thread = thread();
    while thread.pop().is_some() {}
    thread.capture_mode.take();
    thread.in_host_function.take();
    slot::set(ptr::null());
    thread.taken.store(false, Release);
}

impl Thread {
    #[inline(always)]
    pub fn count_call(&self, index: usize) {
        let calls = &self.calls[index];
        calls.store(calls.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    pub fn current(&self) -> Option<&'static Header> {
        self.current.get()
    }

    pub fn push(&self, context: &'static Header) {
        context.stacked.fetch_add(1, Relaxed);
        self.below
            .borrow_mut()
            .extend(self.current.replace(Some(context)));
    }

    pub fn pop(&self) -> Option<&'static Header> {
        let context = self.current.replace(self.below.borrow_mut().pop())?;
        context.stacked.fetch_sub(1, Relaxed);
        Some(context)
    }
}

/// An initial-exec thread-local. Rust's own costs a call of `__tls_get_addr` in a shared library.
#[cfg(target_arch = "x86_64")]
mod slot {
    use super::Thread;
    use std::arch::{asm, global_asm};

    global_asm!(
        ".pushsection .tbss,\"awT\",@nobits",
        ".p2align 3",
        ".globl cusim_thread",
        ".hidden cusim_thread",
        "cusim_thread: .zero 8",
        ".popsection",
    );

    #[inline(always)]
    pub fn get() -> *const Thread {
        let address: usize;
        // SAFETY: reads the calling thread's copy of the word defined above.
        unsafe {
            asm!("mov {0}, [rip + cusim_thread@GOTTPOFF]", "mov {0}, fs:[{0}]", out(reg) address, options(nostack));
        }
        address as _
    }

    pub fn set(thread: *const Thread) {
        // SAFETY: writes the calling thread's copy of the word defined above.
        unsafe {
            asm!("mov {0}, [rip + cusim_thread@GOTTPOFF]", "mov fs:[{0}], {1}", out(reg) _, in(reg) thread as usize);
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod slot {
    use super::{Cell, Thread};

    thread_local!(static SLOT: Cell<*const Thread> = const { Cell::new(std::ptr::null()) });

    pub fn get() -> *const Thread {
        SLOT.get()
    }

    pub fn set(thread: *const Thread) {
        SLOT.set(thread);
    }
}
