//! Waits for the program to end, and passes on the signals that it has not had itself.

use super::signals::{self, Caught, Inbox};
use super::witness::{Signals, Witness};
use libc::{SIGCONT, SIGTSTP};
use rustix::process::{Pid, WaitOptions, wait};
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

/// systemd, Slurm and `timeout` signal this process first, and the others a moment later.
const GROUP_SIGNAL_DELAY: Duration = Duration::from_millis(50);
/// How long a signal that only the witness got can be mistaken for one to the group.
const WITNESS_PERIOD: Duration = Duration::from_secs(1);
/// How long this process outlives the program at most.
const EXIT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Program {
    pid: Pid,
    inbox: Inbox,
    /// Without a witness, a signal to the group reaches the program twice.
    witness: Option<Witness>,
    /// What the witness had at the last reading, and this process had not caught yet.
    expected: Signals,
}

impl Program {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let (child, inbox) = signals::spawn(command)?;
        // The witness starts second, so that the program has had every signal that the witness has.
        let witness = Witness::start();
        release_streams();
        Ok(Self {
            pid: Pid::from_child(&child),
            inbox,
            witness,
            expected: Signals::default(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let status = loop {
            // Any child is reaped, because a container's first process inherits orphans.
            match wait(WaitOptions::NOHANG)? {
                Some((pid, status)) if pid == self.pid => {
                    break ExitStatus::from_raw(status.as_raw());
                }
                Some((pid, _)) => _ = self.witness.take_if(|witness| witness.pid() == pid),
                None => self.relay(),
            }
        };
        // Closing the job reads files and may load a driver that has just hung. Neither may hold up its reservation's release.
        let _unwatched = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(EXIT_TIMEOUT);
            signals::exit_like(status)
        });
        Ok(status)
    }

    fn relay(&mut self) {
        let mut caught = self.inbox.read(WITNESS_PERIOD);
        let mut must_stop = self.inbox.is_stop_pending();
        if must_stop || caught.iter().any(|one| one.must_forward) {
            std::thread::sleep(GROUP_SIGNAL_DELAY);
            caught.extend(self.inbox.read(Duration::ZERO));
            must_stop = self.inbox.is_stop_pending();
        }
        let (pid, witnessed) = (self.pid, Witness::take(&mut self.witness));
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
}

/// Drops this process's input and output, so that the other end of a pipe notices when the program closes it.
fn release_streams() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        _ = rustix::stdio::dup2_stdin(&null);
        _ = rustix::stdio::dup2_stdout(&null);
    }
}
