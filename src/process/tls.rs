//! Per-thread state.

use super::boundary;
use crate::process;
use crate::process::boundary::Arrival;
use crossbeam_utils::CachePadded;
use cuota_heap::{Gate, Thread};
use once_cell::race::OnceBox;
use std::arch::global_asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

/// The two gates that a thread has flags at.
pub struct Gates {
    /// Passed by calls that submit work, and closed while memory is freed or moved.
    pub work: Gate,
    /// Passed first, by every call but a launch or a copy on its fast path, and closed for a checkpoint.
    pub calls: Gate,
}

/// All zeros is the initial value.
#[repr(C)]
pub struct Local {
    thread: Cell<Option<&'static Thread>>,
    caller: Cell<Option<&'static Thread>>,
    /// Set in a call that the program has made from within another, as from a callback.
    pub is_nested: Cell<bool>,
    /// Set during a call to the next library, so that a hook reached from there goes straight to the driver.
    pub forwarding: cuota_driver::Forwarding,
    /// Set while the thread is in a call to this library.
    pub busy: Cell<bool>,
    /// Set in the library's own threads.
    pub is_ours: Cell<bool>,
    pub cancel_state_before_fork: Cell<c_int>,
}

cuota_driver::initial_exec!(unsafe pub fn local() -> Local = "cuota_local");

// Rust's library registers a thread's destructors through this function when the thread starts, or
// first waits for a lock or a channel. glibc's takes the loader's lock, which a constructor may hold
// while it waits for the gate. Hidden, it is absent, and the library uses a pthread key instead.
global_asm!(
    ".weak __cxa_thread_atexit_impl",
    ".hidden __cxa_thread_atexit_impl"
);

/// Keeps a thread's flags alive until its destructor runs.
struct Registration {
    gates: &'static Gates,
    thread: Arc<CachePadded<Thread>>,
    caller: Arc<CachePadded<Thread>>,
}

impl Local {
    #[inline]
    pub fn known_thread(&self) -> Option<&'static Thread> {
        self.thread.get()
    }

    /// The thread's flags at the call gate.
    #[inline]
    pub fn known_caller(&self) -> Option<&'static Thread> {
        self.caller.get()
    }

    /// Whether a call of this thread's is under way in the next library. The fast path for launches does
    /// not note that it is forwarding, so being inside the gate stands for that.
    #[inline]
    pub fn is_in_driver(&self) -> bool {
        self.forwarding.get() || self.known_thread().is_some_and(Thread::is_inside)
    }

    /// The reference must not be kept beyond the current call into the library.
    pub fn thread(&self, gates: &'static Gates) -> &'static Thread {
        self.thread
            .get()
            .unwrap_or_else(|| &self.register(gates).thread)
    }

    /// As `thread`, for the call gate.
    pub fn caller(&self, gates: &'static Gates) -> &'static Thread {
        self.caller
            .get()
            .unwrap_or_else(|| &self.register(gates).caller)
    }

    #[cold]
    fn register(&self, gates: &'static Gates) -> &'static Registration {
        static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `unregister` takes what is stored below.
            Box::new(
                (unsafe { libc::pthread_key_create(&mut key, Some(unregister)) } == 0)
                    .then_some(key),
            )
        });
        let registration = &*Box::leak(Box::new(Registration {
            gates,
            thread: gates.work.register(),
            caller: gates.calls.register(),
        }));
        if let Some(key) = *key {
            // SAFETY: the key exists. If this fails, the flags are merely never freed.
            unsafe { libc::pthread_setspecific(key, std::ptr::from_ref(registration).cast()) };
        }
        self.caller.set(Some(&registration.caller));
        self.thread.set(Some(&registration.thread));
        registration
    }
}

/// A later destructor that calls the driver registers the thread again, and this then runs again.
unsafe extern "C" fn unregister(registration: *mut c_void) {
    boundary::enter(|arrival| {
        local().thread.set(None);
        local().caller.set(None);
        if arrival == Arrival::FromProgram && !process::forked() {
            // SAFETY: `register` leaked this box, and the thread's last reference to it has just gone.
            let registration = unsafe { Box::from_raw(registration.cast::<Registration>()) };
            registration.gates.work.unregister(&registration.thread);
            registration.gates.calls.unregister(&registration.caller);
        }
    });
}
