//! What a replay found. The field names are those of `--json`.

use super::log::Log;
use super::run::{Outcome, Replayer};
use crate::error::Result;
use crate::output;
use crate::table::{Table, figure, text};
use crate::words::count;
use cuota_config::PoolMode;
use cuota_policy::Bytes;
use indicatif::ProgressBar;
use serde::Serialize;
use std::io;

pub const TITLES: [&str; 8] = [
    "POOL",
    "SMALLEST LIMIT",
    "PEAK HELD",
    "HELD/LIVE",
    "DRIVER CALLS",
    "CALLS SAVED",
    "REFUSALS",
    "RELOCATED",
];

#[derive(Clone, Serialize)]
pub struct PoolResult {
    pub pool: PoolMode,
    pub smallest_limit: Bytes,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// The figures of one device, or of the whole log.
#[derive(Clone, Default, Serialize)]
pub struct Figures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u8>,
    events: u64,
    allocations: u64,
    peak_live: Bytes,
    peak_unpooled: Bytes,
    recorded_failures: usize,
    lower_bound: bool,
    pub pools: Vec<PoolResult>,
}

#[derive(Serialize)]
pub struct Summary {
    version: u32,
    #[serde(flatten)]
    whole: Figures,
    pub max: Option<Bytes>,
    pub devices: Vec<Figures>,
    pub warnings: Vec<String>,
    /// Each caveat is a sentence about what the figures leave out.
    #[serde(skip)]
    pub caveats: Vec<String>,
}

impl Summary {
    pub fn of(log: &Log, max: Option<Bytes>, progress: &ProgressBar) -> io::Result<Self> {
        let failures = log.devices.iter().map(|it| it.stats.failures.len() as u64);
        let (failures, mut reasons) = (failures.sum(), Vec::new());
        if !log.has_every_allocator {
            reasons.push(
                "this log leaves out the job's contexts and modules, usually some hundreds of MiB, \
                and any memory from other allocators",
            );
        }
        let failed = count(failures, "request")
            + " failed in the recorded run, so the job wanted more than the log shows";
        reasons.extend((failures > 0).then_some(failed.as_str()));
        reasons.extend(log.is_cut_short.then_some("the end of the log is missing"));
        let caveat = |reason| format!("The limits are lower bounds: {reason}.");
        let mut caveats: Vec<String> = reasons.iter().map(caveat).collect();
        caveats.push("These figures come from a model.".into());
        let mut devices = Vec::new();
        for log in &log.devices {
            progress.set_length(log.stats.events);
            let replayer = Replayer { log, progress };
            devices.push(Figures::of(&replayer, max, !reasons.is_empty())?);
        }
        Ok(Self {
            version: 1,
            whole: devices.iter().fold(Figures::default(), Figures::including),
            max,
            devices,
            warnings: log.warnings.clone(),
            caveats,
        })
    }

    pub fn print(&self) -> Result {
        // A narrow terminal drops the column with the highest number first.
        const DROP_ORDER: [u8; 8] = [0, 0, 0, 3, 2, 1, 0, 4];
        for device in &self.devices {
            let columns = std::array::from_fn(|index| match index {
                0 => text(TITLES[index], DROP_ORDER[index]),
                _ => figure(TITLES[index], DROP_ORDER[index]),
            });
            output::line(format_args!("{}\n", device.headline(self.max)))?;
            Table::new(columns, device.rows()).print()?;
            output::line(format_args!(""))?;
        }
        output::line(format_args!("{}", self.caveats.join("\n")))
    }
}

impl Figures {
    fn of(replayer: &Replayer, max: Option<Bytes>, lower_bound: bool) -> io::Result<Self> {
        let (stats, mut pools) = (&replayer.log.stats, Vec::new());
        for pool in [PoolMode::Off, PoolMode::Native, PoolMode::Movable] {
            pools.push(PoolResult {
                pool,
                smallest_limit: replayer.smallest_limit(pool)?,
                outcome: replayer.run(pool, max, u64::MAX)?,
            });
        }
        Ok(Self {
            device: replayer.log.device,
            events: stats.pooled_events,
            allocations: stats.sizes.iter().sum(),
            peak_live: stats.peak_live,
            peak_unpooled: stats.peak_unpooled,
            recorded_failures: stats.failures.len(),
            lower_bound,
            pools,
        })
    }

    /// Adds a device's counts. A limit applies to each device alone, so a size is the largest device's.
    fn including(mut self, device: &Self) -> Self {
        self.events += device.events;
        self.allocations += device.allocations;
        self.peak_live = self.peak_live.max(device.peak_live);
        self.peak_unpooled = self.peak_unpooled.max(device.peak_unpooled);
        self.recorded_failures += device.recorded_failures;
        self.lower_bound |= device.lower_bound;
        for (total, added) in self.pools.iter_mut().zip(&device.pools) {
            total.smallest_limit = total.smallest_limit.max(added.smallest_limit);
            let (total, added) = (&mut total.outcome, &added.outcome);
            total.peak_held = total.peak_held.max(added.peak_held);
            total.driver_calls += added.driver_calls;
            total.refusals += added.refusals;
            total.relocated += added.relocated;
        }
        if self.pools.is_empty() {
            self.pools = device.pools.clone();
        }
        self
    }

    pub fn headline(&self, max: Option<Bytes>) -> String {
        let (events, allocations, live) = (self.events, self.allocations, self.peak_live);
        let (unpooled, failures) = (self.peak_unpooled, self.recorded_failures);
        let mut line = String::from_iter(self.device.map(|device| format!("Device {device}. ")));
        line += &format!("Events: {events}. Allocations: {allocations}. Peak live: {live}.");
        if unpooled > Bytes::ZERO {
            line += &format!(" Contexts and other allocators: up to {unpooled} of that.");
        }
        if failures > 0 {
            line += &format!(" Failed in the recorded run, and not replayed: {failures}.");
        }
        line.extend(max.map(|max| format!(" Limit: {max}.")));
        line
    }

    pub fn rows(&self) -> impl Iterator<Item = [String; 8]> {
        self.pools.iter().map(|result| {
            let outcome = &result.outcome;
            let saved = match self.events.saturating_sub(outcome.driver_calls) {
                0 => "none".into(),
                saved => format!("{:.1}%", 100.0 * saved as f64 / self.events as f64),
            };
            let ratio = outcome.peak_held.0 as f64 / self.peak_live.0 as f64;
            let at_least = if self.lower_bound { "at least " } else { "" };
            // A run with refusals did only part of the job, so its ratios would mislead.
            let is_whole = outcome.refusals == 0 && self.peak_live > Bytes::ZERO;
            let if_whole = |figure: String| if is_whole { figure } else { "-".into() };
            [
                result.pool.name().into(),
                // The limit is shown exactly, because one that was rounded down would be too small.
                format!("{at_least}{} MiB", result.smallest_limit.0 >> 20),
                outcome.peak_held.to_string(),
                if_whole(format!("{ratio:.3}")),
                outcome.driver_calls.to_string(),
                if_whole(saved),
                outcome.refusals.to_string(),
                outcome.relocated.to_string(),
            ]
        })
    }
}
