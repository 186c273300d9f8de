//! The process's address space: every live allocation and mapping, and who may reach it.

use super::location::{Access, READ, READ_WRITE};
use super::{linear::Pages, physical::Block, vmm::Allocation};
use crate::prelude::*;

pub enum Kind {
    /// From `cuMemAlloc` or `cuMemAllocPitch`.
    Device,
    Managed,
    /// An array or a module's global.
    Internal,
    Pinned {
        flags: u32,
        registered: bool,
    },
    Mapped {
        allocation: Rc<Allocation>,
        access: Access,
    },
    /// From a stream-ordered pool, or a device's pool for graphs.
    Pooled {
        pool: Handle,
    },
    /// A whole block of another process, and by address the size and open count of its opened allocations.
    Imported {
        name: u64,
        opened: BTreeMap<u64, (u64, u32)>,
    },
}

pub struct Region {
    pub base: u64,
    /// As requested, not as rounded.
    pub size: u64,
    pub buffer_id: u64,
    pub kind: Kind,
    /// 0 if it belongs to none.
    pub context: Handle,
    pub block: Block,
    /// A stream-ordered free is pending: only earlier work may still use it.
    pub freed: bool,
    pub sync_memops: bool,
}

impl Region {
    /// A region at the start of `block`.
    pub fn new(block: Block, size: u64, kind: Kind, context: Handle) -> Self {
        Self {
            base: block.base,
            size,
            buffer_id: unique(),
            kind,
            context,
            block,
            freed: false,
            sync_memops: false,
        }
    }

    pub fn end(&self) -> u64 {
        self.base + self.size
    }

    pub fn place(&self) -> usize {
        self.block.memory.place()
    }

    pub fn is_managed(&self) -> bool {
        self.block.memory.charge.managed
    }

    pub fn is_mapping(&self) -> bool {
        matches!(self.kind, Kind::Mapped { .. })
    }

    pub fn is_host_visible(&self) -> bool {
        match &self.kind {
            Kind::Mapped { access, .. } => access[HOST] != 0,
            _ => self.place() == HOST || self.is_managed(),
        }
    }

    pub fn bytes_at(&self, address: u64) -> *mut u8 {
        self.block
            .memory
            .bytes()
            .wrapping_add((address - self.block.base) as usize)
    }

    /// The allocation or mapping around `address`, as base and size.
    pub fn range_around(&self, address: u64) -> (u64, u64) {
        let Kind::Imported { opened, .. } = &self.kind else {
            return (self.base, self.size);
        };
        let nearest = opened
            .range(..=address)
            .next_back()
            .map(|(base, (size, _))| (*base, *size));
        nearest
            .filter(|(base, size)| address < base + size)
            .unwrap_or((self.base, self.size))
    }
}

#[derive(Default)]
pub struct Regions {
    pub by_base: BTreeMap<u64, Region>,
    pub pages: Pages,
}

impl Regions {
    pub fn insert(&mut self, region: Region) -> u64 {
        let base = region.base;
        self.by_base.insert(base, region);
        base
    }

    pub fn remove(&mut self, base: u64) {
        if let Some(region) = self.by_base.remove(&base) {
            self.pages.give_back(&region);
        }
    }

    pub fn around(&self, address: u64) -> Option<&Region> {
        self.by_base
            .range(..=address)
            .next_back()
            .map(|(_, region)| region)
            .filter(|region| address < region.end())
    }

    /// The region around `address`, unless it has been freed.
    pub fn live(&self, address: u64) -> Option<&Region> {
        self.around(address).filter(|region| !region.freed)
    }

    pub fn live_mut(&mut self, address: u64) -> Option<&mut Region> {
        let base = self.live(address)?.base;
        self.by_base.get_mut(&base)
    }

    /// The live region that starts at `base`.
    pub fn at(&self, base: u64) -> Result<&Region> {
        self.by_base
            .get(&base)
            .filter(|region| !region.freed)
            .ok_or(Error::INVALID_VALUE)
    }

    pub fn overlap(&self, base: u64, size: u64) -> bool {
        let last = self.by_base.range(..base.saturating_add(size)).next_back();
        last.is_some_and(|(_, region)| region.end() > base)
    }

    /// The regions that cover a range without a gap. Only mappings may be joined.
    pub fn covering(&self, start: u64, size: u64) -> Option<Vec<&Region>> {
        let end = start.checked_add(size)?;
        let mut regions = vec![self.around(start)?];
        while let Some(last) = regions.last().filter(|last| last.end() < end) {
            regions.push(
                self.by_base
                    .get(&last.end())
                    .filter(|next| last.is_mapping() && next.is_mapping())?,
            );
        }
        Some(regions)
    }
}

impl State {
    /// The `CUmemAccess_flags` that kernels of `context` have.
    pub fn kernel_access(&self, context: Handle, region: &Region) -> u8 {
        let Some(user) = self.contexts.get(&context) else {
            return 0;
        };
        match &region.kind {
            Kind::Mapped { access, .. } => access[user.device],
            _ if region.is_host_visible() => READ_WRITE,
            Kind::Pooled { pool } => self
                .pools
                .all
                .get(pool)
                .map_or(0, |pool| pool.access[user.device]),
            _ if region.context == context || user.peers.contains(&region.context) => READ_WRITE,
            _ => 0,
        }
    }

    /// Copies can go through the device that holds the memory, so they need no peer access.
    pub fn may_reach(
        &self,
        context: Handle,
        region: &Region,
        by_kernel: bool,
        writes: bool,
    ) -> bool {
        let granted = match &region.kind {
            _ if by_kernel => self.kernel_access(context, region),
            Kind::Mapped { access, .. } => {
                self.kernel_access(context, region) | access[region.place()]
            }
            _ => READ_WRITE,
        };
        granted >= if writes { READ_WRITE } else { READ }
    }

    pub fn drop_memory_of(&mut self, context: Handle) {
        let owned = self
            .regions
            .by_base
            .values()
            .filter(|region| region.context == context);
        for base in owned.map(|region| region.base).collect::<Vec<_>>() {
            self.free_now(base, "destroying a context");
        }
    }

    /// Removes a region that no pending work may still need.
    pub fn free_now(&mut self, base: u64, deed: &str) {
        if let Some(region) = self.regions.by_base.get(&base) {
            self.fault_if_in_use(region.base..region.end(), deed);
        }
        self.regions.remove(base);
    }
}

impl Driver {
    /// Frees the live region at `base` as the driver does: after waiting for the context that owns it.
    pub fn free_after_wait(&mut self, base: u64, deed: &str) -> Result {
        let Region {
            context, buffer_id, ..
        } = *self.regions.at(base)?;
        self.refuse_unsafe_call()?;
        self.wait_for_context(context);
        ensure(
            self.regions.at(base)?.buffer_id == buffer_id,
            Error::INVALID_VALUE,
        )?;
        self.free_now(base, deed);
        Ok(())
    }
}
