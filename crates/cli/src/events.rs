//! `cuota events`

use crate::error::Result;
use crate::output::{self, BOLD};
use crate::{settings, words};
use cuota_config::{GroupPath, user_name};
use cuota_ledger::{Event, Observer};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use std::collections::HashMap;
use std::time::Duration;

const FOLLOW_PERIOD: Duration = Duration::from_millis(500);

/// Show recent refusals, start-up failures, and what observe-only mode would have refused
///
/// They are kept because services often throw their standard error away.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota events -n 5
  cuota events --group lab --json
  cuota events --follow --json -n 0")]
pub struct Args {
    /// Show only the latest N
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Show only those of this group and the groups below it
    #[arg(long, value_name = "PATH", default_value = "/")]
    group: GroupPath,
    /// Go on printing events as they happen
    #[arg(long, short = 'f')]
    follow: bool,
    /// Print JSON; with --follow, one line for each event
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result {
        let observer = Observer::open(&settings::load_and_warn())?;
        let read = || {
            let mut events = observer.events();
            events.retain(|event| self.group.contains(&event.group));
            events
        };
        let all = read();
        let events = &all[all.len().saturating_sub(self.last.unwrap_or(usize::MAX))..];
        if self.json && !self.follow {
            let events: Vec<_> = events.iter().map(as_json).collect();
            return output::json(&json!({ "version": 1, "events": events }));
        }
        if events.is_empty() && !self.follow {
            output::say("no refusal or start-up failure is on record");
        }
        events.iter().try_for_each(|event| self.print(event))?;
        if !self.follow {
            return Ok(());
        }
        let mut seen = Seen::default();
        seen.news(all);
        loop {
            std::thread::sleep(FOLLOW_PERIOD);
            for event in seen.news(read()) {
                self.print(&event)?;
            }
        }
    }

    fn print(&self, event: &Event) -> Result {
        if self.json {
            return output::json_on_one_line(&as_json(event));
        }
        output::line(format_args!(
            "{} {BOLD}{}{BOLD:#} {} in group {}: {}",
            time(event).to_zoned(TimeZone::system()).strftime("%F %T"),
            event.kind.name(),
            words::process(&event.command, Some(event.pid), Some(event.user)),
            event.group,
            event.message
        ))
    }
}

/// How often each event was in the last two readings. One reading can miss a file that is being renamed.
#[derive(Default)]
struct Seen([HashMap<Event, usize>; 2]);

impl Seen {
    /// The events that are new in this reading. Their times cannot tell, since a clock can be set back.
    fn news(&mut self, mut events: Vec<Event>) -> Vec<Event> {
        let mut counts = HashMap::new();
        events.retain(|event| {
            let count = counts.entry(event.clone()).or_default();
            *count += 1;
            self.0
                .iter()
                .all(|earlier| earlier.get(event) < Some(count))
        });
        self.0 = [counts, std::mem::take(&mut self.0[0])];
        events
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
        "request_bytes": event.sizes.map(|(request, _)| request),
        "limit_bytes": event.sizes.map(|(_, limit)| limit),
    })
}
