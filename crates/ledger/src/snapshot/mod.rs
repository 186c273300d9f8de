//! The whole ledger at one moment, for display. Names and command lines are as users gave them:
//! pass them through [`cuota_config::printable`], or the escaping of whatever they go into.

mod backlog;
mod groups;

pub(crate) use backlog::take_with_backlog;

use crate::error::LedgerError;
use crate::format::{HistoryRecord, Record, ReservationRequest, Usage, UsageRecord};
use crate::os::{self, process::Pids};
use crate::replica::{Replica, UsageReader};
use crate::storage::table;
use cuota_config::{DeviceInfo, GroupKey, GroupLimits, GroupPath, Uid};
use cuota_policy::{Bytes, DeviceId, observed::WouldRefuse, providers::Need};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Whether the state is shared by all users, or is only this one's.
    pub is_shared: bool,
    /// The devices asked about, then any others that members use.
    pub devices: Vec<DeviceInfo>,
    /// The root first, and each group followed by its subtree. Only standing groups and those with members.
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
    /// What a file or the command has set on it, if it is a standing group.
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
    /// The `min` and `low` in force, after sharing with siblings. A group that sets none has its subtree's.
    pub min: Bytes,
    pub low: Bytes,
    /// Whether `min` is the group's own reservation, and not only the sum of those below it.
    pub is_reservation: bool,
    /// Reserved by it or inside it, and not yet used.
    pub promised: Bytes,
    pub history: History,
}

/// For a group and its subtree on one device, over members running and exited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub peak: Bytes,
    /// Times that its members were refused, for any reason.
    pub refusals: u64,
    /// Times that this group was the one that refused.
    pub refused: u64,
    pub calls_served: u64,
    pub driver_calls: u64,
    /// The sum over processes that ran side by side.
    pub need: Need,
    /// Memory held, summed over time.
    pub mib_ms: u64,
    pub would_refuse: WouldRefuse,
    /// The most that one member had in swap.
    pub swap_peak: Bytes,
}

#[derive(Clone, Debug)]
pub struct MemberReport {
    /// The same for as long as the member lives, and no other member's.
    pub id: u64,
    /// In this process's namespace, if it can be seen from there.
    pub pid: Option<u32>,
    pub user: Uid,
    pub group: GroupPath,
    pub command: String,
    pub container: Option<String>,
    pub started: SystemTime,
    /// The member is a `cuota run`, not a CUDA process.
    pub is_job: bool,
    pub accounts: Vec<AccountReport>,
}

#[derive(Clone, Copy, Debug)]
pub struct AccountReport {
    pub device: DeviceId,
    /// What the member is charged. `usage` is as it last published, and may lag.
    pub held: Bytes,
    pub refusals: u64,
    pub usage: Usage,
}

#[derive(Clone, Debug)]
pub struct Waiter {
    /// Its `group` is the job's own, which is unique.
    pub job: MemberReport,
    pub since: SystemTime,
    pub request: ReservationRequest,
    /// When the job last looked for room. This stands still while it is stopped or frozen.
    pub last_seen: SystemTime,
    /// Its user and lane. This and the priority are known only in a snapshot with the backlog.
    pub lane: Option<(Uid, u64)>,
    pub priority: i32,
    /// It is not a member, and does not look for room until those before it in its lane have left.
    pub is_asleep: bool,
}

/// By node of the layout and device, each with the device's size.
pub(crate) type Histories = BTreeMap<(usize, DeviceId), (Bytes, History)>;

pub(crate) fn take(replica: &mut Replica, asked: &[DeviceInfo]) -> Snapshot {
    replica.list_devices(asked);
    let (histories, mut devices, ordinal) = (histories(replica), asked.to_vec(), None);
    // With no driver to ask, only history tells of idle devices.
    let remembered = histories.iter().filter(|_| asked.is_empty());
    let remembered = remembered.map(|((_, id), (total, _))| (*id, *total));
    for (id, total) in replica.layout.devices.iter().copied().chain(remembered) {
        if devices.iter().all(|known| known.id != id) {
            devices.push(DeviceInfo { id, total, ordinal });
        }
    }
    let (members, queue) = members(replica);
    let trees = devices.iter().map(|it| (*it, replica.tree(it))).collect();
    let builder = groups::Builder {
        replica,
        trees,
        histories,
        members: &members,
    };
    Snapshot {
        is_shared: replica.standing.is_shared,
        devices,
        groups: builder.groups(),
        members,
        queue,
        problems: replica.problems.clone(),
    }
}

pub(crate) fn histories(replica: &Replica) -> Histories {
    let mut histories = Histories::new();
    for dir in &replica.user_dirs {
        let file = dir.read(HistoryRecord::FILE);
        for (_, record) in file.iter().flat_map(table::read_all::<HistoryRecord>) {
            for depth in 0..=record.group.depth() {
                for owner in [None, Some(dir.owner)] {
                    let path = record.group.ancestor(depth);
                    if let Some(node) = replica.layout.index.get(&GroupKey { owner, path }) {
                        let entry = histories.entry((*node, record.device));
                        let (_, history) =
                            entry.or_insert((record.device_size, History::default()));
                        history.add(&record, (owner.is_some(), depth as u8));
                    }
                }
            }
        }
    }
    histories
}

/// The history of a user's groups that may have no member left, by group and device.
pub(crate) fn totals_of(
    replica: &Replica,
    groups: &HashSet<(Uid, GroupPath)>,
) -> BTreeMap<(Uid, GroupPath), BTreeMap<DeviceId, History>> {
    let mut totals = BTreeMap::<_, BTreeMap<_, History>>::new();
    for dir in &replica.user_dirs {
        let file = dir.read(HistoryRecord::FILE);
        for (_, record) in file.iter().flat_map(table::read_all::<HistoryRecord>) {
            for depth in 1..=record.group.depth() {
                let key = (dir.owner, record.group.ancestor(depth));
                if groups.contains(&key) {
                    let history = totals.entry(key).or_default().entry(record.device);
                    history.or_default().add(&record, (true, depth as u8));
                }
            }
        }
    }
    totals
}

impl GroupReport {
    /// The time until its reservation ends, if it has an expiry.
    pub fn expires_in(&self) -> Option<Duration> {
        let end_ms = self.standing.as_ref()?.min_expires_at_ms?;
        Some(Duration::from_millis(end_ms.saturating_sub(os::now_ms())))
    }
}

impl History {
    /// The limit that the same work would run in: less than the peak where frameworks have kept a cache.
    pub fn sufficient_limit(&self) -> Bytes {
        match self.need.tensors {
            Bytes::ZERO => self.peak,
            _ => self.peak.min(self.need.limit()),
        }
    }

    /// `level` is the group's `is_owned` and `depth`.
    fn add(&mut self, record: &HistoryRecord, level: (bool, u8)) {
        self.swap_peak = self.swap_peak.max(record.swap_peak);
        self.refusals = self.refusals.saturating_add(record.refusals);
        self.mib_ms = self.mib_ms.saturating_add(record.mib_ms);
        self.would_refuse.add(record.would_refuse);
        self.calls_served = self.calls_served.saturating_add(record.calls_served);
        self.driver_calls = self.driver_calls.saturating_add(record.driver_calls);
        if let Some(level) = record
            .levels
            .iter()
            .find(|it| (it.is_owned, it.depth) == level)
        {
            self.peak = self.peak.max(level.peak);
            self.need.tensors += record.need.tensors;
            self.need.rest += match record.need == Need::default() {
                true => level.peak,
                false => record.need.rest,
            };
            self.refused = self.refused.saturating_add(level.refused);
        }
    }
}

fn members(replica: &Replica) -> (Vec<MemberReport>, Vec<Waiter>) {
    let (pids, mut reader, own) = (Pids::default(), UsageReader::default(), &replica.own);
    let others = replica
        .others()
        .map(|it| (it.dir.owner, it.member, it.account, reader.of(&it)));
    let own_accounts = own.accounts.iter().filter(|_| replica.is_member);
    let own_accounts =
        own_accounts.map(|it| (replica.uid, &own.member, it, UsageRecord::default()));
    let mut found = BTreeMap::new();
    let mut last_seen = BTreeMap::from([(own.member.id, os::wall_clock())]);
    for (user, member, account, published) in others.chain(own_accounts) {
        let new = || MemberReport {
            id: member.id,
            pid: pids.of(member.process),
            user,
            group: member.group.clone(),
            command: member.command.clone(),
            container: Some(member.container.clone()).filter(|name| !name.is_empty()),
            started: os::time_of(member.started_ms),
            is_job: member.is_job,
            accounts: Vec::new(),
        };
        let entry = found.entry((member.started_ms, user, member.id));
        let (report, _) = entry.or_insert_with(|| (new(), member.queued.clone()));
        last_seen.extend(published.usage.last_active.map(|time| (member.id, time)));
        let device = member.devices.get(usize::from(account.device_index));
        report
            .accounts
            .extend(device.map(|(device, _)| AccountReport {
                device: *device,
                held: account.held,
                refusals: published.refusals,
                usage: published.usage,
            }));
    }
    let (mut members, mut queue) = (Vec::new(), Vec::new());
    for (member, queued) in found.into_values() {
        if let Some((request, since_us)) = queued {
            let since = SystemTime::UNIX_EPOCH + Duration::from_micros(since_us);
            let (job, last_seen) = (member.clone(), *last_seen.get(&member.id).unwrap_or(&since));
            queue.push(Waiter {
                job,
                since,
                request,
                last_seen,
                lane: None,
                priority: 0,
                is_asleep: false,
            });
        }
        members.push(member);
    }
    queue.sort_by_key(|waiter| (waiter.since, waiter.job.id));
    (members, queue)
}
