//! Observe-only mode: records the requests that the limits would have refused.

use super::AllocRequest;
use crate::accounts::Shortage;
use cuota_policy::Bytes;
use cuota_policy::floor::Floor;
use cuota_policy::observed::WouldRefuse;
use std::sync::atomic::Ordering::Relaxed;

impl AllocRequest {
    /// Call once the request has been granted, with what the process was charged before it.
    #[inline(never)]
    pub(super) fn observe(self, charged_before: Bytes) {
        let device = self.device;
        let grown = device.totals().charged - charged_before;
        // Within its limits, a process is never refused what it already has in its cache. Past them,
        // judging every stream-ordered request would take far longer than serving it.
        let is_doubtful = device.would_be_over.load(Relaxed) && !self.call.contains("Async");
        if grown == Bytes::ZERO && !is_doubtful {
            return;
        }
        let size = match self.bytes {
            Bytes::ZERO => grown,
            asked => asked,
        };
        let Some((member, account)) = device.ledger.filter(|_| size > Bytes::ZERO) else {
            return;
        };
        let found = self.passed_limit(size);
        device.would_be_over.store(found.is_some(), Relaxed);
        if let Some((shortage, limit)) = found {
            let (call, ordinal, reason) = (self.call, device.ordinal, self.reason(&shortage));
            let text =
                format!("{call} of {size} on device {ordinal} would have been refused: {reason}");
            member.count_would_refuse(account, WouldRefuse::one(size, limit), &text);
        }
    }

    /// The bound that dropping cuota's caches would not have satisfied, and its size.
    fn passed_limit(self, size: Bytes) -> Option<(Shortage, Bytes)> {
        let (device, settings) = (self.device, self.shim.settings);
        let (member, account) = device.ledger?;
        let cached = self.shim.heap.report(device.ordinal, false).cached;
        let needed = device.totals().charged - cached;
        if let Some(limit) = settings.max.for_device(&device.info)
            && needed > limit
        {
            return Some((Shortage::Limit { limit }, limit));
        }
        let has_floor = settings.floor != Floor::default();
        let wants_free = has_floor || member.needs_device_free();
        let free_now = wants_free.then(|| device.free_on_device()).flatten();
        if let Some(free) = free_now.filter(|_| has_floor) {
            let floor = device.floor_if_enforced(free + device.totals().charged);
            if free + cached < floor {
                let free = free + cached + size;
                return Some((Shortage::Floor { floor, free }, floor));
            }
        }
        let refusal = member.would_refuse(account, size, cached, free_now)?;
        let limit = refusal.limit;
        Some((Shortage::Group(Box::new(refusal)), limit))
    }
}
