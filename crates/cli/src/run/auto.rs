//! `--reserve auto`: takes the amount from the job's earlier runs.

use crate::error::{Error, Result};
use crate::history::{Entry, History, State};
use crate::{output, words};
use cuota_config::Settings;
use cuota_config::text::quoted;
use cuota_ledger::{Observer, RunRecord};
use cuota_policy::Bytes;
use cuota_policy::sizing::{self, Basis, EarlierRun, MARGIN_PERCENT};

/// Says what it chose. `most` is the largest reservation that the job could get.
pub fn amount(settings: &Settings, job: &RunRecord, most: Bytes) -> Result<Bytes> {
    let history = History::read(&Observer::open(settings)?);
    let runs_where = |is_same: &dyn Fn(&RunRecord) -> bool| -> Vec<_> {
        let entries = history.entries.iter().rev();
        let own = entries
            .filter(|it| it.run.user == crate::history::own_user() && is_same(&it.run.record));
        own.filter_map(earlier_run).collect()
    };
    let mut runs = runs_where(&|run| !job.name.is_empty() && run.name == job.name);
    let mut whose = format!("named {}", quoted(&job.name));
    if runs.is_empty() {
        runs = runs_where(&|run| {
            run.command_checksum == job.command_checksum && run.command == job.command
        });
        whose = "of this command".into();
    }
    let none = || {
        let whose = match job.name.as_str() {
            "" => "of this command".into(),
            name => format!("named {}, or of this command,", quoted(name)),
        };
        Error::new(format_args!(
            "--reserve auto has nothing to go by: no run {whose} has used a GPU and ended\n\
             run it once with a size, as in --reserve 20GiB; with --name, runs whose arguments differ count too"
        ))
    };
    let choice = sizing::reservation(&runs, most).ok_or_else(none)?;
    let counted = words::count(choice.runs as u64, "run");
    let basis = match choice.basis {
        Basis::Needed(needed) => format!(
            "the last {counted} {whose} needed up to {needed}; the margin is {MARGIN_PERCENT}%"
        ),
        Basis::TooLow(limit) => format!(
            "the last run {whose} was refused memory under {limit} and failed; this is half as much again"
        ),
    };
    let cut = if choice.is_cut {
        ", as far as the job's limits and devices allow"
    } else {
        ""
    };
    let doubt = if choice.is_doubtful {
        "; no run got to its end, so the job may need more"
    } else {
        ""
    };
    output::say(format_args!(
        "--reserve auto is {}: {basis}{cut}{doubt}",
        choice.amount
    ));
    Ok(choice.amount)
}

fn earlier_run(Entry { run, state }: &Entry) -> Option<EarlierRun> {
    let devices = || run.record.devices.iter();
    let needed = devices().map(|device| device.needed).max()?;
    let refused =
        devices().filter(|it| it.refusals > 0 && matches!(state, State::Failed | State::Killed));
    (state.has_ended() && needed > Bytes::ZERO).then(|| EarlierRun {
        needed,
        has_succeeded: *state == State::Done,
        failed_under: refused
            .map(|device| device.limit.unwrap_or(device.peak))
            .max(),
    })
}
