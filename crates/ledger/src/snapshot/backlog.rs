//! Adds the waiters that sleep in lanes, and so are not members, to a snapshot's queue.

use super::{MemberReport, Snapshot, Waiter, take};
use crate::format::TicketRecord;
use crate::os;
use crate::replica::{Replica, Sweep};
use crate::runs::{Run, ticket};
use cuota_config::{DeviceInfo, GroupPath, Uid};
use cuota_policy::Bytes;
use cuota_policy::queue::{self, Rank};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

/// A snapshot whose queue has the first `per_lane` jobs of every lane, and follows their priorities.
pub(crate) fn take_with_backlog(
    replica: &mut Replica,
    asked: &[DeviceInfo],
    per_lane: usize,
) -> Snapshot {
    // Tickets are read first, so that a job which starts meanwhile is in one reading or the other.
    let dirs = replica.user_dirs.iter();
    let tickets: Vec<_> = dirs
        .filter_map(|dir| ticket::waiting(dir, per_lane))
        .flatten()
        .collect();
    replica.refresh(Sweep::Now);
    let mut snapshot = take(replica, asked);
    let mut queue = std::mem::take(&mut snapshot.queue);
    let key =
        |(place, waiter): (usize, &Waiter)| ((waiter.job.user, waiter.job.group.clone()), place);
    let members: HashMap<_, _> = queue.iter().enumerate().map(key).collect();
    for (ticket, run) in tickets {
        match members.get(&(run.user, run.record.group.clone())) {
            Some(place) => queue[*place].set_ticket(&ticket),
            None if has_reserved(&snapshot, run.user, &run.record.group) => {}
            None => queue.extend(sleeper(&ticket, run)),
        }
    }
    snapshot.queue = queue::sort(queue, |waiter| {
        let since = waiter.since.duration_since(SystemTime::UNIX_EPOCH);
        let since_us = since.unwrap_or_default().as_micros() as u64;
        (waiter.job.user, Rank::new(waiter.priority, since_us))
    });
    snapshot
}

fn has_reserved(snapshot: &Snapshot, user: Uid, job: &GroupPath) -> bool {
    let mut groups = snapshot.groups.iter();
    let own = groups.find(|it| it.key.path == *job && it.key.covers(user, job));
    own.is_some_and(|own| own.devices.iter().any(|here| here.min > Bytes::ZERO))
}

impl Waiter {
    fn set_ticket(&mut self, ticket: &TicketRecord) {
        (self.lane, self.priority) = (Some((self.job.user, ticket.lane)), ticket.priority);
    }
}

fn sleeper(
    ticket: &TicketRecord,
    Run {
        user, record, pid, ..
    }: Run,
) -> Option<Waiter> {
    let since = SystemTime::UNIX_EPOCH + Duration::from_micros(ticket.arrival_us);
    let mut id = DefaultHasher::new();
    (user, &record.group).hash(&mut id);
    let mut waiter = Waiter {
        job: MemberReport {
            container: None,
            id: id.finish(),
            pid,
            user,
            group: record.group,
            command: record.command,
            started: os::time_of(ticket.arrival_us / 1000),
            is_job: true,
            accounts: Vec::new(),
        },
        since,
        request: record.request?,
        last_seen: os::wall_clock(),
        lane: None,
        priority: 0,
        is_asleep: true,
    };
    waiter.set_ticket(ticket);
    Some(waiter)
}
