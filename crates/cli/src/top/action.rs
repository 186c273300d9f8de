//! What a key of `cuota top` does to the selected job. Each is the command of the same name.

use crate::history::{Row, State};
use crate::table::cut;
use crate::{procfs, words};
use cuota_config::{printable, user_name};
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;

/// A command that has been put to the user. It names its job, so it is not moved by a change of the list.
pub struct Action {
    verb: &'static str,
    target: String,
    title: String,
}

impl Action {
    /// The error says why the command does not apply.
    pub fn new(verb: &'static str, job: &Row) -> Result<Self, String> {
        let name = job.name.as_deref().unwrap_or(words::command(&job.command));
        let title = format!("{} {} ({})", job.kind, job.id, cut(&printable(name), 20));
        let is_not_theirs = |pid| procfs::owner(pid).map(user_name).as_ref() != Some(&job.user);
        let target = match (verb, job.kind) {
            ("cancel", "job") => job.id.clone(),
            ("cancel", _) => return Err(format!("{title} was not started by cuota run; use kill")),
            _ if job.state == State::Waiting => return Err(format!("{title} has not started")),
            // Another user's record can name any PID or group, so it is believed only of that user's own.
            (_, "job") if job.id.starts_with('@') => format!("@{}/{}", job.user, job.group),
            (_, "job") if job.pid.is_none() => format!("/{}", job.group),
            _ if job.id.starts_with('@') && job.pid.is_some_and(is_not_theirs) => {
                return Err(format!("{title} does not run as {}", printable(&job.user)));
            }
            _ => job
                .pid
                .ok_or(format!("{title} is in another container"))?
                .to_string(),
        };
        Ok(Self {
            verb,
            target,
            title,
        })
    }

    /// The answers come first, because a narrow terminal cuts the end.
    pub fn question(&self) -> String {
        format!("y/n: {} {}?", self.verb, self.title)
    }

    /// Returns at once. A line is sent when the command begins, and another when it has ended.
    pub fn start(self, notices: Sender<String>) {
        _ = notices.send(format!("asked to {} {}", self.verb, self.title));
        let failures = notices.clone();
        let run = move || {
            let mut command = Command::new("/proc/self/exe");
            command.args([self.verb, &self.target]).stdin(Stdio::null());
            let said = command
                .output()
                .map(|ended| [ended.stderr, ended.stdout].concat());
            let said = said.unwrap_or_else(|error| error.to_string().into());
            let said = String::from_utf8_lossy(&said);
            // The name of the process would leave no room for what came of it.
            let outcomes = said
                .lines()
                .map(|line| line.rsplit("): ").next().unwrap_or(line).trim());
            _ = notices.send(Vec::from_iter(outcomes).join("; "));
        };
        if let Err(error) = std::thread::Builder::new().spawn(run) {
            _ = failures.send(error.to_string());
        }
    }
}
