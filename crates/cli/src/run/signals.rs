//! Catches the signals that are meant for the program, and ends this process the way the program ended.
//!
//! The program stays in the caller's process group, so the terminal and job control reach it directly.
//!
//! `SIGTSTP` is not caught. A handler that stopped this process could do so after the `SIGCONT`
//! that was meant to undo it. The signal is blocked instead, and is unblocked once the program has
//! it too. If a `SIGCONT` has come by then, the kernel has discarded it.

use libc::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, SIGTSTP, c_int, c_void, siginfo_t, sigset_t};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{DumpableBehavior, Pid, Signal};
use std::io::{self, PipeReader, Read};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::Duration;

/// This bit is set in the byte of a signal that the program may not have had.
const MUST_FORWARD: u8 = 0x80;

/// The program's PID, or 0 before it has started.
static CHILD: AtomicI32 = AtomicI32::new(0);
/// The handler writes one byte here for each signal.
static INBOX_WRITER: OnceLock<OwnedFd> = OnceLock::new();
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
    /// False if the program is known to have had the signal, or if it is not for the program.
    pub must_forward: bool,
}

/// The signals that have arrived, `SIGCHLD` among them.
pub struct Inbox {
    caught: PipeReader,
    /// This is readable while `SIGTSTP` is pending. It is never read, because that would consume the signal.
    stop: OwnedFd,
}

impl Inbox {
    fn open() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        _ = INBOX_WRITER.set(writer.into());
        // SAFETY: the set is valid, and nothing else owns the new descriptor.
        let stop = unsafe {
            match libc::signalfd(-1, &set_of([SIGTSTP]), libc::SFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        };
        Ok(Self {
            caught: reader,
            stop,
        })
    }

    /// Returns the caught signals as soon as there is one, a stop is pending, or the time is up.
    pub fn read(&mut self, timeout: Duration) -> Vec<Caught> {
        let mut awaited = [
            PollFd::new(&self.caught, PollFlags::IN),
            PollFd::new(&self.stop, PollFlags::IN),
        ];
        let _interrupted = poll(&mut awaited, timeout.try_into().ok().as_ref());
        let mut bytes = Vec::new();
        let _would_block = self.caught.read_to_end(&mut bytes);
        let caught = |byte: u8| Caught {
            signal: (byte & !MUST_FORWARD).into(),
            must_forward: byte & MUST_FORWARD != 0,
        };
        bytes.into_iter().map(caught).collect()
    }

    pub fn is_stop_pending(&self) -> bool {
        let mut stop = [PollFd::new(&self.stop, PollFlags::IN)];
        poll(&mut stop, Some(&Default::default())) == Ok(1)
    }
}

/// Lets a pending `SIGTSTP` stop this process, and returns once the process runs again.
pub fn take_pending_stop() {
    let mask = change_mask(SIG_UNBLOCK, set_of([SIGTSTP]));
    change_mask(SIG_SETMASK, mask);
}

/// The processes and threads that `start` creates begin with every signal blocked.
pub fn with_all_blocked<T>(start: impl FnOnce() -> T) -> T {
    let mask = change_mask(SIG_BLOCK, set_of(1..=libc::SIGRTMAX()));
    let started = start();
    change_mask(SIG_SETMASK, mask);
    started
}

/// A driver's threads must begin with `SIGTSTP` blocked, or it would stop this process through them.
pub fn with_stop_blocked<T>(load_driver: impl FnOnce() -> T) -> T {
    let mask = change_mask(SIG_BLOCK, set_of([SIGTSTP]));
    let loaded = load_driver();
    change_mask(SIG_SETMASK, mask);
    loaded
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeroes are an empty set, and `sigaddset` only refuses a number that it does not allow.
    unsafe {
        let mut set = std::mem::zeroed();
        signals
            .into_iter()
            .for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Returns the calling thread's previous mask.
fn change_mask(how: c_int, signals: sigset_t) -> sigset_t {
    let mut previous = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, &signals, &mut previous) };
    previous
}

/// Every signal but those that cannot be caught, report a fault of this process, or concern only it.
fn caught_signals() -> impl Iterator<Item = c_int> {
    use libc::*;
    let usual = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGCHLD, SIGWINCH,
    ];
    let rare = [SIGABRT, SIGURG, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO, SIGPWR];
    usual.into_iter().chain(rare).chain(SIGRTMIN()..=SIGRTMAX())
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
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

extern "C" fn post_to_inbox(signal: c_int, info: &siginfo_t, _: *mut c_void) {
    // SAFETY: the pointer is to this thread's `errno`.
    let errno = unsafe { *libc::__errno_location() };
    let has_it = |child| has_it_already(child, signal, info);
    let must_forward =
        signal != libc::SIGCHLD && !Pid::from_raw(CHILD.load(SeqCst)).is_some_and(has_it);
    let byte = signal as u8 | if must_forward { MUST_FORWARD } else { 0 };
    _ = INBOX_WRITER
        .get()
        .map(|inbox| rustix::io::write(inbox, &[byte]));
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

fn has_it_already(child: Pid, signal: c_int, info: &siginfo_t) -> bool {
    if info.si_code != libc::SI_KERNEL {
        // SAFETY: a signal that the kernel did not make has a sender.
        return unsafe { info.si_pid() } == child.as_raw_pid();
    }
    // A terminal signals the whole group, but tells only the session's leader that it hung up.
    let is_for_group = match signal {
        libc::SIGHUP | libc::SIGCONT => !is_session_leader(),
        other => matches!(other, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH),
    };
    is_for_group && is_in_own_group(child)
}

// These two use libc because a group or session that was made outside this PID namespace has the
// number 0, which rustix's `Pid` cannot hold.
fn is_session_leader() -> bool {
    // SAFETY: this takes no pointer.
    unsafe { libc::getsid(0) == libc::getpid() }
}

pub fn is_in_own_group(pid: Pid) -> bool {
    // SAFETY: these take no pointer.
    unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() }
}

/// The child must not have been reaped, or its PID could be another process's.
pub fn send(child: Pid, signal: c_int) {
    // SAFETY: the number is one of `caught_signals` or `SIGTSTP`, which the C library does not reserve.
    _ = rustix::process::kill_process(child, unsafe { Signal::from_raw_unchecked(signal) });
}

/// Starts the program with the signals that this process's caller ignored or blocked, and catches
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
    let mut actions: Vec<_> = caught_signals().map(inherited).collect();
    actions.extend(
        PIPE_WAS_IGNORED
            .load(SeqCst)
            .then_some((libc::SIGPIPE, libc::SIG_IGN)),
    );
    let inbox = Inbox::open()?;
    caught_signals().for_each(|signal| set_action(signal, post_to_inbox as *const () as usize));
    // A shell that ignores Ctrl-Z, as in `$(...)`, would wait for ever on a command that stopped.
    let callers_mask = change_mask(
        SIG_SETMASK,
        set_of((!is_ignored(SIGTSTP)).then_some(SIGTSTP)),
    );
    let restore = move || {
        actions
            .iter()
            .for_each(|(signal, action)| set_action(*signal, *action));
        change_mask(SIG_SETMASK, callers_mask);
        Ok(())
    };
    // SAFETY: the closure only calls `sigaction` and `pthread_sigmask`, which are safe after a fork.
    let child = unsafe { command.pre_exec(restore) }.spawn()?;
    CHILD.store(child.id() as i32, SeqCst);
    Ok((child, inbox))
}

/// The kernel drops the uncaught signals of a container's first process, which could then not be
/// taken out of the queue. `spawn` replaces these handlers.
pub fn exit_on_termination() {
    extern "C" fn exit(signal: c_int) {
        signal_hook::low_level::exit(128 + signal)
    }
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        if std::process::id() == 1 && !is_ignored(signal) {
            set_action(signal, exit as *const () as usize);
        }
    }
}

/// Ends this process the way the program ended, so that a shell's loop stops at Ctrl-C.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core file of this process would overwrite the program's.
        _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        set_action(signal, libc::SIG_DFL);
        _ = signal_hook::low_level::raise(signal);
    }
    // This skips exit handlers, because those of a hung driver would never return.
    signal_hook::low_level::exit(
        status
            .code()
            .unwrap_or(128 + status.signal().unwrap_or_default()),
    )
}
