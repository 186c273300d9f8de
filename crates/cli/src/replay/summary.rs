//! What a replay found. The field names are those of `--json`.

use super::log::Log;
use super::run::{Outcome, Pool, Replayer};
use crate::error::Result;
use crate::output;
use crate::table::{Table, figure, text};
use crate::words::count;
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

#[derive(Serialize)]
pub struct Finding {
    pub pool: Pool,
    pub smallest_limit: Bytes,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// The figures of one device, or of the whole log.
#[derive(Default, Serialize)]
pub struct Figures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u8>,
    events: u64,
    allocations: u64,
    peak_live: Bytes,
    peak_unpooled: Bytes,
    recorded_failures: usize,
    lower_bound: bool,
    pub pools: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Summary {
    version: u32,
    #[serde(flatten)]
    whole: Figures,
    pub max: Option<Bytes>,
    pub devices: Vec<Figures>,
    pub warnings: Vec<String>,
    /// Sentences about what the figures leave out.
    #[serde(skip)]
    pub caveats: Vec<String>,
}

impl Summary {
    pub fn of(log: &Log, max: Option<Bytes>, progress: &ProgressBar) -> io::Result<Self> {
        let mut devices = Vec::new();
        for device in &log.devices {
            progress.set_length(device.facts.events);
            devices.push(Figures::of(
                &Replayer {
                    log: device,
                    progress,
                },
                max,
            )?);
        }
        let failures = devices
            .iter()
            .map(|device| device.recorded_failures as u64)
            .sum();
        let omissions = [
            (!log.has_every_allocator).then(|| {
                "The limits are lower bounds: this log leaves out the job's contexts and modules, \
                usually some hundreds of MiB, and any memory from other allocators.".into()
            }),
            (failures > 0).then(|| format!(
                "The limits are lower bounds: {} failed in the recorded run, so the job wanted more \
                than the log shows.", count(failures, "request")
            )),
            log.is_cut_short.then(|| {
                "The limits are lower bounds: the end of the log is missing.".into()
            }),
        ];
        let mut caveats: Vec<String> = omissions.into_iter().flatten().collect();
        for device in &mut devices {
            device.lower_bound = !caveats.is_empty();
        }
        caveats.push("These figures come from a model.".into());
        Ok(Self {
            version: 1,
            whole: devices.iter().fold(Figures::default(), Figures::with),
            max,
            devices,
            warnings: log.warnings.clone(),
            caveats,
        })
    }

    pub fn print(&self) -> Result {
        // A narrow terminal drops the highest first.
        const SPARE: [u8; 8] = [0, 0, 0, 3, 2, 1, 0, 4];
        for device in &self.devices {
            let columns = std::array::from_fn(|index| match index {
                0 => text(TITLES[index], SPARE[index]),
                _ => figure(TITLES[index], SPARE[index]),
            });
            output::line(format_args!("{}\n", device.headline(self.max)))?;
            Table::new(columns, device.rows()).print()?;
            output::line(format_args!(""))?;
        }
        self.caveats
            .iter()
            .try_for_each(|caveat| output::line(format_args!("{caveat}")))
    }
}

impl Figures {
    fn of(replayer: &Replayer, max: Option<Bytes>) -> io::Result<Self> {
        let finding = |pool| {
            let (smallest_limit, outcome) =
                (replayer.smallest_limit(pool)?, replayer.run(pool, max)?);
            io::Result::Ok(Finding {
                pool,
                smallest_limit,
                outcome,
            })
        };
        let facts = &replayer.log.facts;
        Ok(Self {
            device: replayer.log.device,
            events: facts.pooled_events,
            allocations: facts.pooled_allocations,
            peak_live: facts.peak_live,
            peak_unpooled: facts.peak_unpooled,
            recorded_failures: facts.failures.len(),
            lower_bound: false,
            pools: [Pool::Off, Pool::Native, Pool::Movable]
                .into_iter()
                .map(finding)
                .collect::<io::Result<_>>()?,
        })
    }

    /// Adds a device's counts. A limit applies to each device alone, so a size is the largest device's.
    fn with(mut self, device: &Self) -> Self {
        self.events += device.events;
        self.allocations += device.allocations;
        self.peak_live = self.peak_live.max(device.peak_live);
        self.peak_unpooled = self.peak_unpooled.max(device.peak_unpooled);
        self.recorded_failures += device.recorded_failures;
        self.lower_bound |= device.lower_bound;
        for (index, added) in device.pools.iter().enumerate() {
            if index == self.pools.len() {
                self.pools.push(Finding {
                    pool: added.pool,
                    smallest_limit: Bytes::ZERO,
                    outcome: Outcome::default(),
                });
            }
            let Finding {
                smallest_limit,
                outcome,
                ..
            } = &mut self.pools[index];
            *smallest_limit = added.smallest_limit.max(*smallest_limit);
            outcome.peak_held = outcome.peak_held.max(added.outcome.peak_held);
            outcome.driver_calls += added.outcome.driver_calls;
            outcome.refusals += added.outcome.refusals;
            outcome.relocated += added.outcome.relocated;
        }
        self
    }

    pub fn headline(&self, max: Option<Bytes>) -> String {
        let Self {
            events,
            allocations,
            peak_live,
            peak_unpooled,
            recorded_failures,
            ..
        } = *self;
        let sentences = [
            self.device.map(|device| format!("Device {device}.")),
            Some(format!(
                "Events: {events}. Allocations: {allocations}. Peak live: {peak_live}."
            )),
            (peak_unpooled > Bytes::ZERO)
                .then(|| format!("Contexts and other allocators: up to {peak_unpooled} of that.")),
            (recorded_failures > 0).then(|| {
                format!("Failed in the recorded run, and not replayed: {recorded_failures}.")
            }),
            max.map(|max| format!("Limit: {max}.")),
        ];
        let sentences: Vec<String> = sentences.into_iter().flatten().collect();
        sentences.join(" ")
    }

    pub fn rows(&self) -> impl Iterator<Item = [String; 8]> {
        self.pools.iter().map(
            |Finding {
                 pool,
                 smallest_limit,
                 outcome,
             }| {
                let saved = match self.events.saturating_sub(outcome.driver_calls) {
                    0 => "none".into(),
                    saved => format!("{:.1}%", 100.0 * saved as f64 / self.events as f64),
                };
                let at_least = if self.lower_bound { "at least " } else { "" };
                // A run with refusals did only part of the job.
                let if_whole = |figure: String| {
                    if outcome.refusals == 0 && self.peak_live > Bytes::ZERO {
                        figure
                    } else {
                        "-".into()
                    }
                };
                [
                    pool.name().into(),
                    // Exact, because a limit that was rounded down would not do.
                    format!("{at_least}{} MiB", smallest_limit.0 / Bytes::mib(1).0),
                    outcome.peak_held.to_string(),
                    if_whole(format!(
                        "{:.3}",
                        outcome.peak_held.0 as f64 / self.peak_live.0 as f64
                    )),
                    outcome.driver_calls.to_string(),
                    if_whole(saved),
                    outcome.refusals.to_string(),
                    outcome.relocated.to_string(),
                ]
            },
        )
    }
}
