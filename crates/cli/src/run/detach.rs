//! `--detach`: leaves the caller's terminal and session, and sends the job's output to its log.

use super::signals;
use crate::error::{Error, Exit, Result};
use crate::history::log;
use crate::{output, procfs};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, setsid, waitpid};
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// A process that outlives the program can keep the pipe open, so its end is not awaited for longer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The process that the user started. It waits to be told the job's id, or that there is no job.
pub struct Submitter(PipeWriter);

/// Returns in a new process that leads a session of its own. Call this before there are threads.
///
/// That process keeps the caller's standard error until [`Submitter::release`], so a mistake is
/// reported, with its exit code, just as it is without `--detach`.
pub fn leave_caller() -> Result<Submitter> {
    // A pipe or a lock of the caller's would otherwise stay open for as long as the job runs.
    for descriptor in procfs::own_descriptors().into_iter().filter(|it| *it > 2) {
        // SAFETY: this process has not opened anything that it still uses.
        unsafe { libc::close(descriptor as i32) };
    }
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: there is no other thread.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error().into()),
        pid => Pid::from_raw(pid),
    };
    if child.is_none() {
        setsid().map_err(io::Error::from)?;
        // `cuota cancel` finds the job's orphans by their descent from this process.
        _ = set_child_subreaper(Some(getpid()));
        return Ok(Submitter(writer));
    }
    drop(writer);
    let mut said = String::new();
    reader.read_to_string(&mut said)?;
    if let Some(id) = said.strip_suffix('\n') {
        // The job has been submitted, so this must not look like a failure even if nobody reads it.
        _ = Some(id).filter(|id| !id.is_empty()).map(output::line);
        std::process::exit(0);
    }
    let status = waitpid(child, WaitOptions::empty()).ok().flatten();
    match status.and_then(|(_, status)| status.exit_status()) {
        Some(code) => std::process::exit(code),
        None => Err(Error::with(Exit::NotStarted, "the job was not submitted")),
    }
}

fn null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

fn send_output_to(file: impl AsFd) -> io::Result<()> {
    rustix::stdio::dup2_stdout(&file)?;
    Ok(rustix::stdio::dup2_stderr(&file)?)
}

impl Submitter {
    /// Lets the caller go. From now on, this process's messages go to `log`.
    pub fn release(mut self, id: Option<u64>, log: Option<File>) -> Result {
        rustix::stdio::dup2_stdin(null()?).map_err(io::Error::from)?;
        send_output_to(log.map_or_else(null, Ok)?)?;
        // The job goes on even if its submitter has been killed.
        _ = writeln!(
            self.0,
            "{}",
            id.map_or_else(String::new, |id| id.to_string())
        );
        Ok(())
    }
}

/// Whoever empties the pipe that is this process's output, and so the program's.
pub struct Keeper(Receiver<()>);

impl Keeper {
    /// Should the keeper's process fail to start, or be killed, a thread of this one does its work.
    pub fn start(folder: &Path) -> io::Result<Self> {
        let ((reader, writer), (mut lifeline, held)) = (io::pipe()?, io::pipe()?);
        // This path still works if cuota has been upgraded while the job waited.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("cuota")
            .arg(log::KEEPER)
            .arg(folder)
            .current_dir("/");
        command
            .env_remove("LD_PRELOAD")
            .env_remove("CUOTA_GROUP")
            .process_group(0);
        command
            .stdin(reader.try_clone()?)
            .stdout(held)
            .stderr(Stdio::null());
        let (folder, (running, until)) = (folder.to_owned(), mpsc::channel());
        signals::with_all_blocked(|| {
            // `Program` reaps every child.
            _ = command.spawn();
            drop(command);
            std::thread::Builder::new().spawn(move || {
                _ = lifeline.read_to_end(&mut Vec::new());
                log::keep(folder, reader);
                drop(running);
            })
        })?;
        send_output_to(writer)?;
        Ok(Self(until))
    }

    /// Closes this process's output, and waits until all of it is in the log.
    pub fn finish(self) {
        if null().and_then(send_output_to).is_ok() {
            _ = self.0.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}
