//! The tables of `cuota status` and `cuota top`.
//!
//! A column is one line here: its title, its turn to be dropped on a narrow terminal, and its cell.
//! A figure that the [`Report`] does not have yet also needs a field there, which `gather.rs` fills in.

use super::{Device, Group, GroupUse, Outsider, Process, Report, Turn, Waiter};
use crate::table::{Field, Table, figure, text};
use crate::words::{self, or_dash};
use cuota_config::PoolMode;
use cuota_policy::Bytes;
use std::time::Duration;

#[rustfmt::skip]
pub const DEVICES: &[Field<Device>] = &[
    (text("GPU", 0), |it| it.at.label()),
    (figure("TOTAL", 0), |it| it.total_bytes.to_string()),
    (figure("USED", 0), |it| it.used_bytes.to_string()),
    (figure("OUTSIDE", 3), |it| it.outside_bytes.map_or("?".into(), unless_zero)),
    (figure("RESERVED", 1), |it| unless_zero(it.unused_reserved_bytes)),
    (figure("AVAILABLE", 0), |it| it.available_bytes.to_string()),
    (text("PRESSURE", 2), |it| it.pressure.name().into()),
    (text("NAME", 4), |it| or_dash(it.name.as_ref())),
];

#[rustfmt::skip]
const GROUPS: &[Field<GroupRow>] = &[
    (text("GROUP", 0), |it| it.name.clone()),
    (text("GPU", 0), |it| it.gpu.clone()),
    (figure("CURRENT", 0), |it| it.cell(|here| here.current_bytes.to_string())),
    (figure("PEAK", 3), |it| it.cell(|here| here.peak_bytes.to_string())),
    (figure("MAX", 0), |it| it.cell(|here| or_dash(here.max_bytes))),
    (figure("MIN", 1), |it| it.cell(|here| unless_zero(here.min_bytes))),
    (figure("LOW", 5), |it| it.cell(|here| unless_zero(here.low_bytes))),
    (figure("CAPACITY", 7), |it| it.cell(|here| here.capacity_bytes.to_string())),
    (figure("TOTAL MAX", 6), |it| or_dash(it.total_max)),
    (figure("REFUSALS", 2), |it| it.cell(|here| here.refusals.to_string())),
];

#[rustfmt::skip]
const PROCESSES: &[Field<Process>] = &[
    (figure("PID", 0), |it| or_dash(it.who.pid)),
    (text("USER", 3), |it| it.who.user.clone()),
    (text("GPU", 1), |it| it.at.label()),
    (figure("HELD", 0), |it| it.held_bytes.to_string()),
    (figure("LIVE", 4), |it| it.live_bytes.to_string()),
    (figure("CACHED", 5), |it| it.cached_bytes.to_string()),
    (figure("PEAK", 6), |it| it.peak_bytes.to_string()),
    (figure("IDLE", 2), |it| or_dash(it.idle_seconds.map(duration))),
    (text("STATE", 7), |it| state(it).into()),
    (text("PRESSURE", 9), |it| it.pressure.name().into()),
    (text("GROUP", 8), |it| it.who.group.clone()),
    (text("COMMAND", 0), |it| words::command(&it.who.command).into()),
];

#[rustfmt::skip]
const CONTAINERS: &[Field<Process>] = &[
    (text("CONTAINER", 0), |it| or_dash(it.who.container.as_ref())),
    (figure("PID", 2), |it| or_dash(it.who.pid)),
    (text("GPU", 1), |it| it.at.label()),
    (figure("HELD", 0), |it| it.held_bytes.to_string()),
    (text("GROUP", 3), |it| it.who.group.clone()),
];

#[rustfmt::skip]
const FRAMEWORKS: &[Field<Process>] = &[
    (figure("PID", 0), |it| or_dash(it.who.pid)),
    (text("GPU", 2), |it| it.at.label()),
    (figure("TENSORS", 0), |it| or_dash(it.tensor_bytes)),
    (figure("CACHE", 0), |it| or_dash(it.framework_cached_bytes)),
    (text("LEFT ALONE", 1), |it| or_dash(it.framework_problem.as_ref())),
];

#[rustfmt::skip]
const MOVABLE: &[Field<Process>] = &[
    (figure("PID", 0), |it| or_dash(it.who.pid)),
    (text("GPU", 3), |it| it.at.label()),
    (figure("ON HOST", 0), |it| it.evicted_bytes.to_string()),
    (figure("MOVED", 2), |it| it.relocation.moved_bytes.to_string()),
    (figure("RETURNED", 1), |it| it.relocation.returned_bytes.to_string()),
    (figure("PAUSES", 4), |it| it.relocation.pauses.to_string()),
    (figure("LONGEST", 5), |it| format!("{:.1} ms", it.relocation.longest_pause_seconds * 1e3)),
    (text("CANNOT MOVE BECAUSE", 0), |it| or_dash(it.relocation.obstacle_reason.as_ref().filter(|_| !it.checkpointed))),
];

#[rustfmt::skip]
const TURNS: &[Field<Process>] = &[
    (figure("PID", 0), |it| or_dash(it.who.pid)),
    (text("GPU", 2), |it| it.at.label()),
    (text("TURN", 0), |it| or_dash(it.turn.as_ref().map(turn))),
    (figure("ON HOST", 1), |it| unless_zero(it.evicted_bytes)),
    (text("COMMAND", 0), |it| words::command(&it.who.command).into()),
];

#[rustfmt::skip]
const OUTSIDE: &[Field<Outsider>] = &[
    (figure("PID", 0), |it| it.pid.to_string()),
    (text("USER", 2), |it| or_dash(it.user.as_ref())),
    (text("GPU", 1), |it| it.at.label()),
    (figure("HELD", 0), |it| or_dash(it.used_bytes)),
    (text("COMMAND", 0), |it| or_dash(it.command.as_deref().map(words::command))),
];

#[rustfmt::skip]
const QUEUE: &[Field<Waiter>] = &[
    (figure("#", 0), |it| it.place.to_string()),
    (figure("PID", 0), |it| or_dash(it.who.pid)),
    (text("USER", 2), |it| it.who.user.clone()),
    (text("NEEDS", 0), |it| words::needs(it.gpus as usize, it.candidates.iter().map(|need| need.bytes))),
    (figure("WAITED", 1), |it| duration(it.waited_seconds)),
    (text("COMMAND", 0), |it| words::command(&it.who.command).into()),
];

fn unless_zero(bytes: Bytes) -> String {
    or_dash((bytes > Bytes::ZERO).then_some(bytes))
}

fn duration(seconds: f64) -> String {
    words::duration(Duration::from_secs(seconds as u64))
}

fn state(process: &Process) -> &'static str {
    match process.evicted_bytes {
        _ if process
            .turn
            .as_ref()
            .is_some_and(|turn| turn.state == "waiting") =>
        {
            "waiting"
        }
        _ if process.suspended => "suspended",
        Bytes::ZERO => "running",
        evicted if evicted == process.swapped_bytes => "swapping",
        _ => "evicted",
    }
}

fn turn(turn: &Turn) -> String {
    match turn.state {
        "waiting" => format!(
            "has waited {} for {}",
            duration(turn.waited_seconds),
            turn.needs_bytes
        ),
        "has-gpu" if turn.slice_left_seconds > 0.0 => format!(
            "has the GPU for {} more",
            duration(turn.slice_left_seconds.ceil())
        ),
        "has-gpu" => "has the GPU".into(),
        state => state.replace('-', " "),
    }
}

/// Every table but that of the devices, each with its heading. Empty ones are left out.
pub fn sections(report: &Report) -> Vec<(&'static str, Table)> {
    let is_in_use = |group: &Group, here: &GroupUse| {
        let has_limit = here.max_bytes.or(group.total_max_bytes).is_some();
        let has_memory = here.current_bytes + here.min_bytes + here.low_bytes > Bytes::ZERO;
        // A job's limit is the same on all devices, and matters only on those that it uses.
        has_memory && (group.parent.is_some() || has_limit) || has_limit && group.standing
    };
    let waiting: Vec<_> = report.queue.iter().map(|job| &job.who.group).collect();
    let mut started = report.groups.clone();
    started.retain(|group| !waiting.iter().any(|path| group.name.ends_with(*path)));
    let is_movable = |process: &&Process| process.pool == PoolMode::Movable || process.checkpointed;
    let movable = report.processes.iter().filter(is_movable);
    let has_framework = |it: &&Process| it.tensor_bytes.is_some() || it.framework_problem.is_some();
    let frameworks = report.processes.iter().filter(has_framework);
    let contained = report
        .processes
        .iter()
        .filter(|it| it.who.container.is_some());
    let mut sections = vec![
        ("Groups", groups(&started, is_in_use, indented_name)),
        ("Processes", Table::of(PROCESSES, &report.processes)),
        ("Containers", Table::of(CONTAINERS, contained)),
        ("Frameworks", Table::of(FRAMEWORKS, frameworks)),
        ("Movable memory", Table::of(MOVABLE, movable)),
        (
            "Turns",
            Table::of(
                TURNS,
                report.processes.iter().filter(|it| it.turn.is_some()),
            ),
        ),
        ("Outside cuota", Table::of(OUTSIDE, &report.outside)),
        ("Queue", Table::of(QUEUE, &report.queue)),
    ];
    sections.retain(|(_, table)| !table.is_empty());
    sections
}

struct GroupRow {
    name: String,
    gpu: String,
    total_max: Option<Bytes>,
    here: Option<GroupUse>,
}

impl GroupRow {
    fn cell(&self, show: fn(&GroupUse) -> String) -> String {
        or_dash(self.here.as_ref().map(show))
    }
}

/// A group gets a row for each device that `is_shown` picks, or one row if it picks none.
pub fn groups(
    groups: &[Group],
    is_shown: fn(&Group, &GroupUse) -> bool,
    name: fn(&Group) -> String,
) -> Table {
    let rows = |group: &Group| {
        let row = |gpu: String, here: Option<&GroupUse>| GroupRow {
            name: name(group),
            gpu,
            total_max: group.total_max_bytes,
            here: here.cloned(),
        };
        let shown = group.devices.iter().filter(|here| is_shown(group, here));
        let mut rows: Vec<_> = shown.map(|here| row(here.at.label(), Some(here))).collect();
        if rows.is_empty() && group.parent.is_some() {
            rows.push(row("-".into(), group.devices.first()));
        }
        rows
    };
    Table::of(GROUPS, &Vec::from_iter(groups.iter().flat_map(rows)))
}

/// The last part of the group's name. A user's group below one of the machine's keeps its `@user/`.
fn indented_name(group: &Group) -> String {
    let mut parts = group.name.split('/');
    let first = parts.next().unwrap_or_default();
    let shown = match &group.parent {
        Some(parent) if !first.starts_with('@') || parent.starts_with(first) => parts.next_back(),
        _ => None,
    };
    "  ".repeat(group.depth.saturating_sub(1)) + shown.unwrap_or(&group.name)
}
