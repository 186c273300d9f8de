//! The other members, for naming and for asking.

use super::Roster;
use super::layout::Entry;
use crate::state::folder::Desk;
use crate::state::records::{Account, Card, Report};
use crate::state::table::{self, Record};
use crate::sys::process::Pids;
use crate::text::{printable, shortened};
use crate::{DeviceInfo, GroupKey, GroupPath, Uid, Usage, users};
use cuota_policy::{Bytes, DeviceId};
use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;

/// Another member's account, and who that member is.
#[derive(Clone, Copy)]
pub struct Other<'a> {
    pub desk: &'a Desk,
    pub slot: u32,
    /// Its group in the layout.
    pub node: usize,
    pub account: &'a Account,
    pub card: &'a Card,
    pub device: Option<DeviceId>,
}

impl Other<'_> {
    pub fn is_in(&self, group: &GroupKey) -> bool {
        group.covers(self.desk.owner, &self.card.group)
    }
}

/// Somebody who holds, or has reserved, memory on the same device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// `None` if it is in a PID namespace that this process cannot see into.
    pub pid: Option<u32>,
    pub user: Uid,
    pub group: GroupPath,
    pub command: String,
    pub held: Bytes,
    /// What it reserved, if it is a `cuota run`.
    pub reserved: Bytes,
}

/// Printable: `python train.py (pid 41, group lab) holds 2 GiB`.
impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (program, arguments) = self.command.split_once(' ').unwrap_or((&self.command, ""));
        let command = format!(
            "{} {arguments}",
            program.rsplit('/').next().unwrap_or(program)
        );
        let mut details = vec![
            self.pid
                .map_or("in another container".into(), |pid| format!("pid {pid}")),
        ];
        details.extend(
            (self.user != users::current_user())
                .then(|| format!("user {}", users::user_name(self.user))),
        );
        details.extend((!self.group.is_root()).then(|| format!("group {}", self.group)));
        let (verb, amount) = if self.reserved > self.held {
            ("reserves", self.reserved)
        } else {
            ("holds", self.held)
        };
        let line = format!(
            "{} ({}) {verb} {amount}",
            shortened(command.trim(), 48),
            details.join(", ")
        );
        f.write_str(&printable(&line))
    }
}

/// The first five, and how many more there are. Empty if there is nobody.
pub fn describe_neighbours(neighbours: &[Neighbour]) -> String {
    let (named, rest) = neighbours.split_at(neighbours.len().min(5));
    let mut parts: Vec<_> = named.iter().map(ToString::to_string).collect();
    if !rest.is_empty() {
        parts.push(format!(
            "and {} more, holding {} in all",
            rest.len(),
            rest.iter().map(|other| other.held).sum::<Bytes>()
        ));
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
pub struct Reports(BTreeMap<Desk, Option<File>>);

impl Reports {
    pub fn of(&mut self, other: &Other) -> Report {
        let open = || other.desk.open().ok()?.read(Report::FILE).ok()?;
        let file = self.0.entry(other.desk.clone()).or_insert_with(open);
        let report = file
            .as_ref()
            .and_then(|file| table::glance::<Report>(file, other.slot));
        let mut report = report
            .filter(|report| report.token == other.account.token)
            .unwrap_or_default();
        report.usage.follow_clock(crate::sys::boot_time_ms());
        report
    }
}

impl Roster {
    fn account_of(&self, entry: &Entry) -> Option<&Account> {
        self.books
            .get(entry.book)?
            .accounts
            .get(entry.slot as usize)?
            .as_ref()
    }

    pub(super) fn accounts_on(&self, device: DeviceId) -> impl Iterator<Item = (&Entry, &Account)> {
        let entries = self
            .layout
            .entries
            .iter()
            .filter(move |entry| entry.device == Some(device) || entry.is_unknown);
        entries.filter_map(|entry| Some((entry, self.account_of(entry)?)))
    }

    /// Every account but this process's own.
    pub fn others(&self) -> impl Iterator<Item = Other<'_>> {
        self.layout.entries.iter().filter_map(|entry| {
            let (book, account) = (self.books.get(entry.book)?, self.account_of(entry)?);
            Some(Other {
                desk: &book.desk,
                slot: entry.slot,
                node: entry.node,
                account,
                card: book.card_of(account)?,
                device: entry.device,
            })
        })
    }

    /// Largest first.
    pub fn neighbours(&self, device: &DeviceInfo) -> Vec<Neighbour> {
        let mut pids = Pids::new();
        let neighbour = |Other {
                             desk,
                             account,
                             card,
                             ..
                         }| {
            let own_group = card.declared.iter().filter(|declared| {
                card.is_job && usize::from(declared.depth) == card.group.depth()
            });
            Neighbour {
                pid: pids.of(card.process),
                user: desk.owner,
                group: card.group.clone(),
                command: card.command.clone(),
                held: account.held,
                reserved: own_group
                    .filter_map(|declared| declared.reserved.for_device(device))
                    .sum(),
            }
        };
        // A process's own job is not in its way.
        let is_own_job = |other: &Other| {
            other.card.is_job
                && other.desk.owner == self.rules.uid
                && other.card.group.contains(&self.own.card.group)
        };
        let here = self
            .others()
            .filter(|other| other.device == Some(device.id) && !is_own_job(other));
        let mut neighbours: Vec<_> = here.map(neighbour).collect();
        neighbours.retain(|neighbour| neighbour.held + neighbour.reserved > Bytes::ZERO);
        neighbours
            .sort_by_key(|neighbour| std::cmp::Reverse(neighbour.held.max(neighbour.reserved)));
        neighbours
    }

    /// The other processes on the device that share this one's smallest group limit.
    pub fn peers(&mut self, device: &DeviceInfo) -> Vec<Peer> {
        let tightest = self.tree(device, |_| false).tightest(self.layout.leaf);
        let group = &self.layout.nodes[tightest.map_or(0, |(node, _)| node)].key;
        let (mut pids, mut reports) = (Pids::new(), Reports::default());
        let inside = self.others().filter(|other| {
            other.device == Some(device.id) && !other.card.is_job && other.is_in(group)
        });
        let peer = |other: Other| {
            let is_self = other.card.process == self.own.card.process;
            Peer::new(
                pids.of(other.card.process),
                other.account.held,
                &reports.of(&other).usage,
                is_self,
            )
        };
        inside.map(peer).collect()
    }
}
