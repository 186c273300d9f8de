//! The tables of `cuota top`, below the devices.

use crate::history::{self, Row, State};
use crate::report::{Report, Waiter, columns};
use crate::table::{Table, figure, text};
use crate::words::{self, or_dash};
use cuota_config::user_name;
use cuota_ledger::{Event, EventKind};
use std::collections::HashMap;
use std::time::Duration;

const REFUSALS_SHOWN: usize = 3;
/// A refusal is shown for this long.
const RECENT: Duration = Duration::from_secs(3600);

/// Everything that one reading gives.
#[derive(Default)]
pub struct Reading {
    pub report: Report,
    /// Those that run or wait.
    pub jobs: Vec<Row>,
    pub events: Vec<Event>,
}

pub struct Section {
    pub heading: String,
    pub titles: String,
    /// Each line, with the id of its job if it can be selected.
    pub rows: Vec<(String, Option<String>)>,
}

impl Reading {
    /// Only rows that contain `filter`, in any column and in either case, are kept.
    pub fn sections(&self, width: usize, filter: &str) -> Vec<Section> {
        let filter = filter.trim().to_lowercase();
        let section = |(heading, table, jobs): (&str, Table, Vec<Option<&Row>>)| {
            let mut lines = table.lines(Some(width)).into_iter();
            let titles = lines.next()?;
            let whole = table.lines(None).into_iter().skip(1);
            let jobs = jobs.into_iter().chain(std::iter::repeat(None));
            let row = |((line, whole), job): ((String, String), Option<&Row>)| {
                let more =
                    job.map_or_else(String::new, |job| format!("{} {}", job.user, job.group));
                let is_kept = [whole, more]
                    .iter()
                    .any(|text| text.to_lowercase().contains(&filter));
                is_kept.then(|| (line, job.map(|job| job.id.clone())))
            };
            let rows: Vec<_> = lines.zip(whole).zip(jobs).filter_map(row).collect();
            (!rows.is_empty()).then_some(Section {
                heading: heading.into(),
                titles,
                rows,
            })
        };
        let running: Vec<_> = self
            .jobs
            .iter()
            .filter(|job| job.state == State::Running)
            .collect();
        let table = Table::of(history::columns::RUNNING, running.iter().copied());
        let heading = format!(
            "Jobs: {} running, {} waiting",
            running.len(),
            self.report.queue.len()
        );
        let mut tables = vec![
            (
                heading.as_str(),
                table,
                running.into_iter().map(Some).collect(),
            ),
            ("Recent refusals", self.refusals(), Vec::new()),
        ];
        let of_status = columns::sections(&self.report).into_iter();
        let of_status = of_status.filter(|(heading, _)| *heading != "Queue");
        tables.extend(of_status.map(|(heading, table)| (heading, table, Vec::new())));
        tables.push(self.queue());
        tables.into_iter().filter_map(section).collect()
    }

    fn refusals(&self) -> Table {
        let age = |event: &Event| event.time.elapsed().unwrap_or_default();
        let is_shown = |event: &&Event| event.kind == EventKind::Refusal && age(event) < RECENT;
        let row = |event: &Event| {
            let group = event.group.to_string();
            let job = self
                .jobs
                .iter()
                .find(|job| job.kind == "job" && job.group == group);
            let name = job.and_then(|job| job.name.as_deref());
            let who = name.unwrap_or(words::command(&event.command));
            [
                words::duration(age(event)),
                user_name(event.user),
                who.into(),
                event.message.clone(),
            ]
        };
        let columns = [
            figure("AGO", 0),
            text("USER", 2),
            text("JOB", 1),
            text("REFUSAL", 0),
        ];
        let latest = self
            .events
            .iter()
            .rev()
            .filter(is_shown)
            .take(REFUSALS_SHOWN);
        Table::new(columns, latest.map(row))
    }

    /// A job of an earlier release waits without an entry in the history.
    fn queue(&self) -> (&'static str, Table, Vec<Option<&Row>>) {
        let waiting = self.jobs.iter().filter(|job| job.state == State::Waiting);
        let by_group: HashMap<_, _> = waiting.map(|job| ((&job.user, &job.group), job)).collect();
        let job_of = |waiter: &Waiter| {
            by_group
                .get(&(&waiter.who.user, &waiter.who.group))
                .copied()
        };
        let row = |waiter: &Waiter| {
            let (job, needs) = (
                job_of(waiter),
                waiter.candidates.iter().map(|need| need.bytes),
            );
            [
                waiter.place.to_string(),
                or_dash(waiter.who.pid),
                or_dash(job.map(|job| &job.id)),
                or_dash(job.and_then(|job| job.name.as_ref())),
                words::needs(waiter.gpus as usize, needs),
                words::duration(Duration::from_secs(waiter.waited_seconds as u64)),
                or_dash(job.and_then(|job| job.reason.as_ref())),
                words::command(job.map_or(&waiter.who.command, |job| &job.command)).into(),
            ]
        };
        #[rustfmt::skip]
        let columns = [
            figure("#", 0), figure("PID", 0), figure("ID", 3), text("NAME", 1), text("NEEDS", 2),
            figure("WAITED", 4), text("WAITS BECAUSE", 5), text("COMMAND", 0),
        ];
        let queue = &self.report.queue;
        (
            "Queue",
            Table::new(columns, queue.iter().map(row)),
            queue.iter().map(job_of).collect(),
        )
    }
}
