//! A report's parts as tables.

use super::{Device, Group, GroupUse, Outsider, Process, Report, Waiter};
use crate::table::{Table, figure, text};
use crate::words::{self, or_dash};
use cuota_ledger::PoolMode;
use cuota_policy::Bytes;
use std::time::Duration;

fn unless_zero(bytes: Bytes) -> String {
    or_dash((bytes > Bytes::ZERO).then_some(bytes))
}

fn span(seconds: f64) -> String {
    words::span(Duration::from_secs(seconds as u64))
}

/// Everything but the devices, each with its heading. Those with nothing to show are left out.
pub fn sections(report: &Report) -> Vec<(&'static str, Table)> {
    let is_in_use = |group: &Group, here: &GroupUse| {
        let has_limit = here.max_bytes.or(group.total_max_bytes).is_some();
        let has_memory = here.current_bytes + here.min_bytes + here.low_bytes > Bytes::ZERO;
        // A job's limit is the same on all devices, and matters only on those that it uses.
        has_memory && (group.parent.is_some() || has_limit) || has_limit && group.standing
    };
    let mut started = report.groups.clone();
    started.retain(|group| {
        !report
            .queue
            .iter()
            .any(|waiter| group.name.ends_with(&waiter.who.group))
    });
    let mut sections = vec![
        ("Groups", groups(&started, is_in_use, Naming::Tree)),
        ("Processes", processes(&report.processes)),
        ("Movable memory", movable(&report.processes)),
        ("Outside cuota", outside(&report.outside)),
        ("Queue", queue(&report.queue)),
    ];
    sections.retain(|(_, table)| !table.is_empty());
    sections
}

pub fn devices(devices: &[Device]) -> Table {
    let columns = [
        text("GPU", 0),
        figure("TOTAL", 0),
        figure("USED", 0),
        figure("OUTSIDE", 3),
        figure("RESERVED", 1),
        figure("AVAILABLE", 0),
        text("PRESSURE", 2),
        text("NAME", 4),
    ];
    let row = |device: &Device| {
        [
            device.at.label(),
            device.total_bytes.to_string(),
            device.used_bytes.to_string(),
            device.outside_bytes.map_or("?".into(), unless_zero),
            unless_zero(device.unused_reserved_bytes),
            device.available_bytes.to_string(),
            device.pressure.name().into(),
            or_dash(device.name.as_ref()),
        ]
    };
    Table::new(columns, devices.iter().map(row))
}

#[derive(Clone, Copy)]
pub enum Naming {
    Paths,
    /// Last names, indented.
    Tree,
}

/// A row for each device that `is_shown` picks. A group for which it picks none gets one for all.
pub fn groups(
    groups: &[Group],
    is_shown: impl Fn(&Group, &GroupUse) -> bool,
    naming: Naming,
) -> Table {
    let columns = [
        text("GROUP", 0),
        text("GPU", 0),
        figure("CURRENT", 0),
        figure("PEAK", 3),
        figure("MAX", 0),
        figure("MIN", 1),
        figure("LOW", 5),
        figure("CAPACITY", 7),
        figure("TOTAL MAX", 6),
        figure("REFUSALS", 2),
    ];
    let rows = |group: &Group| {
        let name = match (naming, group.name.rsplit('/').next()) {
            (Naming::Tree, Some(last)) if group.depth > 0 => {
                let owner = group
                    .name
                    .split('/')
                    .next()
                    .filter(|first| first.starts_with('@'));
                let is_below_owner =
                    |parent: &String| owner.is_some_and(|owner| !parent.starts_with(owner));
                let shown = if group.parent.as_ref().is_some_and(is_below_owner) {
                    &group.name
                } else {
                    last
                };
                "  ".repeat(group.depth - 1) + shown
            }
            _ => group.name.clone(),
        };
        let row = |gpu: String, here: Option<&GroupUse>| {
            let cell = |show: fn(&GroupUse) -> String| or_dash(here.map(show));
            [
                name.clone(),
                gpu,
                cell(|here| here.current_bytes.to_string()),
                cell(|here| here.peak_bytes.to_string()),
                cell(|here| or_dash(here.max_bytes)),
                cell(|here| unless_zero(here.min_bytes)),
                cell(|here| unless_zero(here.low_bytes)),
                cell(|here| here.capacity_bytes.to_string()),
                or_dash(group.total_max_bytes),
                cell(|here| here.refusals.to_string()),
            ]
        };
        let shown = group.devices.iter().filter(|here| is_shown(group, here));
        let mut rows: Vec<_> = shown.map(|here| row(here.at.label(), Some(here))).collect();
        if rows.is_empty() && group.parent.is_some() {
            rows.push(row("-".into(), group.devices.first()));
        }
        rows
    };
    Table::new(columns, groups.iter().flat_map(rows))
}

pub fn processes(processes: &[Process]) -> Table {
    let columns = [
        figure("PID", 0),
        text("USER", 3),
        text("GPU", 1),
        figure("HELD", 0),
        figure("LIVE", 4),
        figure("CACHED", 5),
        figure("PEAK", 6),
        figure("IDLE", 2),
        text("STATE", 7),
        text("PRESSURE", 9),
        text("GROUP", 8),
        text("COMMAND", 0),
    ];
    let row = |process: &Process| {
        [
            or_dash(process.who.pid),
            process.who.user.clone(),
            process.at.label(),
            process.held_bytes.to_string(),
            process.live_bytes.to_string(),
            process.cached_bytes.to_string(),
            process.peak_bytes.to_string(),
            or_dash(process.idle_seconds.map(span)),
            state(process).into(),
            process.pressure.name().into(),
            process.who.group.clone(),
            words::command(&process.who.command).into(),
        ]
    };
    Table::new(columns, processes.iter().map(row))
}

fn state(process: &Process) -> &'static str {
    match process {
        Process {
            suspended: true, ..
        } => "suspended",
        _ if process.evicted_bytes > Bytes::ZERO => "evicted",
        _ => "running",
    }
}

fn movable(processes: &[Process]) -> Table {
    let columns = [
        figure("PID", 0),
        text("GPU", 3),
        figure("ON HOST", 0),
        figure("MOVED", 2),
        figure("RETURNED", 1),
        figure("PAUSES", 4),
        figure("LONGEST", 5),
        text("CANNOT MOVE BECAUSE", 0),
    ];
    let row = |process: &Process| {
        let moves = &process.relocation;
        [
            or_dash(process.who.pid),
            process.at.label(),
            process.evicted_bytes.to_string(),
            moves.moved_bytes.to_string(),
            moves.returned_bytes.to_string(),
            moves.pauses.to_string(),
            format!("{:.1} ms", moves.longest_pause_seconds * 1e3),
            or_dash(moves.obstacle_reason.as_ref()),
        ]
    };
    Table::new(
        columns,
        processes
            .iter()
            .filter(|process| process.pool == PoolMode::Movable)
            .map(row),
    )
}

fn outside(outsiders: &[Outsider]) -> Table {
    let columns = [
        figure("PID", 0),
        text("USER", 2),
        text("GPU", 1),
        figure("HELD", 0),
        text("COMMAND", 0),
    ];
    let row = |other: &Outsider| {
        [
            other.pid.to_string(),
            or_dash(other.user.as_ref()),
            other.at.label(),
            or_dash(other.used_bytes),
            or_dash(other.command.as_deref().map(words::command)),
        ]
    };
    Table::new(columns, outsiders.iter().map(row))
}

fn queue(waiters: &[Waiter]) -> Table {
    let columns = [
        figure("#", 0),
        figure("PID", 0),
        text("USER", 2),
        text("NEEDS", 0),
        figure("WAITED", 1),
        text("COMMAND", 0),
    ];
    let row = |waiter: &Waiter| {
        [
            waiter.place.to_string(),
            or_dash(waiter.who.pid),
            waiter.who.user.clone(),
            words::wish(
                waiter.gpus as usize,
                waiter.candidates.iter().map(|need| need.bytes),
            ),
            span(waiter.waited_seconds),
            words::command(&waiter.who.command).into(),
        ]
    };
    Table::new(columns, waiters.iter().map(row))
}
