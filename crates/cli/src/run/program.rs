//! The running program: passes on the signals that it has not had itself, until it ends.

use super::signals::{self, Caught, Inbox};
use super::witness::{Signals, Witness};
use libc::{SIGCONT, SIGTSTP};
use rustix::process::{Pid, WaitOptions, waitpid};
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

/// systemd, Slurm and `timeout` signal this process first, and the others a moment later.
const STRAGGLE: Duration = Duration::from_millis(50);
/// How long a signal that only the witness got can be mistaken for one to the group.
const MEMORY: Duration = Duration::from_secs(1);
/// How long this process outlives the program at most.
const LAST_WORDS: Duration = Duration::from_secs(20);

pub struct Program {
    child: Child,
    inbox: Inbox,
    /// Without one, a signal to the group reaches the program twice.
    witness: Option<Witness>,
    /// What the witness had at the last reading, and this process had not caught yet.
    expected: Signals,
}

impl Program {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let (child, inbox) = signals::spawn(command)?;
        // After the program, which must have had whatever the witness has.
        let witness = Witness::start();
        let_go_of_streams();
        Ok(Self {
            child,
            inbox,
            witness,
            expected: Signals::default(),
        })
    }

    pub fn wait(mut self) -> io::Result<ExitStatus> {
        while !self.has_ended() {
            self.relay();
        }
        let status = self.child.wait()?;
        // Closing the job reads files and may load a driver that has just hung. Neither may keep its room.
        let _unwatched = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(LAST_WORDS);
            signals::exit_like(status)
        });
        Ok(status)
    }

    fn relay(&mut self) {
        let mut caught = self.inbox.read(MEMORY);
        let mut must_stop = self.inbox.is_stop_pending();
        if must_stop || caught.iter().any(|one| one.must_forward) {
            std::thread::sleep(STRAGGLE);
            caught.extend(self.inbox.read(Duration::ZERO));
            must_stop = self.inbox.is_stop_pending();
        }
        let (pid, witnessed) = (
            Pid::from_child(&self.child),
            Witness::take(&mut self.witness),
        );
        let went_to_group = |signal| {
            (witnessed.has(signal) || self.expected.has(signal)) && signals::is_in_own_group(pid)
        };
        // A `SIGCONT` to the group may have come before the `SIGTSTP` that was forwarded from here.
        let is_due = |one: &&Caught| {
            one.must_forward && (one.signal == SIGCONT || !went_to_group(one.signal))
        };
        let due: Vec<_> = caught.iter().filter(is_due).map(|one| one.signal).collect();
        due.iter().for_each(|signal| signals::send(pid, *signal));
        // In turn, a `SIGCONT` from here may have undone a `SIGTSTP` to the group.
        let was_continued = due.contains(&SIGCONT);
        if (must_stop || was_continued) && self.inbox.is_stop_pending() {
            if was_continued || !(witnessed.has(SIGTSTP) && signals::is_in_own_group(pid)) {
                signals::send(pid, SIGTSTP);
            }
            signals::take_pending_stop();
        }
        self.expected = witnessed.without(caught.iter().map(|one| one.signal));
    }

    /// Reaps the other children. A container's first process inherits orphans.
    fn has_ended(&mut self) -> bool {
        loop {
            // SAFETY: zeroes are a valid `siginfo_t`, and stay if no child has ended.
            let ended = unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                let flags = libc::WEXITED | libc::WNOWAIT | libc::WNOHANG;
                (libc::waitid(libc::P_ALL, 0, &mut info, flags) == 0).then(|| info.si_pid())
            };
            match ended.filter(|pid| *pid != self.child.id() as i32) {
                None => return true,
                Some(0) => return false,
                Some(pid) if self.witness.as_ref().map(Witness::pid) == Some(pid) => {
                    self.witness = None;
                }
                Some(orphan) => _ = waitpid(Pid::from_raw(orphan), WaitOptions::empty()),
            }
        }
    }
}

/// So that the other end of a pipe notices when the program closes it.
fn let_go_of_streams() {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null");
    if let Ok(null) = null {
        _ = rustix::stdio::dup2_stdin(&null);
        _ = rustix::stdio::dup2_stdout(&null);
    }
}
