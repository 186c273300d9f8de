//! What a replay found. The field names are those of `--json`.

use super::run::{Outcome, Pool, Replayer};
use crate::error::Result;
use crate::output;
use crate::table::{Table, figure, text};
use cuota_policy::Bytes;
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
pub const CAVEAT: &str = "These figures come from a model. Add to a limit what the log does not show: \
    the job's contexts and modules, usually some hundreds of MiB.";

#[derive(Serialize)]
pub struct Finding {
    pub pool: Pool,
    pub smallest_limit: Bytes,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize)]
pub struct Summary {
    version: u32,
    events: u64,
    allocations: u64,
    peak_live: Bytes,
    recorded_failures: usize,
    pub max: Option<Bytes>,
    pub pools: Vec<Finding>,
    warnings: Vec<String>,
}

impl Summary {
    pub fn of(replayer: &Replayer, max: Option<Bytes>) -> io::Result<Self> {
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
            version: 1,
            events: facts.events,
            allocations: facts.allocations,
            peak_live: facts.peak_live,
            recorded_failures: facts.failures.len(),
            max,
            pools: [Pool::Off, Pool::Native, Pool::Movable]
                .into_iter()
                .map(finding)
                .collect::<io::Result<_>>()?,
            warnings: facts.warnings.clone(),
        })
    }

    pub fn headline(&self) -> String {
        let Self {
            events,
            allocations,
            peak_live,
            ..
        } = self;
        let mut line =
            format!("Events: {events}. Allocations: {allocations}. Peak live: {peak_live}.");
        if self.recorded_failures > 0 {
            line += &format!(
                " Failed in the recorded run, and not replayed: {}.",
                self.recorded_failures
            );
        }
        line + &self
            .max
            .map(|max| format!(" Limit: {max}."))
            .unwrap_or_default()
    }

    pub fn rows(&self) -> impl Iterator<Item = [String; 8]> {
        self.pools.iter().map(
            |Finding {
                 pool,
                 smallest_limit,
                 outcome,
             }| {
                let saved = 1.0 - outcome.driver_calls as f64 / self.events as f64;
                // A run with refusals did only part of the job.
                let if_whole = |figure: String| {
                    if outcome.refusals == 0 {
                        figure
                    } else {
                        "-".into()
                    }
                };
                [
                    pool.name().into(),
                    // Exact, because a limit that was rounded down would not do.
                    format!("{} MiB", smallest_limit.0 / Bytes::mib(1).0),
                    outcome.peak_held.to_string(),
                    if_whole(format!(
                        "{:.3}",
                        outcome.peak_held.0 as f64 / self.peak_live.0 as f64
                    )),
                    outcome.driver_calls.to_string(),
                    if_whole(format!("{:.1}%", 100.0 * saved)),
                    outcome.refusals.to_string(),
                    outcome.relocated.to_string(),
                ]
            },
        )
    }

    pub fn print(&self) -> Result {
        // A narrow terminal drops the highest first.
        const SPARE: [u8; 8] = [0, 0, 0, 3, 2, 1, 0, 4];
        let columns = std::array::from_fn(|index| match index {
            0 => text(TITLES[index], SPARE[index]),
            _ => figure(TITLES[index], SPARE[index]),
        });
        output::line(format_args!("{}\n", self.headline()))?;
        Table::new(columns, self.rows()).print()?;
        output::line(format_args!("\n{CAVEAT}"))
    }
}
