//! The tables of jobs, in `cuota jobs` and `cuota top`.

use super::{Row, State};
use crate::table::{Field, figure, text};
use crate::words::{self, or_dash};
use cuota_policy::Bytes;
use jiff::{Timestamp, tz::TimeZone};

#[rustfmt::skip]
pub const CURRENT: &[Field<Row>] = &[
    (figure("ID", 0), |it| it.id.clone()),
    (text("NAME", 1), |it| or_dash(it.name.as_ref())),
    (text("STATE", 0), state),
    (text("GPU", 4), gpus),
    (figure("HELD", 2), |it| or_dash(it.most(|device| device.held_bytes))),
    (figure("PEAK", 7), peak),
    (figure("LIMIT", 5), limit),
    (figure("TIME", 6), |it| words::duration(it.time())),
    (text("WAITS BECAUSE", 3), |it| or_dash(it.reason.as_ref())),
    (text("COMMAND", 0), |it| words::command(&it.command).into()),
];

#[rustfmt::skip]
pub const WITH_ENDED: &[Field<Row>] = &[
    (figure("ID", 0), |it| it.id.clone()),
    (text("NAME", 1), |it| or_dash(it.name.as_ref())),
    (text("STATE", 0), state),
    (text("GPU", 6), gpus),
    (figure("PEAK", 2), peak),
    (figure("LIMIT", 4), limit),
    (figure("REFUSALS", 7), |it| it.refusals.to_string()),
    (figure("GIB-HOURS", 9), |it| format!("{:.2}", it.gib_hours)),
    (text("STARTED", 8), |it| or_dash(it.started.map(local))),
    (figure("TIME", 3), |it| words::duration(it.time())),
    (text("WHY", 5), |it| or_dash(it.reason.as_ref())),
    (text("COMMAND", 0), |it| words::command(&it.command).into()),
];

#[rustfmt::skip]
pub const RUNNING: &[Field<Row>] = &[
    (figure("ID", 0), |it| it.id.clone()),
    (text("NAME", 0), |it| or_dash(it.name.as_ref())),
    (text("USER", 6), |it| it.user.clone()),
    (text("GPU", 2), gpus),
    (figure("HELD", 1), |it| or_dash(it.most(|device| device.held_bytes))),
    (figure("PEAK", 7), peak),
    (figure("LIMIT", 3), limit),
    (figure("REFUSALS", 5), |it| it.refusals.to_string()),
    (figure("TIME", 4), |it| words::duration(it.time())),
    (text("COMMAND", 0), |it| words::command(&it.command).into()),
];

pub fn local(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system())
        .strftime("%F %R")
        .to_string()
}

fn state(row: &Row) -> String {
    match (row.state, row.place) {
        (State::Waiting, Some(place)) => format!("waiting #{place}"),
        (state, _) => state.name(),
    }
}

fn gpus(row: &Row) -> String {
    let labels: Vec<_> = row.devices.iter().map(|it| it.at.label()).collect();
    or_dash((!labels.is_empty()).then(|| labels.join(",")))
}

fn peak(row: &Row) -> String {
    let peak = row.most(|device| Some(device.peak_bytes));
    or_dash(peak.filter(|peak| *peak > Bytes::ZERO))
}

fn limit(row: &Row) -> String {
    or_dash(row.most(|device| device.limit_bytes).or(row.needs_bytes))
}
