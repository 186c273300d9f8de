//! Keeps a member's peaks and counts in a record that outlasts it.

use super::registration::Registration;
use crate::error::Result;
use crate::format::{HistoryLevel, HistoryRecord, Record, Usage};
use crate::os;
use crate::replica::{Replica, Sweep};
use crate::storage::lock::SlotLock;
use crate::storage::table::{self, MAX_SLOT};
use cuota_config::{DeviceInfo, GroupKey, GroupPath};
use cuota_policy::{Bytes, observed::WouldRefuse, providers::Need};

/// Past this many records, the oldest is reused.
const KEPT: usize = 2048;

pub struct HistoryWriter {
    lock: SlotLock,
    record: HistoryRecord,
    /// What the record's earlier writers needed.
    earlier_need: Need,
    /// What this process last said that it needed, and its peak at that time.
    published: (Need, Bytes),
}

impl HistoryWriter {
    pub fn open(
        registration: &Registration,
        group: &GroupPath,
        device: &DeviceInfo,
    ) -> Result<Self> {
        let dir = registration.open_dir()?;
        let mut all = table::read_all::<HistoryRecord>(&dir.write(HistoryRecord::FILE)?);
        let is_same = |record: &HistoryRecord| record.group == *group && record.device == device.id;
        let end = all.last().map_or(1, |(slot, _)| slot + 1);
        // The new record is the latest even if the wall clock was set back.
        let started_ms = all
            .iter()
            .map(|(_, it)| it.started_ms)
            .fold(os::now_ms(), u64::max);
        if all.len() < KEPT {
            all.retain(|(_, record)| is_same(record));
        }
        all.sort_by_key(|(_, record)| (!is_same(record), record.started_ms));
        let slots = all.iter().map(|(slot, _)| *slot).chain(end..=MAX_SLOT);
        let lock = SlotLock::take::<HistoryRecord>(&dir, 0, slots)?;
        // The slot's last holder may have added to it since the first reading.
        let earlier = table::try_read(&lock.reopen::<HistoryRecord>(&dir)?, lock.slot);
        let record = HistoryRecord {
            group: group.clone(),
            device: device.id,
            device_size: device.total,
            started_ms,
            ..earlier.filter(is_same).unwrap_or_default()
        };
        lock.write(&dir, &record)?;
        // A writer of the first release has left no need, so its peak stands in.
        let rest = record
            .levels
            .iter()
            .max_by_key(|it| (it.depth, it.is_owned));
        let earlier_need = match rest.filter(|_| record.need == Need::default()) {
            Some(level) => Need::without_tensors(level.peak),
            None => record.need,
        };
        Ok(Self {
            lock,
            record,
            earlier_need,
            published: Default::default(),
        })
    }

    /// The process may end before it publishes again, so all that it has grown by since counts as needed.
    fn update_need(&mut self, peak: Bytes) {
        let (mut need, published_peak) = self.published;
        need.rest += peak - published_peak;
        self.published = (need, peak.max(published_peak));
        self.record.need = std::cmp::max_by_key(self.earlier_need, need, |it| it.limit());
    }

    /// Ignores errors: history is not worth failing a charge for.
    fn save(&self, registration: &Registration) {
        _ = registration
            .open_dir()
            .and_then(|dir| self.lock.write(&dir, &self.record));
    }

    fn level(&mut self, group: &GroupKey) -> &mut HistoryLevel {
        let key = (group.owner.is_some(), group.path.depth() as u8);
        let levels = &mut self.record.levels;
        let known = levels.iter().position(|it| (it.is_owned, it.depth) == key);
        let index = known.unwrap_or(levels.len());
        levels.resize(levels.len().max(index + 1), HistoryLevel::default());
        (levels[index].is_owned, levels[index].depth) = key;
        &mut levels[index]
    }

    pub fn count_calls(&mut self, registration: &Registration, earlier: &Usage, now: &Usage) {
        let served = now.calls_served.saturating_sub(earlier.calls_served);
        let driver = now.driver_calls.saturating_sub(earlier.driver_calls);
        if served > 0
            || driver > 0
            || now.need != earlier.need
            || now.swapped > self.record.swap_peak
        {
            self.record.swap_peak = self.record.swap_peak.max(now.swapped);
            self.published = (now.need, now.peak);
            self.update_need(now.peak);
            self.record.calls_served = self.record.calls_served.saturating_add(served);
            self.record.driver_calls = self.record.driver_calls.saturating_add(driver);
            self.save(registration);
        }
    }

    pub fn count_time(&mut self, registration: &Registration, mib_ms: u64) {
        if mib_ms > 0 {
            self.record.mib_ms = self.record.mib_ms.saturating_add(mib_ms);
            self.save(registration);
        }
    }

    pub fn count_refusal(&mut self, registration: &Registration, by: Option<&GroupKey>) {
        self.record.refusals = self.record.refusals.saturating_add(1);
        if let Some(level) = by.map(|group| self.level(group)) {
            level.refused = level.refused.saturating_add(1);
        }
        self.save(registration);
    }

    pub fn count_would_refuse(&mut self, registration: &Registration, request: WouldRefuse) {
        self.record.would_refuse.add(request);
        self.save(registration);
    }

    /// Records each of the process's groups that holds more than it was ever seen to.
    pub fn raise_peaks(
        &mut self,
        registration: &Registration,
        replica: &mut Replica,
        device: &DeviceInfo,
    ) {
        let current = |replica: &mut Replica| -> Vec<_> {
            let tree = replica.tree_of(device, false, |account| account.held - account.unconfirmed);
            let groups = tree.lineage(replica.layout.leaf);
            groups
                .map(|node| (node, tree.figures(node).current))
                .collect()
        };
        let mut groups = current(replica).into_iter();
        if groups.any(|(node, held)| held > self.level(&replica.layout.nodes[node].key).peak) {
            // It may look like a peak only because exited members were counted.
            replica.refresh(Sweep::IfDue);
            for (node, held) in current(replica) {
                let level = self.level(&replica.layout.nodes[node].key);
                level.peak = level.peak.max(held);
            }
            let own = replica
                .own
                .index_of(device)
                .map(|at| replica.own.accounts[at]);
            self.update_need(own.map_or(Bytes::ZERO, |it| it.held - it.unconfirmed));
            self.save(registration);
        }
    }
}
