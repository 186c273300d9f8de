//! The other members: their accounts, their published usage, and how messages name them.

use super::Replica;
use super::layout::Entry;
use crate::format::{Account, MemberRecord, Record, Usage, UsageRecord};
use crate::os::{self, File, process::Pids};
use crate::storage::{UserDir, table};
use cuota_config::text::{printable, shortened};
use cuota_config::{DeviceInfo, GroupKey, GroupPath, Uid, current_user, user_name};
use cuota_policy::{Bytes, DeviceId};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// Another member's account, and who that member is.
#[derive(Clone, Copy)]
pub struct OtherAccount<'a> {
    pub dir: &'a UserDir,
    pub slot: u32,
    /// The member's group in the layout.
    pub node: usize,
    pub account: &'a Account,
    pub member: &'a MemberRecord,
    pub device: Option<DeviceId>,
}

impl OtherAccount<'_> {
    pub fn is_in(&self, group: &GroupKey) -> bool {
        group.covers(self.dir.owner, &self.member.group)
    }
}

/// A process that holds, or has reserved, memory on the same device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// `None` if it is in a PID namespace that this process cannot see into.
    pub pid: Option<u32>,
    pub user: Uid,
    pub group: GroupPath,
    pub command: String,
    pub held: Bytes,
    /// The part of `held` that is cache, cuota's or a framework's.
    pub cached: Bytes,
    /// What it reserved, if it is a `cuota run`.
    pub reserved: Bytes,
}

/// Printable: `python train.py (pid 41, group lab) holds 2 GiB`.
impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.command.split(' ').next().unwrap_or_default();
        let without_folder = &self.command[program.rfind('/').map_or(0, |slash| slash + 1)..];
        let command = shortened(without_folder.trim(), 48);
        let mut details = self
            .pid
            .map_or("in another container".into(), |pid| format!("pid {pid}"));
        if self.user != current_user() {
            details += &format!(", user {}", user_name(self.user));
        }
        if !self.group.is_root() {
            details += &format!(", group {}", self.group);
        }
        let amount = self.held.max(self.reserved);
        let verb = if amount > self.held {
            "reserves"
        } else {
            "holds"
        };
        let mut text = format!("{command} ({details}) {verb} {amount}");
        if self.cached > Bytes::ZERO {
            text += &format!(" ({} in use)", self.held - self.cached);
        }
        f.write_str(&printable(&text))
    }
}

/// The first five, and how many more there are. Empty if there is none.
pub fn describe_neighbours(neighbours: &[Neighbour]) -> String {
    let (named, rest) = neighbours.split_at(neighbours.len().min(5));
    let mut parts: Vec<_> = named.iter().map(ToString::to_string).collect();
    if !rest.is_empty() {
        let held: Bytes = rest.iter().map(|other| other.held).sum();
        parts.push(format!("and {} more, holding {held} in all", rest.len()));
    }
    parts.join(", ")
}

/// A member as a process list shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// In this process's namespace.
    pub pid: Option<u32>,
    pub nvml_pid: Option<u32>,
    pub held: Bytes,
    pub live: Bytes,
    pub cached: Bytes,
    pub is_self: bool,
}

impl Peer {
    pub(crate) fn new(pid: Option<u32>, held: Bytes, usage: &Usage, is_self: bool) -> Self {
        Self {
            pid,
            nvml_pid: usage.nvml_pid,
            held,
            live: usage.live,
            cached: usage.cached.min(held),
            is_self,
        }
    }
}

/// Reads what members have published, opening each user's file once.
#[derive(Default)]
pub struct UsageReader(BTreeMap<PathBuf, Option<File>>);

impl UsageReader {
    pub fn of(&mut self, other: &OtherAccount) -> UsageRecord {
        let open = || other.dir.read(UsageRecord::FILE);
        let file = self.0.entry(other.dir.path.clone()).or_insert_with(open);
        let record = file
            .as_ref()
            .and_then(|file| table::try_read::<UsageRecord>(file, other.slot));
        let mut record = record
            .filter(|it| it.member == other.member.id)
            .unwrap_or_default();
        record.usage.follow_clock(os::boot_time_ms());
        record
    }
}

impl Replica {
    fn account_of(&self, entry: &Entry) -> Option<&Account> {
        let accounts = &self.tables.get(entry.table)?.accounts;
        accounts.get(entry.slot as usize)?.as_ref()
    }

    /// Other members' accounts that count on the device, with those whose device is not known.
    pub(super) fn accounts_on(&self, device: DeviceId) -> impl Iterator<Item = (&Entry, &Account)> {
        let counts = move |entry: &&Entry| entry.device == Some(device) || entry.is_unknown;
        let entries = self.layout.entries.iter().filter(counts);
        entries.filter_map(|entry| Some((entry, self.account_of(entry)?)))
    }

    /// As `accounts_on`, without those of jobs, which hold no memory.
    pub fn process_accounts_on(&self, device: DeviceId) -> impl Iterator<Item = &Account> {
        let processes = self.accounts_on(device).filter(|(entry, _)| !entry.is_job);
        processes.map(|(_, account)| account)
    }

    /// Every account but this process's own.
    pub fn others(&self) -> impl Iterator<Item = OtherAccount<'_>> {
        self.layout.entries.iter().filter_map(|entry| {
            let (table, account) = (self.tables.get(entry.table)?, self.account_of(entry)?);
            Some(OtherAccount {
                dir: &table.dir,
                slot: entry.slot,
                node: entry.node,
                account,
                member: table.member_of(account)?,
                device: entry.device,
            })
        })
    }

    /// The other CUDA processes on the device, each with what it last published.
    pub fn processes_on(
        &self,
        device: DeviceId,
    ) -> impl Iterator<Item = (OtherAccount<'_>, Usage)> {
        let mut reader = UsageReader::default();
        let here = self
            .others()
            .filter(move |it| it.device == Some(device) && !it.member.is_job);
        here.map(move |other| (other, reader.of(&other).usage))
    }

    /// Largest first.
    pub fn neighbours(&self, device: &DeviceInfo) -> Vec<Neighbour> {
        let (pids, mut neighbours) = (Pids::default(), Vec::new());
        let mut reader = UsageReader::default();
        for other in self
            .others()
            .filter(|other| other.device == Some(device.id))
        {
            let (member, user, held) = (other.member, other.dir.owner, other.account.held);
            let declared = member.declared.iter().filter(|_| member.is_job);
            let on_own_group = declared.filter(|it| usize::from(it.depth) == member.group.depth());
            let reserved = on_own_group
                .filter_map(|it| it.reserved.for_device(device))
                .sum();
            // A process's own job is not in its way.
            let is_own_job =
                member.is_job && user == self.uid && member.group.contains(&self.own.member.group);
            if !is_own_job && held + reserved > Bytes::ZERO {
                neighbours.push(Neighbour {
                    pid: pids.of(member.process),
                    user,
                    group: member.group.clone(),
                    command: member.command.clone(),
                    held,
                    cached: reader.of(&other).usage.all_cached(),
                    reserved,
                });
            }
        }
        neighbours.sort_by_key(|neighbour| Reverse(neighbour.held.max(neighbour.reserved)));
        neighbours
    }

    /// The other processes on the device that share this one's smallest group limit.
    pub fn peers(&mut self, device: &DeviceInfo) -> Vec<Peer> {
        let tightest = self.tree(device).tightest(self.layout.leaf);
        let group = &self.layout.nodes[tightest.map_or(0, |(node, _)| node)].key;
        let (pids, own) = (Pids::default(), self.own.member.process);
        let inside = self
            .processes_on(device.id)
            .filter(|(other, _)| other.is_in(group));
        let peers = inside.map(|(other, usage)| {
            let process = other.member.process;
            Peer::new(pids.of(process), other.account.held, &usage, process == own)
        });
        peers.collect()
    }
}
