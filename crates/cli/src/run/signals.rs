//! Stands between a program and its caller without either noticing.
//!
//! The program stays in the caller's process group, so the terminal and job control reach it directly.

use libc::{c_int, c_void, siginfo_t};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};

const NOT_STARTED: i32 = 0;
const ENDED: i32 = -1;
/// How long this process outlives the program at most.
const LAST_WORDS: std::time::Duration = std::time::Duration::from_secs(20);

static CHILD: AtomicI32 = AtomicI32::new(NOT_STARTED);
/// A bit for each signal that came while the program was starting.
static EARLY: AtomicU64 = AtomicU64::new(0);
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
    // SAFETY: zeroes are a valid `sigaction`, and the handler is `relay`, the default or none.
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
        match CHILD.load(SeqCst) {
            NOT_STARTED => {
                EARLY.fetch_or(1 << (signal - 1), SeqCst);
                send_early();
            }
            ENDED => {}
            child if !has_it_already(child, signal, &*info) => _ = libc::kill(child, signal),
            _ => {}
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
        is_for_group && libc::getpgid(child) == libc::getpgrp()
    }
}

fn send_early() {
    let child = CHILD.load(SeqCst);
    if child > 0 {
        let early = EARLY.swap(0, SeqCst);
        for signal in (1..=64).filter(|signal| early & 1 << (signal - 1) != 0) {
            // SAFETY: takes no pointer, and the child has not been reaped.
            unsafe { libc::kill(child, signal) };
        }
    }
}

/// Starts the program with the signals ignored that this process's caller ignored, and passes on
/// to it those that come from now on.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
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
    // While it is ignored, no exit status is kept.
    set_action(libc::SIGCHLD, libc::SIG_DFL);
    forwarded().for_each(catch);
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
    send_early();
    let_go_of_streams();
    Ok(child)
}

/// So that the other end of a pipe notices when the program closes it.
fn let_go_of_streams() {
    if let Ok(nothing) = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
    {
        for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
            // SAFETY: both descriptors are open, and this process has no more use for the stream.
            unsafe { libc::dup2(nothing.as_raw_fd(), stream) };
        }
    }
}

pub fn wait(mut child: Child) -> io::Result<ExitStatus> {
    // It is not reaped until signals have stopped going to its number, which is then anybody's.
    // Other children are orphans, which a container's first process inherits.
    while let Some(orphan) = next_ended().filter(|pid| *pid != child.id() as i32) {
        // SAFETY: a null status is allowed.
        unsafe { libc::waitpid(orphan, std::ptr::null_mut(), 0) };
    }
    CHILD.store(ENDED, SeqCst);
    let status = child.wait()?;
    // Closing the job reads files and may load a driver that has just hung. Neither may keep its room.
    let _unwatched = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(LAST_WORDS);
        end_like(status)
    });
    Ok(status)
}

/// Waits for any child to end, and leaves it unreaped.
fn next_ended() -> Option<i32> {
    loop {
        // SAFETY: zeroes are a valid `siginfo_t` for the kernel to fill.
        unsafe {
            let mut info: siginfo_t = std::mem::zeroed();
            if libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOWAIT) == 0 {
                return Some(info.si_pid());
            }
        }
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return None;
        }
    }
}

/// Ends this process as the program ended, so that a shell's loop stops at Ctrl-C.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: takes no pointer. A core of this process would overwrite the program's.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        suffer(signal);
    }
    std::process::exit(
        status
            .code()
            .unwrap_or(128 + status.signal().unwrap_or_default()),
    )
}
