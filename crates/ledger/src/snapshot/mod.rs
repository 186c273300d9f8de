//! The whole ledger at one moment, for showing. Names and command lines are as users gave them:
//! pass them through [`crate::printable`], or the escaping of whatever they go into.

mod survey;

use crate::roster::{Reports, Roster};
use crate::state::records::{Account, Card, Report, Tally};
use crate::state::table::{self, Record};
use crate::sys::{self, process::Pids};
use crate::{DeviceInfo, GroupKey, GroupLimits, GroupPath, LedgerError, Uid, Usage, Wish};
use cuota_policy::{Bytes, DeviceId};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use survey::Survey;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Whether it covers all or only this one.
    pub is_shared: bool,
    /// Those asked about, then any others that members use.
    pub devices: Vec<DeviceInfo>,
    /// The root first, and each group followed by its subtree. Only those that stand or have members.
    pub groups: Vec<GroupReport>,
    /// Oldest first.
    pub members: Vec<MemberReport>,
    /// First come first.
    pub queue: Vec<Waiter>,
    /// What could not be read.
    pub problems: Vec<LedgerError>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupReport {
    pub key: GroupKey,
    /// Unique: the path, with `@user/` in front for a user's group in a shared state.
    pub name: String,
    /// An index into the snapshot's groups.
    pub parent: Option<usize>,
    pub depth: usize,
    /// What a file or the command has set on it, if it stands.
    pub standing: Option<GroupLimits>,
    pub total_max: Option<Bytes>,
    /// CUDA processes in its subtree.
    pub processes: usize,
    /// One for each of the snapshot's devices.
    pub devices: Vec<GroupUse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupUse {
    /// The device's size, or the smallest limit on or above the group if that is less.
    pub capacity: Bytes,
    pub current: Bytes,
    pub max: Option<Bytes>,
    /// As they hold after sharing, with what its subtree claims if it claims nothing itself.
    pub min: Bytes,
    pub low: Bytes,
    /// Reserved by it or inside it, and not yet used.
    pub promised: Bytes,
    pub history: History,
}

/// For a group and its subtree on one device, over members living and ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub peak: Bytes,
    /// Times that its members were refused, for any reason.
    pub refusals: u64,
    /// Times that this group was the one that refused.
    pub refused: u64,
    pub calls_served: u64,
    pub driver_calls: u64,
}

#[derive(Clone, Debug)]
pub struct MemberReport {
    /// The same for as long as it lives, and no other member's.
    pub id: u64,
    /// In this process's namespace, if it can be seen from there.
    pub pid: Option<u32>,
    pub user: Uid,
    pub group: GroupPath,
    pub command: String,
    pub started: SystemTime,
    /// It is a `cuota run`, not a CUDA process.
    pub is_job: bool,
    pub seats: Vec<SeatReport>,
}

#[derive(Clone, Copy, Debug)]
pub struct SeatReport {
    pub device: DeviceId,
    /// What it is charged. `usage` is as it last published, and may lag.
    pub held: Bytes,
    pub refusals: u64,
    pub usage: Usage,
}

#[derive(Clone, Debug)]
pub struct Waiter {
    /// Its `group` is the job's own, which is unique.
    pub job: MemberReport,
    pub since: SystemTime,
    pub wish: Wish,
    /// When it last looked for room. One that is stopped or frozen falls behind.
    pub last_seen: SystemTime,
}

/// By node of the layout, and by device with its size.
pub(crate) type Histories = BTreeMap<(usize, (DeviceId, Bytes)), History>;

pub(crate) fn take(roster: &mut Roster, asked: &[DeviceInfo]) -> Snapshot {
    roster.learn_devices(asked);
    let histories = histories(roster);
    let mut devices = asked.to_vec();
    // With no driver to ask, history is all that tells of idle devices.
    let remembered = histories
        .keys()
        .map(|(_, device)| device)
        .filter(|_| asked.is_empty());
    for (id, total) in roster.layout.devices.iter().chain(remembered) {
        if devices.iter().all(|known| known.id != *id) {
            devices.push(DeviceInfo {
                id: *id,
                total: *total,
                ordinal: None,
            });
        }
    }
    let (members, queue) = members(roster);
    let trees: Vec<_> = devices
        .iter()
        .map(|device| roster.tree(device, |_| false))
        .collect();
    let survey = Survey {
        roster,
        devices: &devices,
        trees: &trees,
        histories: &histories,
        members: &members,
    };
    let groups = survey.groups();
    Snapshot {
        is_shared: roster.rules.is_shared,
        devices,
        groups,
        members,
        queue,
        problems: roster.problems.clone(),
    }
}

pub(crate) fn histories(roster: &Roster) -> Histories {
    let mut histories = Histories::new();
    let mut sizes: BTreeMap<_, _> = roster.layout.devices.iter().copied().collect();
    for desk in &roster.desks {
        let file = desk
            .open()
            .ok()
            .and_then(|folder| folder.read(Tally::FILE).ok()?);
        for (_, tally) in file.iter().flat_map(table::read_all::<Tally>) {
            let id = tally.device;
            let device = (id, *sizes.entry(id).or_insert(tally.device_size));
            for (depth, owner) in (0..=tally.group.depth())
                .flat_map(|depth| [(depth, None), (depth, Some(desk.owner))])
            {
                if let Some(node) = roster.layout.index.get(&GroupKey {
                    owner,
                    path: tally.group.ancestor(depth),
                }) {
                    histories.entry((*node, device)).or_default().add(
                        &tally,
                        owner.is_some(),
                        depth,
                    );
                }
            }
        }
    }
    histories
}

impl History {
    fn add(&mut self, tally: &Tally, is_owned: bool, depth: usize) {
        self.refusals = self.refusals.saturating_add(tally.refusals);
        self.calls_served = self.calls_served.saturating_add(tally.calls_served);
        self.driver_calls = self.driver_calls.saturating_add(tally.driver_calls);
        if let Some(level) = tally
            .levels
            .iter()
            .find(|level| (level.is_owned, level.depth.into()) == (is_owned, depth))
        {
            self.peak = self.peak.max(level.peak);
            self.refused = self.refused.saturating_add(level.refused);
        }
    }
}

fn members(roster: &Roster) -> (Vec<MemberReport>, Vec<Waiter>) {
    let (mut pids, mut reports) = (Pids::new(), Reports::default());
    let mut found = BTreeMap::new();
    let mut last_seen = BTreeMap::from([(roster.own.card.token, SystemTime::now())]);
    let mut add = |user: Uid, card: &Card, account: &Account, report: Report| {
        let (member, _) = found
            .entry((card.started_ms, user, card.token))
            .or_insert_with(|| {
                let member = MemberReport {
                    id: card.token,
                    pid: pids.of(card.process),
                    user,
                    group: card.group.clone(),
                    command: card.command.clone(),
                    started: sys::time_of(card.started_ms),
                    is_job: card.is_job,
                    seats: Vec::new(),
                };
                (member, card.wish.clone())
            });
        let seat = |(device, _)| SeatReport {
            device,
            held: account.held,
            refusals: report.refusals,
            usage: report.usage,
        };
        last_seen.extend(report.usage.last_active.map(|time| (card.token, time)));
        member.seats.extend(card.device(account.seat).map(seat));
    };
    for other in roster.others() {
        add(
            other.desk.owner,
            other.card,
            other.account,
            reports.of(&other),
        );
    }
    for account in roster.own.accounts.iter().filter(|_| roster.is_member) {
        add(
            roster.rules.uid,
            &roster.own.card,
            account,
            Report::default(),
        );
    }
    let waiter = |(job, wish): &(MemberReport, Option<(Wish, u64)>)| {
        let (wish, since_us) = wish.clone()?;
        let since = SystemTime::UNIX_EPOCH + Duration::from_micros(since_us);
        let last_seen = last_seen.get(&job.id).copied().unwrap_or(since);
        Some(Waiter {
            job: job.clone(),
            since,
            wish,
            last_seen,
        })
    };
    let mut queue: Vec<_> = found.values().filter_map(waiter).collect();
    queue.sort_by_key(|waiter| (waiter.since, waiter.job.id));
    (
        found.into_values().map(|(member, _)| member).collect(),
        queue,
    )
}
