//! `cuota jobs`

use crate::devices::Devices;
use crate::error::{Error, Exit, Result};
use crate::history::{Entry, History, State, columns};
use crate::output;
use crate::table::Table;
use cuota_config::text::quoted;
use cuota_config::{current_user, users};
use serde_json::json;

/// List the jobs that run and wait, and those that have ended
///
/// Processes that were only preloaded are listed too, with ids such as p7.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota jobs
  cuota jobs --all --name sweep
  cuota rerun $(cuota jobs --ids --state failed,lost)")]
pub struct Args {
    /// Also list what has ended
    #[arg(long, short)]
    all: bool,
    /// List only those in these states, ended or not
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,
    /// List only the jobs with this name
    #[arg(long)]
    name: Option<String>,
    /// List only this user's
    #[arg(long)]
    user: Option<String>,
    /// List only the latest N
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Print only the ids of jobs: your own, or those of --user
    #[arg(long, conflicts_with = "json")]
    ids: bool,
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result {
        let find = |name: &String| {
            let unknown = || Error::with(Exit::Usage, format!("there is no user {}", quoted(name)));
            users::find(name.trim()).ok_or_else(unknown)
        };
        let user = self.user.as_ref().map(find).transpose()?;
        let user = user.or(self.ids.then(current_user));
        let is_shown = |Entry { run, state }: &Entry| {
            let has_state = match self.state.is_empty() {
                true => self.all || !state.has_ended(),
                false => self.state.contains(state),
            };
            has_state
                && (run.is_job || !self.ids)
                && user.is_none_or(|user| run.user == user)
                && self
                    .name
                    .as_ref()
                    .is_none_or(|name| run.record.name == name.trim())
        };
        let (history, ..) = History::open()?;
        let rows = history.rows(&Devices::find().unwrap_or_default(), is_shown);
        let rows = &rows[rows.len().saturating_sub(self.last.unwrap_or(usize::MAX))..];
        if self.json {
            return output::json(&json!({ "version": 1, "jobs": rows }));
        }
        if self.ids {
            return rows.iter().try_for_each(|row| output::line(&row.id));
        }
        let shows_ended = self.all || self.state.iter().any(|state| state.has_ended());
        match (rows.is_empty(), shows_ended) {
            (true, true) => output::say("no such job is on record"),
            (true, false) => {
                output::say("no such job runs or waits; --all adds those that have ended")
            }
            (false, true) => Table::of(columns::WITH_ENDED, rows).print()?,
            (false, false) => Table::of(columns::CURRENT, rows).print()?,
        }
        Ok(())
    }
}
