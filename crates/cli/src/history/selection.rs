//! Finds the jobs that a user means by ids and names.

use super::{Entry, History, id_of, own_user};
use crate::error::{Error, Exit, Result};
use crate::table::cut;
use crate::words;
use cuota_config::text::{printable, quoted, suggestion};
use cuota_config::users;
use std::collections::{BTreeSet, HashSet};

/// A message lists this many of the jobs that a name matches.
const MAX_LISTED: usize = 20;

/// What a name means when several jobs have it.
#[derive(Clone, Copy)]
pub enum Selection {
    /// Nothing. The text says how to choose.
    Only(&'static str),
    /// The one that has not ended, if there is just one such.
    Unfinished(&'static str),
    Last,
    All,
}

impl Selection {
    /// For a command that takes one job for each name, and has `--last`.
    pub fn one(takes_last: bool) -> Self {
        match takes_last {
            true => Self::Last,
            false => Self::Only("give an id, or --last for the latest"),
        }
    }
}

impl History {
    /// Each job comes once, in the order in which they were named.
    pub fn select(&self, typed: &[String], selection: Selection) -> Result<Vec<&Entry>> {
        let mut found = Vec::new();
        for word in typed {
            let mut matches = self.matches(word)?;
            let is_unfinished = |entry: &&Entry| !entry.state.has_ended();
            if matches!(selection, Selection::Unfinished(_)) && matches.iter().any(is_unfinished) {
                matches.retain(is_unfinished);
            }
            match selection {
                Selection::Only(advice) | Selection::Unfinished(advice) if matches.len() > 1 => {
                    return Err(ambiguous(word, &matches, advice));
                }
                Selection::Last => found.extend(matches.pop()),
                _ => found.extend(matches),
            }
        }
        let mut seen = HashSet::new();
        found.retain(|entry| seen.insert((entry.run.user, entry.run.record.id)));
        Ok(found)
    }

    /// This user's jobs that wait or run, but for any that this process is itself part of.
    pub fn own_unfinished(&self, own_group: &cuota_config::GroupPath) -> Vec<&Entry> {
        let is_wanted = |Entry { run, state }: &&Entry| {
            let is_own = run.is_job && run.user == own_user();
            is_own && !state.has_ended() && !run.record.group.contains(own_group)
        };
        self.entries.iter().filter(is_wanted).collect()
    }

    fn matches(&self, typed: &str) -> Result<Vec<&Entry>> {
        let unknown = |what: String| Error::with(Exit::Usage, what);
        let typed = typed.trim();
        let (user, word) = match typed.strip_prefix('@').and_then(|it| it.split_once('/')) {
            Some((name, word)) => (users::find(name), word),
            None => (Some(own_user()), typed),
        };
        let user = user.ok_or_else(|| unknown(format!("{} names no user", quoted(typed))))?;
        let jobs = self.entries.iter();
        let jobs = jobs.filter(|entry| entry.run.is_job && entry.run.user == user);
        let is_match = |entry: &&Entry| match word.parse::<u64>() {
            Ok(id) => entry.run.record.id == id,
            Err(_) => !word.is_empty() && entry.run.record.name == word,
        };
        let matches: Vec<_> = jobs.clone().filter(is_match).collect();
        if matches.is_empty() {
            let names = jobs.map(|entry| printable(&entry.run.record.name));
            let names: BTreeSet<_> = names.filter(|name| !name.is_empty()).collect();
            let hint = Some(suggestion(word, names));
            let hint = hint.filter(|hint| !hint.is_empty() && word.parse::<u64>().is_err());
            let hint = hint.unwrap_or("; `cuota jobs --all` lists them".into());
            return Err(unknown(format!("there is no job {}{hint}", quoted(typed))));
        }
        Ok(matches)
    }
}

fn ambiguous(typed: &str, matches: &[&Entry], advice: &str) -> Error {
    let mut lines = vec![format!(
        "{} jobs are named {}; {advice}",
        matches.len(),
        quoted(typed)
    )];
    let (older, latest) = matches.split_at(matches.len().saturating_sub(MAX_LISTED));
    lines.extend((!older.is_empty()).then(|| format!("({} older ones are left out)", older.len())));
    lines.extend(latest.iter().map(|Entry { run, state }| {
        let command = printable(&cut(words::command(&run.record.command), 60));
        format!(
            "{}  {:9}  {command}",
            id_of(run.user, true, run.record.id),
            state.name()
        )
    }));
    Error::with(Exit::Usage, lines.join("\n"))
}

impl Entry {
    /// Gives `job 7` or `job 7 (sweep)`.
    pub fn title(&self) -> String {
        let id = id_of(self.run.user, self.run.is_job, self.run.record.id);
        match self.run.record.name.as_str() {
            "" => format!("job {id}"),
            name => format!("job {id} ({})", printable(name)),
        }
    }

    /// Fails unless the job is this user's.
    pub fn check_own(&self) -> Result {
        let message =
            "is another user's, and a job's output and environment are for its user alone";
        match self.run.user == own_user() {
            true => Ok(()),
            false => Err(Error::new(format_args!("{} {message}", self.title()))),
        }
    }
}
