//! Tells a signal that was sent to the whole process group from one sent to this process alone.
//!
//! The two look the same to their receiver. So a third member of the group does nothing, with every
//! signal blocked, and what is pending for it was sent to more than this process.

use super::signals;
use rustix::process::Pid;
use std::process::{Child, Command, Stdio};

/// The witness is another program, or else `pkill cuota` would look like a signal to the group.
const IDLE_PROGRAM: &str = "/bin/cat";

/// Bit N - 1 stands for signal N, as in `/proc`.
#[derive(Clone, Copy, Default)]
pub struct Signals(u64);

impl Signals {
    pub fn has(self, signal: i32) -> bool {
        self.0 >> (signal - 1) & 1 != 0
    }

    pub fn without(self, signals: impl Iterator<Item = i32>) -> Self {
        Self(signals.fold(self.0, |bits, signal| bits & !(1 << (signal - 1))))
    }
}

/// The witness ends when this process does, however that ends, because its input closes.
pub struct Witness(Child);

impl Witness {
    pub fn start() -> Option<Self> {
        let mut command = Command::new(IDLE_PROGRAM);
        command.env_clear().current_dir("/").stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        // A child inherits the mask, so it never runs this process's handlers either.
        signals::with_all_blocked(|| command.spawn()).ok().map(Self)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// Returns the signals sent to the witness since the last call. Only a new process has nothing
    /// pending, so the old one is replaced, and then read again for what came in between.
    pub fn take(witness: &mut Option<Self>) -> Signals {
        let pending = |witness: &Option<Self>| witness.as_ref().and_then(Self::pending);
        match pending(witness) {
            None | Some(Signals(0)) => Signals(0),
            Some(_) => pending(&std::mem::replace(witness, Self::start())).unwrap_or_default(),
        }
    }

    fn pending(&self) -> Option<Signals> {
        let mask = crate::procfs::status_field(self.0.id(), "ShdPnd")?;
        u64::from_str_radix(&mask, 16).ok().map(Signals)
    }
}

impl Drop for Witness {
    /// Left as an orphan, the witness would stay a zombie in a container whose first process reaps none.
    fn drop(&mut self) {
        // Once it has been reaped, its PID may be another process's.
        if matches!(self.0.try_wait(), Ok(None)) && self.0.kill().is_ok() {
            _ = self.0.wait();
        }
    }
}
