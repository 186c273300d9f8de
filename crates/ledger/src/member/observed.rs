//! Observe-only mode: what the groups would have said to a request that has been let through.

use super::{AccountId, Member};
use crate::format::Account;
use crate::replica::{Refusal, Sweep};
use crate::storage::events::{self, EventKind};
use cuota_policy::Bytes;
use cuota_policy::groups::Cause;
use cuota_policy::observed::WouldRefuse;

impl Member {
    /// Why the last `bytes` of what the process holds would not have fitted, even without its
    /// `cached` bytes and its neighbours' caches.
    pub fn would_refuse(
        &self,
        id: AccountId,
        bytes: Bytes,
        cached: Bytes,
        device_free: Option<Bytes>,
    ) -> Option<Refusal> {
        let before = |account: &Account| match (account.member, account.device_index.into()) {
            own if own == (self.id, id.0) => account.held - cached - bytes,
            _ => account.held - account.cached,
        };
        let judge = |sweep| {
            self.read(id, sweep, |inner, device| {
                let tree = inner.replica.tree_of(device, false, before);
                let refusal = inner.replica.refusal(&tree, device, bytes, device_free);
                // The driver has found room on the device.
                refusal.filter(|refusal| refusal.cause != Cause::Device)
            })
        };
        judge(Sweep::Never).and_then(|_| judge(Sweep::Now))
    }

    /// Counts such a request, and keeps `message` for `cuota events` unless there have just been many.
    pub fn count_would_refuse(&self, id: AccountId, request: WouldRefuse, message: &str) {
        self.with(id, |inner, _| {
            inner.figures[id.0].would_refuse.add(request);
            if let Some(history) = &mut inner.figures[id.0].history {
                history.count_would_refuse(&inner.registration, request);
            }
            if inner.may_record_event() {
                let (dir, own) = (&inner.registration.dir, &inner.replica.own.member);
                let (kind, sizes) = (EventKind::WouldRefuse, (request.largest, request.limit));
                _ = events::record(dir, kind, &own.group, &own.command, message, Some(sizes));
                // Otherwise the next checkpoint saves it.
                inner.save_run();
            }
        });
    }
}
