//! `cuota events`

use crate::error::Result;
use crate::output::{self, BOLD};
use crate::{settings, words};
use cuota_config::{GroupPath, user_name};
use cuota_ledger::{Event, Observer};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;

/// Show recent refusals and start-up failures
///
/// They are kept because services often throw their standard error away.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota events -n 5
  cuota events --group lab --json")]
pub struct Args {
    /// Show only the latest N
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Show only those of this group and the groups below it
    #[arg(long, value_name = "PATH", default_value = "/")]
    group: GroupPath,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result {
        let mut events = Observer::open(&settings::load_and_warn())?.events();
        events.retain(|event| self.group.contains(&event.group));
        let events = &events[events.len().saturating_sub(self.last.unwrap_or(usize::MAX))..];
        if self.json {
            let events: Vec<_> = events.iter().map(as_json).collect();
            return output::json(&json!({ "version": 1, "events": events }));
        }
        if events.is_empty() {
            output::say("no refusal or start-up failure is on record");
        }
        let zone = TimeZone::system();
        for event in events {
            output::line(format_args!(
                "{} {BOLD}{}{BOLD:#} {} in group {}: {}",
                time(event).to_zoned(zone.clone()).strftime("%F %T"),
                event.kind.name(),
                words::process(&event.command, Some(event.pid), Some(event.user)),
                event.group,
                event.message
            ))?;
        }
        Ok(())
    }
}

fn time(event: &Event) -> Timestamp {
    event.time.try_into().unwrap_or_default()
}

fn as_json(event: &Event) -> serde_json::Value {
    json!({
        "time": time(event).to_string(),
        "kind": event.kind.name(),
        "pid": event.pid,
        "user": user_name(event.user),
        "group": event.group.to_string(),
        "command": event.command,
        "message": event.message,
    })
}
