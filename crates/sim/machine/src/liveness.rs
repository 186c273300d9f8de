//! Tells who is alive with one load and no system call.
//!
//! Each process parks a thread that owns a robust futex. The kernel marks the futex when that thread dies, by
//! exit, `exec` or a signal, and does so before it drops the process's mappings and descriptors. So a process's
//! memory has returned by the time that anyone can learn of its death through a file lock or `wait`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{io, mem, ptr, sync::mpsc, thread};

const OWNER_MASK: u32 = 0x3fff_ffff;

#[repr(transparent)]
pub(crate) struct Life(AtomicU32);

/// The kernel's `robust_list_head`, followed by the list's only entry.
#[derive(Default)]
#[repr(C)]
struct RobustList {
    first: usize,
    futex_offset: usize,
    pending: usize,
    entry: usize,
}

impl Life {
    pub fn is_alive(&self) -> bool {
        self.0.load(SeqCst) & OWNER_MASK != 0
    }

    /// Ties this life to the calling thread, unless it is someone else's.
    fn take(&self, list: &mut RobustList) -> bool {
        let (head, entry) = (
            &raw const list.first as usize,
            &raw const list.entry as usize,
        );
        let futex_offset = (self.0.as_ptr() as usize).wrapping_sub(entry);
        *list = RobustList {
            first: entry,
            futex_offset,
            pending: 0,
            entry: head,
        };
        // SAFETY: the list outlives the thread, which uses no robust mutex of the C library's.
        let thread = unsafe {
            libc::syscall(
                libc::SYS_set_robust_list,
                ptr::from_mut(list),
                mem::offset_of!(RobustList, entry),
            );
            libc::syscall(libc::SYS_gettid) as u32
        };
        self.0
            .fetch_update(SeqCst, SeqCst, |word| {
                (word & OWNER_MASK == 0).then_some(thread)
            })
            .is_ok()
    }
}

/// Takes the first free one of `lives` until the process ends. `prepare` sees each candidate first.
pub(crate) fn take_one(
    lives: &'static [Life],
    prepare: impl Fn(usize) + Send + 'static,
) -> io::Result<usize> {
    let (sender, receiver) = mpsc::channel();
    spawn_quietly(move || {
        let list = Box::leak(Box::default());
        let mut free = (0..lives.len()).filter(|index| !lives[*index].is_alive());
        let _ = sender.send(free.find(|index| {
            prepare(*index);
            lives[*index].take(list)
        }));
        loop {
            thread::park();
        }
    })?;
    let taken = receiver.recv().ok().flatten();
    taken.ok_or_else(|| io::Error::other(format!("{} processes use it already", lives.len())))
}

// The real driver works inside a constructor. Rust's threads would not: they register their
// destructors through this function, which takes the loader's lock, unless they find it absent.
std::arch::global_asm!(
    ".weak __cxa_thread_atexit_impl",
    ".hidden __cxa_thread_atexit_impl"
);

/// Starts a thread that takes none of the program's signals.
pub fn spawn_quietly(run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: a signal set is plain bits, and the caller's mask is put back.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name("cusim".into()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned.map(drop)
    }
}
