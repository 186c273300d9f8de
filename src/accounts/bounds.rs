//! What bounds the process on a device: its limit, the floor, and its groups.

use super::{Device, Shortage};
use cuota_ledger::View;
use cuota_policy::Bytes;
use cuota_policy::floor::Floor;
use cuota_policy::view::Bounds;
use std::sync::atomic::Ordering::Relaxed;

impl Device {
    /// The bound that the charge has passed, through memory whose size was known only afterwards.
    pub fn overdraft(&self) -> Option<Shortage> {
        let overdraft = self.passed_bound();
        self.overdrawn.store(overdraft.is_some(), Relaxed);
        overdraft
    }

    /// An overdraft that was seen before and is still there. Otherwise the program's retry would be
    /// served from the very memory that was refused.
    pub fn standing_overdraft(&self) -> Option<Shortage> {
        self.overdrawn.load(Relaxed).then(|| self.overdraft())?
    }

    fn passed_bound(&self) -> Option<Shortage> {
        let taken = self.totals().taken();
        if let Some(limit) = self.limit.filter(|limit| taken > *limit) {
            return Some(Shortage::Limit { limit });
        }
        let has_floor = self.accounts.settings.floor != Floor::default();
        let bounds = self.bounds(has_floor.then(|| self.free_on_device()).flatten());
        if let Some(free) = bounds.device_free.filter(|free| *free < bounds.floor) {
            return Some(Shortage::Floor {
                floor: bounds.floor,
                free,
            });
        }
        // Only a charge that is refused says which group it is.
        let (member, account) = self.ledger.filter(|_| bounds.group_excess > Bytes::ZERO)?;
        match member.charge(account, Bytes(1), None) {
            Ok(()) => {
                member.refund(account, Bytes(1));
                None
            }
            Err(refusal) => Some(Shortage::Group(Box::new(refusal))),
        }
    }

    pub fn group_view(&self, device_free: Option<Bytes>) -> Option<View> {
        let (member, account) = self
            .ledger
            .filter(|_| !self.accounts.settings.observe_only)?;
        Some(member.view(account, device_free))
    }

    pub fn bounds(&self, device_free: Option<Bytes>) -> Bounds {
        Bounds {
            floor: device_free.map_or(Bytes::ZERO, |free| self.floor(free)),
            limit: self.limit,
            charged: self.totals().charged,
            ..shared_bounds(self.info.total, device_free, self.group_view(device_free))
        }
    }

    /// What could be charged now, without reclaiming anything.
    pub fn room(&self) -> Bytes {
        self.bounds(self.free_on_device()).free(Bytes::ZERO)
    }

    /// The first call fixes what "free at first use" means.
    pub fn floor(&self, free: Bytes) -> Bytes {
        let settings = &self.accounts.settings;
        match self.floor.get() {
            _ if settings.observe_only => Bytes::ZERO,
            Some(floor) => *floor,
            None if self.totals().charged == Bytes::ZERO
                && !self.accounts.contexts.any_on(self.ordinal) =>
            {
                settings.floor.resolve(self.info.total, free)
            }
            None => self.floor_if_enforced(free),
        }
    }

    /// The same in observe-only mode too.
    pub fn floor_if_enforced(&self, free: Bytes) -> Bytes {
        let floor = &self.accounts.settings.floor;
        *self
            .floor
            .get_or_init(|| floor.resolve(self.info.total, free))
    }
}

/// The bounds that come from the device and the ledger, without the process's own.
pub fn shared_bounds(
    device_total: Bytes,
    device_free: Option<Bytes>,
    view: Option<View>,
) -> Bounds {
    Bounds {
        device_total,
        device_free,
        group_limit: view.and_then(|view| view.limit),
        group_room: view.map(|view| view.room),
        group_excess: view.map_or(Bytes::ZERO, |view| view.over),
        guaranteed: view.map_or(Bytes::ZERO, |view| view.guaranteed),
        ..Bounds::default()
    }
}
