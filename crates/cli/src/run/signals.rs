//! Catches the signals that are meant for the program, and ends this process as that ended.
//!
//! The program stays in the caller's process group, so the terminal and job control reach it directly.

use libc::{c_int, c_void, siginfo_t};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::Duration;

const NOT_STARTED: i32 = 0;
const ENDED: i32 = -1;
/// Set in the byte of a signal that the program may not have had.
const NEWS: u8 = 0x80;

static CHILD: AtomicI32 = AtomicI32::new(NOT_STARTED);
/// The inbox's other end, to which the handler writes a byte for each signal. It is never closed.
static POST: AtomicI32 = AtomicI32::new(-1);
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's runtime ignores `SIGPIPE`, after which the caller's choice cannot be read.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), SeqCst);
    }
    note
};

pub struct Caught {
    pub signal: c_int,
    /// False if the program is known to have had it, or it is not for the program.
    pub is_news: bool,
}

/// The signals that have been caught. The end of a child is among them.
pub struct Inbox(File);

impl Inbox {
    fn open() -> io::Result<Self> {
        let mut ends = [-1; 2];
        // SAFETY: the array has room for both descriptors, which nothing else owns.
        unsafe {
            if libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK) != 0 {
                return Err(io::Error::last_os_error());
            }
            POST.store(ends[1], SeqCst);
            Ok(Self(File::from_raw_fd(ends[0])))
        }
    }

    /// All that are there, as soon as there is one or the time is up.
    pub fn read(&mut self, timeout: Duration) -> Vec<Caught> {
        let mut awaited = libc::pollfd {
            fd: self.0.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: the pointer is to one entry.
        unsafe { libc::poll(&mut awaited, 1, timeout.as_millis() as c_int) };
        let mut bytes = Vec::new();
        let _would_block = self.0.read_to_end(&mut bytes);
        let caught = |byte: u8| Caught {
            signal: (byte & !NEWS).into(),
            is_news: byte & NEWS != 0,
        };
        bytes.into_iter().map(caught).collect()
    }
}

/// All but those that cannot be caught, report a fault of this process, or concern only it.
fn forwarded() -> impl Iterator<Item = c_int> {
    use libc::*;
    let plain = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGTSTP, SIGWINCH,
    ];
    let rare = [SIGABRT, SIGURG, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO, SIGPWR];
    plain.into_iter().chain(rare).chain(SIGRTMIN()..=SIGRTMAX())
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and a null new action changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_action(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: zeroes are a valid `sigaction`, and the handler is one of this file, the default or none.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NODEFER;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

fn catch(signal: c_int) {
    set_action(signal, relay as *const () as libc::sighandler_t);
}

/// Has the signal do to this process what it would have done uncaught.
fn suffer(signal: c_int) {
    set_action(signal, libc::SIG_DFL);
    // SAFETY: takes no pointer.
    unsafe { libc::raise(signal) };
}

extern "C" fn relay(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and every call here is safe in a handler.
    unsafe {
        let errno = *libc::__errno_location();
        let child = CHILD.load(SeqCst);
        let is_news = signal != libc::SIGCHLD
            && (child == NOT_STARTED || child > 0 && !has_it_already(child, signal, &*info));
        if is_news && child > 0 && matches!(signal, libc::SIGTSTP | libc::SIGCONT) {
            // These cannot wait in the inbox, which a stopped process does not read.
            libc::kill(child, signal);
        } else {
            let byte = signal as u8 | if is_news { NEWS } else { 0 };
            libc::write(POST.load(SeqCst), (&raw const byte).cast(), 1);
        }
        if signal == libc::SIGTSTP {
            suffer(signal);
            catch(signal);
        }
        *libc::__errno_location() = errno;
    }
}

fn has_it_already(child: i32, signal: c_int, info: &siginfo_t) -> bool {
    // SAFETY: these take no pointer, and a signal that the kernel did not make has a sender.
    unsafe {
        if info.si_code != libc::SI_KERNEL {
            return info.si_pid() == child;
        }
        // A terminal signals the whole group, but tells only the session's leader that it hung up.
        let is_for_group = match signal {
            libc::SIGHUP | libc::SIGCONT => libc::getsid(0) != libc::getpid(),
            other => matches!(
                other,
                libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP | libc::SIGWINCH
            ),
        };
        is_for_group && is_in_own_group(child)
    }
}

pub fn is_in_own_group(pid: i32) -> bool {
    // SAFETY: these take no pointer.
    unsafe { libc::getpgid(pid) == libc::getpgrp() }
}

/// Starts the program with the signals ignored that this process's caller ignored, and catches
/// those that come from now on.
pub fn spawn(command: &mut Command) -> io::Result<(Child, Inbox)> {
    let inherited = |signal| {
        (
            signal,
            if is_ignored(signal) {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        )
    };
    let mut actions: Vec<_> = forwarded().chain([libc::SIGCHLD]).map(inherited).collect();
    actions.extend(
        PIPE_WAS_IGNORED
            .load(SeqCst)
            .then_some((libc::SIGPIPE, libc::SIG_IGN)),
    );
    let inbox = Inbox::open()?;
    // A shell that ignores Ctrl-Z, as in `$(...)`, would wait for ever on a command that stopped.
    let may_catch = |signal: &c_int| *signal != libc::SIGTSTP || !is_ignored(*signal);
    let wanted = forwarded().chain([libc::SIGCHLD]);
    wanted.filter(may_catch).for_each(catch);
    // SAFETY: the closure only calls `sigaction`, which is safe after a fork.
    unsafe {
        command.pre_exec(move || {
            actions
                .iter()
                .for_each(|(signal, action)| set_action(*signal, *action));
            Ok(())
        });
    }
    let child = command.spawn()?;
    CHILD.store(child.id() as i32, SeqCst);
    Ok((child, inbox))
}

/// The kernel drops the uncaught signals of a container's first process, which could then not be
/// taken out of the queue. `spawn` replaces these handlers.
pub fn end_when_asked() {
    extern "C" fn end(signal: c_int) {
        // SAFETY: takes no pointer, and is safe in a handler.
        unsafe { libc::_exit(128 + signal) }
    }
    let asking = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
    for signal in asking {
        if std::process::id() == 1 && !is_ignored(signal) {
            set_action(signal, end as *const () as libc::sighandler_t);
        }
    }
}

pub fn stop_relaying() {
    CHILD.store(ENDED, SeqCst);
}

/// Ends this process as the program ended, so that a shell's loop stops at Ctrl-C.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: takes no pointer. A core of this process would overwrite the program's.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        suffer(signal);
    }
    let code = status
        .code()
        .unwrap_or(128 + status.signal().unwrap_or_default());
    // SAFETY: takes no pointer. Nothing is buffered, and a hung driver's destructors would never return.
    unsafe { libc::_exit(code) }
}
