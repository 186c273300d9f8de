//! `cuota report`: who used the GPUs over a period, and who reserved more than they used.

use crate::devices::Devices;
use crate::error::{Error, Exit, Result};
use crate::history::{self, History, Row, State, columns};
use crate::output;
use crate::table::{Field, Table, figure, text};
use crate::words::{self, or_dash};
use cuota_config::{GroupPath, parse, printable};
use cuota_policy::Bytes;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};

/// Sum up the history: who used the GPUs, and who reserved more than they used
///
/// A run that lies partly in the period counts by the part of its time that does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota report
  cuota report --by name --since 24h
  cuota report --since 2026-03-01 --until 2026-04-01 --csv > march.csv")]
pub struct Args {
    /// What a row is
    #[arg(long, default_value = "user", ignore_case = true)]
    by: By,
    /// The period's start: a time ago such as 7d, or a date such as 2026-03-01 or "2026-03-01 14:00"
    #[arg(long, value_name = "WHEN", default_value = "7d", value_parser = moment)]
    since: Timestamp,
    /// The period's end, in the same way [default: now]
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Timestamp>,
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
    /// Print CSV, with sizes in bytes
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum By {
    User,
    Group,
    /// The job's name, or its command if it has none
    Name,
}

/// This is a row of the JSON and of the CSV, so fields may be added at the end but never renamed.
#[derive(Clone, Default, Serialize)]
struct Total {
    key: String,
    runs: u64,
    /// Runs that failed, were killed or were lost.
    failed: u64,
    /// Time on a device, alone or not, summed over devices.
    gpu_hours: f64,
    used_gib_hours: f64,
    reserved_gib_hours: f64,
    /// Reserved and not held.
    unused_gib_hours: f64,
    /// Reserved above the run's peak, so that a smaller reservation would have done.
    above_peak_gib_hours: f64,
    peak_bytes: Bytes,
    refusals: u64,
    /// Requests that observe-only mode let through, the largest of them, and the limit that it did not fit.
    would_refuse: u64,
    would_refuse_largest_bytes: Bytes,
    would_refuse_limit_bytes: Bytes,
}

const CSV_TITLES: &str = "key,runs,failed,gpu_hours,used_gib_hours,reserved_gib_hours,unused_gib_hours,above_peak_gib_hours,peak_bytes,refusals,would_refuse,would_refuse_largest_bytes,would_refuse_limit_bytes";

fn moment(typed: &str) -> std::result::Result<Timestamp, &'static str> {
    let typed = typed.trim();
    let local = |time: DateTime| Some(time.to_zoned(TimeZone::system()).ok()?.timestamp());
    let dated = typed.parse().ok().or_else(|| local(typed.parse().ok()?));
    // A bare number could be a year, days or seconds.
    let ago = parse::duration(typed)
        .ok()
        .filter(|_| typed.parse::<f64>().is_err());
    let ago = ago.map(|ago| Timestamp::now().checked_sub(ago).unwrap_or_default());
    dated
        .or(ago)
        .ok_or("this is neither a time ago, such as 7d or 12h, nor a date, such as 2026-03-01")
}

/// The hours for which the run and the period overlap, and the run's hours in all.
fn hours(row: &Row, (since, until): (Timestamp, Timestamp)) -> Option<(f64, f64)> {
    let start = row.started?;
    let end = row.ended.unwrap_or_else(Timestamp::now).max(start);
    let between = |from: Timestamp, to: Timestamp| to.duration_since(from).as_secs_f64() / 3600.0;
    (start < until && end >= since).then(|| {
        (
            between(start.max(since), end.min(until)),
            between(start, end),
        )
    })
}

fn share((inside, whole): (f64, f64)) -> f64 {
    if whole > 0.0 { inside / whole } else { 1.0 }
}

fn gib(bytes: Bytes) -> f64 {
    bytes.0 as f64 / Bytes::gib(1).0 as f64
}

/// The job's own group is left out.
fn group_around(row: &Row) -> GroupPath {
    let group: GroupPath = row.group.parse().unwrap_or_default();
    match row.kind {
        "job" => group.parent().unwrap_or_default(),
        _ => group,
    }
}

/// A job's figures include those of the runs inside it, which have rows of their own.
fn subtract_inner_runs(rows: &mut [Row]) {
    let jobs = rows.iter().enumerate().filter(|(_, row)| row.kind == "job");
    let jobs: HashMap<_, _> = jobs
        .map(|(at, row)| ((row.user.clone(), row.group.clone()), at))
        .collect();
    for inner in &rows.to_vec() {
        let group = group_around(inner);
        let mut around = (1..=group.depth())
            .rev()
            .map(|depth| group.ancestor(depth).to_string());
        let Some(at) = around.find_map(|path| jobs.get(&(inner.user.clone(), path))) else {
            continue;
        };
        let outer = &mut rows[*at];
        // A job's figures stop at its end, if it recorded one.
        let end = outer
            .ended
            .filter(|_| outer.exit_code.or(outer.signal).is_some());
        let Some(counted) =
            hours(inner, (Timestamp::MIN, end.unwrap_or(Timestamp::MAX))).map(share)
        else {
            continue;
        };
        for device in &inner.devices {
            for own in outer.devices.iter_mut().filter(|own| own.at == device.at) {
                own.gib_hours = (own.gib_hours - device.gib_hours * counted).max(0.0);
                own.refusals = own.refusals.saturating_sub(device.refusals);
                let requests = &mut own.would_refuse.requests;
                *requests = requests.saturating_sub(device.would_refuse.requests);
            }
        }
    }
}

impl Total {
    fn add(&mut self, row: &Row, hours @ (inside, _): (f64, f64)) {
        self.runs += 1;
        self.failed += u64::from(matches!(
            row.state,
            State::Failed | State::Killed | State::Lost
        ));
        for device in &row.devices {
            let (used, reserved) = (
                device.gib_hours * share(hours),
                gib(device.reserved_bytes) * inside,
            );
            self.gpu_hours += inside;
            self.used_gib_hours += used;
            self.reserved_gib_hours += reserved;
            self.unused_gib_hours += (reserved - used).max(0.0);
            self.above_peak_gib_hours += gib(device.reserved_bytes - device.peak_bytes) * inside;
            self.peak_bytes = self.peak_bytes.max(device.peak_bytes);
            self.refusals = self.refusals.saturating_add(device.refusals);
            let observed = &device.would_refuse;
            self.would_refuse = self.would_refuse.saturating_add(observed.requests);
            let largest = observed.largest_bytes.unwrap_or_default();
            if observed.requests > 0 && largest > self.would_refuse_largest_bytes {
                self.would_refuse_largest_bytes = largest;
                self.would_refuse_limit_bytes = observed.limit_bytes.unwrap_or_default();
            }
        }
    }

    fn part_of_reserved(&self, gib_hours: f64) -> String {
        let reserved = Some(self.reserved_gib_hours).filter(|reserved| *reserved > 0.0);
        or_dash(reserved.map(|reserved| format!("{:.0}%", gib_hours / reserved * 100.0)))
    }
}

impl Args {
    pub fn run(self) -> Result {
        let period @ (since, until) = (self.since, self.until.unwrap_or_else(Timestamp::now));
        if since >= until {
            return Err(Error::with(
                Exit::Usage,
                "the period is empty: --since must come before --until",
            ));
        }
        let (history, ..) = History::open()?;
        let mut rows = history.rows(&Devices::default(), |_| true);
        subtract_inner_runs(&mut rows);
        let mut totals = BTreeMap::<String, Total>::new();
        for row in &rows {
            if let Some(hours) = hours(row, period) {
                totals.entry(self.key(row)).or_default().add(row, hours);
            }
        }
        let mut totals: Vec<_> = totals
            .into_iter()
            .map(|(key, total)| Total { key, ..total })
            .collect();
        let taken = |total: &Total| total.used_gib_hours + total.unused_gib_hours;
        totals.sort_by(|a, b| taken(b).total_cmp(&taken(a)));
        for (user, from) in history
            .full_since()
            .into_iter()
            .filter(|(_, from)| *from > since)
        {
            let from = columns::local(from);
            output::warn(format_args!(
                "the history of {user} is full, and lacks runs from before {from}"
            ));
        }
        if self.json {
            let report = serde_json::json!({ "version": 1, "by": self.by, "since": since, "until": until, "rows": totals });
            return output::json(&report);
        }
        if self.csv {
            return print_csv(totals);
        }
        let (since, until) = (columns::local(since), columns::local(until));
        if totals.is_empty() {
            output::say(format_args!("nothing ran from {since} to {until}"));
            return Ok(());
        }
        output::line(format_args!(
            "From {since} to {until}. USED and RESERVED are in GiB-hours."
        ))?;
        self.table(&totals).print()?;
        totals.retain(|total| total.would_refuse > 0);
        if totals.is_empty() {
            return Ok(());
        }
        output::line("\nIn observe-only mode, the limits would have refused:")?;
        self.would_refuse_table(&totals).print()
    }

    fn key(&self, row: &Row) -> String {
        match self.by {
            By::User => row.user.clone(),
            By::Group => {
                let names = row.group.split('/').filter(|name| !history::is_job(name));
                let group = Vec::from_iter(names).join("/").parse::<GroupPath>();
                group.unwrap_or_default().to_string()
            }
            By::Name => row
                .name
                .clone()
                .unwrap_or_else(|| words::command(&row.command).into()),
        }
    }

    fn title(&self) -> &'static str {
        match self.by {
            By::User => "USER",
            By::Group => "GROUP",
            By::Name => "NAME",
        }
    }

    #[rustfmt::skip]
    fn would_refuse_table(&self, totals: &[Total]) -> Table {
        let fields: &[Field<Total>] = &[
            (text(self.title(), 0), |it| it.key.clone()),
            (figure("REQUESTS", 0), |it| it.would_refuse.to_string()),
            (figure("LARGEST", 0), |it| it.would_refuse_largest_bytes.to_string()),
            (figure("ITS LIMIT", 0), |it| it.would_refuse_limit_bytes.to_string()),
        ];
        Table::of(fields, totals)
    }

    #[rustfmt::skip]
    fn table(&self, totals: &[Total]) -> Table {
        let fields: &[Field<Total>] = &[
            (text(self.title(), 0), |it| it.key.clone()),
            (figure("RUNS", 2), |it| it.runs.to_string()),
            (figure("FAILED", 5), |it| it.failed.to_string()),
            (figure("GPU-HOURS", 4), |it| format!("{:.2}", it.gpu_hours)),
            (figure("PEAK", 3), |it| it.peak_bytes.to_string()),
            (figure("REFUSALS", 6), |it| it.refusals.to_string()),
            (figure("USED", 0), |it| format!("{:.2}", it.used_gib_hours)),
            (figure("RESERVED", 0), |it| format!("{:.2}", it.reserved_gib_hours)),
            (figure("UNUSED", 1), |it| it.part_of_reserved(it.unused_gib_hours)),
            (figure("ABOVE PEAK", 0), |it| it.part_of_reserved(it.above_peak_gib_hours)),
        ];
        Table::of(fields, totals)
    }
}

fn print_csv(totals: Vec<Total>) -> Result {
    output::line(CSV_TITLES)?;
    let mut writer = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(Vec::new());
    for total in totals {
        let key = as_text(&total.key);
        writer
            .serialize(Total { key, ..total })
            .map_err(Error::new)?;
    }
    let rows = writer.into_inner().map_err(Error::new)?;
    String::from_utf8_lossy(&rows)
        .lines()
        .try_for_each(output::line)
}

/// Puts an apostrophe wherever a spreadsheet could find the start of a formula: at the front, and after
/// a semicolon, which separates cells in much of the world.
fn as_text(key: &str) -> String {
    let guard = |part: &str| match part
        .trim_start_matches([' ', '"'])
        .starts_with(['=', '+', '-', '@'])
    {
        true => format!("'{part}"),
        false => part.to_owned(),
    };
    Vec::from_iter(printable(key).split(';').map(guard)).join(";")
}

#[cfg(test)]
mod tests {
    use super::*;
    use cuota_ledger::{Ending, RunRecord};
    use cuota_policy::DeviceId;

    const HOUR_MS: u64 = 3_600_000;

    /// A job that reserved 8 GiB and held `held` GiB from one hour after 1970 to another.
    fn job(group: &str, [from, to]: [u64; 2], held: u64) -> Row {
        let mut record = RunRecord {
            group: group.parse().unwrap(),
            started_ms: Some(from * HOUR_MS),
            updated_ms: to * HOUR_MS,
            ending: Some(Ending::Exited(0)),
            ..RunRecord::default()
        };
        let device = record.device(DeviceId::default());
        (device.reserved, device.peak) = (Bytes::gib(8), Bytes::gib(held + 1));
        device.mib_ms = held * 1024 * (to - from) * HOUR_MS;
        Row::new(&record, 0, true, State::Done, &Devices::default())
    }

    fn period(from: i64, to: i64) -> (Timestamp, Timestamp) {
        [from, to]
            .map(|hour| Timestamp::from_second(hour * 3600).unwrap())
            .into()
    }

    #[test]
    fn a_run_counts_by_the_part_of_it_that_is_in_the_period() {
        let (row, mut total) = (job("job-1-000000", [10, 14], 2), Total::default());
        assert_eq!(hours(&row, period(15, 20)), None);
        total.add(&row, hours(&row, period(13, 20)).unwrap());
        let Total {
            used_gib_hours: used,
            reserved_gib_hours: reserved,
            ..
        } = total;
        assert_eq!([total.gpu_hours, used, reserved], [1.0, 2.0, 8.0]);
        assert_eq!(
            [total.unused_gib_hours, total.above_peak_gib_hours],
            [6.0, 5.0]
        );
    }

    #[test]
    fn a_job_inside_a_job_is_counted_once() {
        let mut rows = [
            job("job-1-000000", [0, 4], 3),
            job("job-1-000000/job-2-000000", [2, 6], 2),
        ];
        subtract_inner_runs(&mut rows);
        assert_eq!(rows.map(|row| row.devices[0].gib_hours), [8.0, 8.0]);
    }

    #[test]
    fn a_moment_is_a_time_ago_or_a_date_and_never_a_bare_number() {
        assert_eq!(moment("1970-01-02T00:00Z"), Ok(period(24, 0).0));
        assert!(moment(" 2026-03-01 ").unwrap() < moment("2026-03-01 14:00").unwrap());
        assert!(moment("7 days").unwrap() < moment("12h").unwrap());
        assert!(
            ["7", "2026", "03/01/2026", ""]
                .iter()
                .all(|typed| moment(typed).is_err())
        );
    }
}
