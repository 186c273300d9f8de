//! Places in the lanes of `cuota_policy::queue`.
//!
//! Only the first job of a lane is a member of the ledger. Each of the others sleeps on the lock of the
//! ticket before its own, which the kernel releases when that job starts or dies. So a long queue adds
//! nothing to a charge, and a start wakes one process.

use super::{Reader, Run, slot_of};
use crate::error::Result;
use crate::format::{Record, RunRecord, TicketRecord};
use crate::os::{File, process::Pids};
use crate::storage::lock::{self, SlotLock};
use crate::storage::{UserDir, table};
use cuota_policy::queue;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Ticket {
    record: TicketRecord,
    /// This description holds no ticket. It outlasts the file's deletion, and so does the lane's order.
    file: Arc<File>,
    _lock: SlotLock,
}

/// The job that must leave a lane before another may look for room.
pub struct Predecessor {
    /// In this process's namespace, if it can be seen from there.
    pub pid: Option<u32>,
    /// How many tickets there are before this one.
    pub place: usize,
    slot: u32,
    file: Arc<File>,
}

/// Tickets that may be of jobs which have gone, first in their lanes first.
fn read_sorted(file: &File) -> Vec<(u32, TicketRecord)> {
    let mut tickets = table::read_all::<TicketRecord>(file);
    tickets.sort_by_key(|(_, ticket)| ticket.order());
    tickets
}

/// Erases a ticket whose job has gone, to spare others the question.
fn is_held_or_erase(file: &File, slot: u32, ticket: &TicketRecord) -> bool {
    let is_held = lock::is_held_by(file, slot, ticket.id);
    if !is_held && lock::try_take(file, slot, None).unwrap_or(false) {
        _ = table::erase::<TicketRecord>(file, slot);
        lock::release(file, slot);
    }
    is_held
}

impl Ticket {
    pub(super) fn take(dir: &UserDir, job: &RunRecord, lane: u64, arrival_us: u64) -> Result<Self> {
        let open = dir.open()?;
        let lock = SlotLock::take::<TicketRecord>(&open, job.id, [slot_of(job.id)])?;
        let (file, mut lanes) = (lock.reopen::<TicketRecord>(&open)?, BTreeSet::new());
        for (slot, other) in read_sorted(&file) {
            if !lanes.contains(&other.lane) && is_held_or_erase(&file, slot, &other) {
                lanes.insert(other.lane);
            }
        }
        let record = TicketRecord {
            id: job.id,
            process: job.process,
            lane: queue::lane_for(lane, &lanes),
            priority: job.priority,
            arrival_us,
        };
        lock.write(&open, &record)?;
        Ok(Self {
            record,
            file: Arc::new(file),
            _lock: lock,
        })
    }

    /// The nearest job before this one in its lane. One that `is_stopped` holds nobody up.
    pub fn predecessor(&self, is_stopped: impl Fn(u32) -> bool) -> Option<Predecessor> {
        let (mut before, pids) = (read_sorted(&self.file), Pids::default());
        before.retain(|(_, it)| it.lane == self.record.lane && it.order() < self.record.order());
        let held = |(_, (slot, it)): &(usize, (u32, TicketRecord))| {
            is_held_or_erase(&self.file, *slot, it)
        };
        let nearest_first = before.into_iter().enumerate().rev().filter(held);
        let predecessor = |(place, (slot, ticket)): (usize, (u32, TicketRecord))| Predecessor {
            pid: pids.of(ticket.process),
            place,
            slot,
            file: Arc::clone(&self.file),
        };
        nearest_first
            .map(predecessor)
            .find(|it| !it.pid.is_some_and(&is_stopped))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        _ = table::erase::<TicketRecord>(&self.file, slot_of(self.record.id));
    }
}

impl Predecessor {
    /// Blocks until the job has left the lane. It may return sooner.
    pub fn wait(&self) {
        lock::wait_until_free(&self.file, self.slot);
    }
}

/// The latest arrival that any ticket shows.
pub(crate) fn latest_arrival_us(dirs: &[UserDir]) -> u64 {
    let files = dirs.iter().filter_map(|dir| dir.read(TicketRecord::FILE));
    let tickets = files.flat_map(|file| table::read_all::<TicketRecord>(&file));
    tickets.map(|(_, it)| it.arrival_us).max().unwrap_or(0)
}

/// The first `per_lane` jobs in each of a user's lanes.
pub(crate) fn waiting(dir: &UserDir, per_lane: usize) -> Option<Vec<(TicketRecord, Run)>> {
    let file = dir.read(TicketRecord::FILE).filter(lock::any_held)?;
    let jobs = Reader::<true>::open(dir).ok()??;
    let (mut counts, mut found) = (BTreeMap::<u64, usize>::new(), Vec::new());
    for (slot, ticket) in read_sorted(&file) {
        let count = counts.entry(ticket.lane).or_default();
        if *count < per_lane && lock::is_held_by(&file, slot, ticket.id) {
            *count += 1;
            found.extend(jobs.one(ticket.id).map(|run| (ticket, run)));
        }
    }
    Some(found)
}
