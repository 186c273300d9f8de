//! Memory that the driver reserves by itself: stream-ordered pools, and the pool behind graphs.

use super::{Claim, Device, Holding, Listing};
use crate::abi::{Handle, Outcome};
use crate::cuda;
use crate::table::real;
use crate::trace::Allocator;
use cudarc::driver::sys::CUgraphMem_attribute::*;
use cudarc::driver::sys::CUmemPool_attribute::*;
use cuota_policy::Bytes;
use parking_lot::Mutex;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Pool(Handle),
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
    listing: Listing,
    reserved: Bytes,
}

/// The lock is held while a pool is asked, so that it cannot be destroyed meanwhile.
#[derive(Default)]
pub struct Reserves(Mutex<Vec<Reserve>>);

impl Device {
    pub fn watch(&self, source: Source, listing: Listing) {
        let mut reserves = self.reserves.0.lock();
        if !reserves.iter().any(|reserve| reserve.source == source) {
            reserves.push(Reserve {
                source,
                listing,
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
            Holding::of_recorded(self, gone.reserved, gone.listing).traced(source.allocator())
        }))
    }

    /// What `source` has reserved, and the part of that which is not in use.
    pub fn reserved_and_spare(&self, source: Source) -> (Bytes, Bytes) {
        let reserved = self.ask(source, false).unwrap_or_default();
        (
            reserved,
            reserved - self.ask(source, true).unwrap_or(reserved),
        )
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
        let (mut now, mut before) = (Bytes::ZERO, claimed);
        for reserve in reserves.iter_mut() {
            let reserved = self.ask(reserve.source, false).unwrap_or(reserve.reserved);
            if reserved != reserve.reserved {
                self.record(reserve.listing, reserved, reserve.reserved);
                self.trace(reserve.source.allocator(), reserved, reserve.reserved);
                now += reserved;
                before += std::mem::replace(&mut reserve.reserved, reserved);
            }
        }
        self.rebook(now, before);
    }

    /// Asks every reserve to give back what is not in use.
    pub fn trim_reserves(&self) {
        self.trim_where(|_| true);
    }

    pub fn trim_where(&self, chosen: impl Fn(Source) -> bool) {
        let _changing = self.changing();
        for reserve in self
            .reserves
            .0
            .lock()
            .iter()
            .filter(|reserve| reserve.reserved > Bytes::ZERO && chosen(reserve.source))
        {
            let _best_effort = cuda::relaxed(|| match reserve.source {
                Source::Pool(pool) => real::cuMemPoolTrimTo(pool, 0),
                Source::Graphs => real::cuDeviceGraphMemTrim(self.ordinal as i32),
            });
        }
        self.count_reserves(Bytes::ZERO);
    }

    /// Whether any reserve holds memory, which frees that are still queued might release.
    pub fn has_reserves(&self) -> bool {
        self.reserves
            .0
            .lock()
            .iter()
            .any(|reserve| reserve.reserved > Bytes::ZERO)
    }

    fn ask(&self, source: Source, used: bool) -> Outcome<Bytes> {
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
        let answer = cuda::ask(|out| match source {
            Source::Pool(pool) => real::cuMemPoolGetAttribute(pool, of_pool as u32, out),
            Source::Graphs => {
                real::cuDeviceGetGraphMemAttribute(self.ordinal as i32, of_graphs as u32, out)
            }
        });
        answer.map(Bytes)
    }
}
