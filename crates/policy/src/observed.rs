//! What observe-only mode let through, and the limits would have refused.

use crate::Bytes;
use serde::{Deserialize, Serialize};

/// It is stored in the ledger, so its fields stay as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WouldRefuse {
    pub requests: u64,
    /// The largest of them, and the limit that it did not fit.
    pub largest: Bytes,
    pub limit: Bytes,
}

impl WouldRefuse {
    pub fn one(size: Bytes, limit: Bytes) -> Self {
        Self {
            requests: 1,
            largest: size,
            limit,
        }
    }

    pub fn add(&mut self, more: Self) {
        if more.requests > 0 && more.largest >= self.largest {
            (self.largest, self.limit) = (more.largest, more.limit);
        }
        self.requests = self.requests.saturating_add(more.requests);
    }
}

#[test]
fn the_largest_request_keeps_its_own_limit() {
    let mut all = WouldRefuse::default();
    for (size, limit) in [(5, 50), (9, 20), (7, 90)] {
        all.add(WouldRefuse::one(Bytes(size), Bytes(limit)));
    }
    assert_eq!(
        (all.requests, all.largest, all.limit),
        (3, Bytes(9), Bytes(20))
    );
}
