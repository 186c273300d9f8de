//! Memory that the driver reserves by itself: stream-ordered pools, and the pool behind graphs.

use super::{ChargeKind, Claim, Device, Holding, NvmlScope, Shortage};
use crate::accounts::trace::Allocator;
use cudarc::driver::sys::CUgraphMem_attribute::*;
use cudarc::driver::sys::CUmemPool_attribute::*;
use cuota_driver::abi::{CuPool, Outcome, ask};
use cuota_driver::{cuda, real};
use cuota_policy::{Bytes, estimate};
use parking_lot::Mutex;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Pool(CuPool),
    Graphs,
}

impl Source {
    fn allocator(self) -> Allocator {
        match self {
            Self::Pool(_) => Allocator::Async,
            Self::Graphs => Allocator::Graph,
        }
    }
}

struct Reserve {
    source: Source,
    scope: NvmlScope,
    reserved: Bytes,
}

/// The lock is held while a pool is asked, so that it cannot be destroyed meanwhile.
#[derive(Default)]
pub struct Reserves(Mutex<Vec<Reserve>>);

impl Device {
    pub fn watch(&self, source: Source, scope: NvmlScope) {
        let mut reserves = self.reserves.0.lock();
        if !reserves.iter().any(|reserve| reserve.source == source) {
            reserves.push(Reserve {
                source,
                scope,
                reserved: Bytes::ZERO,
            });
        }
    }

    /// Stops watching a pool if `destroy` succeeds, and returns what it had reserved.
    pub fn unwatch(
        &'static self,
        source: Source,
        destroy: impl FnOnce() -> Outcome,
    ) -> Outcome<Option<Arc<Holding>>> {
        let mut reserves = self.reserves.0.lock();
        destroy()?;
        let gone = reserves
            .extract_if(.., |reserve| reserve.source == source)
            .next();
        Ok(gone.map(|gone| {
            self.trace(source.allocator(), Bytes::ZERO, gone.reserved);
            Holding::of_recorded(self, gone.reserved, gone.scope).traced(source.allocator())
        }))
    }

    /// What `source` has reserved, and the part of that which is not in use.
    pub fn reserved_and_spare(&self, source: Source) -> (Bytes, Bytes) {
        let reserved = self.query(source, false).unwrap_or_default();
        let used = self.query(source, true).unwrap_or(reserved);
        (reserved, reserved - used)
    }

    /// Claims what a reserve may add to serve `size`: the worst case where there is room for that, and
    /// otherwise the least. A reserve with enough to spare is not expected to grow.
    pub fn claim_growth(&'static self, spare: Bytes, size: Bytes) -> Result<Claim, Shortage> {
        let (worst, least) = estimate::pool_growth(size, spare);
        if least == Bytes::ZERO {
            return self.standing_overdraft().map_or(Ok(self.no_claim()), Err);
        }
        match self.claim(worst, ChargeKind::Normal) {
            Err(_) if least < worst => self.claim(least, ChargeKind::Normal),
            claim => claim,
        }
    }

    /// Charges what the reserves have grown by, in place of `claim`. Returns what `source` has now.
    pub fn settle_reserve(&self, source: Source, claim: Claim) -> Bytes {
        self.count_reserves(claim.spend());
        let reserves = self.reserves.0.lock();
        reserves
            .iter()
            .find(|reserve| reserve.source == source)
            .map_or(Bytes::ZERO, |reserve| reserve.reserved)
    }

    pub(super) fn count_reserves(&self, claimed: Bytes) {
        let mut reserves = self.reserves.0.lock();
        let (mut now, mut before, mut changes) = (Bytes::ZERO, claimed, Vec::new());
        for reserve in reserves.iter_mut() {
            let reserved = self
                .query(reserve.source, false)
                .unwrap_or(reserve.reserved);
            if reserved != reserve.reserved {
                changes.push((reserve.scope, reserved, reserve.reserved));
                self.trace(reserve.source.allocator(), reserved, reserve.reserved);
                now += reserved;
                before += std::mem::replace(&mut reserve.reserved, reserved);
            }
        }
        if changes.is_empty() {
            return self.refund(claimed);
        }
        self.settle(now, before, |totals| {
            for (scope, given, taken_back) in changes {
                totals.record(scope, given, taken_back);
            }
        });
    }

    /// Asks every reserve to give back what is not in use.
    pub fn trim_reserves(&self) {
        self.trim_where(|_| true);
    }

    pub fn trim_where(&self, chosen: impl Fn(Source) -> bool) {
        let _changing = self.changing();
        let is_trimmed =
            |reserve: &&Reserve| reserve.reserved > Bytes::ZERO && chosen(reserve.source);
        for reserve in self.reserves.0.lock().iter().filter(is_trimmed) {
            let _best_effort = cuda::relaxed(|| match reserve.source {
                Source::Pool(pool) => real::cuMemPoolTrimTo(pool, 0),
                Source::Graphs => real::cuDeviceGraphMemTrim(self.ordinal as i32),
            });
        }
        self.count_reserves(Bytes::ZERO);
    }

    /// Whether any reserve holds memory, which frees that are still queued might release.
    pub fn has_reserves(&self) -> bool {
        let reserves = self.reserves.0.lock();
        reserves
            .iter()
            .any(|reserve| reserve.reserved > Bytes::ZERO)
    }

    fn query(&self, source: Source, used: bool) -> Outcome<Bytes> {
        let (of_pool, of_graphs) = match used {
            true => (
                CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
                CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT,
            ),
            false => (
                CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
            ),
        };
        let answer = ask(|out| match source {
            Source::Pool(pool) => real::cuMemPoolGetAttribute(pool, of_pool as u32, out),
            Source::Graphs => {
                real::cuDeviceGetGraphMemAttribute(self.ordinal as i32, of_graphs as u32, out)
            }
        });
        answer.map(Bytes)
    }
}
