//! Stream-ordered memory. A pool reserves whole chunks and, like the real one, can remap them, so only its sums
//! matter. Memory for graphs is one more pool on each device, which never releases by itself.

use super::location::{Access, Location, READ_WRITE};
use super::physical::{Block, Charge, Memory};
use super::region::{Kind, Region};
use super::{ALIGNMENT, round_up, space::WIDE};
use crate::prelude::*;
use crate::work::operation::Work;
use std::sync::atomic::AtomicBool;

const CHUNK: u64 = 32 * MIB;

/// Whether the next wait must look at the release thresholds.
pub static MAY_HAVE_EXCESS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Default,
    Created,
    /// It lasts until its allocations are gone.
    Destroyed,
    Graphs,
}

pub struct Pool {
    pub role: Role,
    pub location: Location,
    pub reserved: Charge,
    pub used: u64,
    /// By stream, bytes whose free is still pending. Only that stream can reuse them.
    draining: BTreeMap<Handle, u64>,
    pub reserved_high: u64,
    pub used_high: u64,
    pub threshold: u64,
    /// 0 for no bound.
    pub max_size: u64,
    pub reuse_policies: [i32; 3],
    pub access: Access,
}

impl Pool {
    pub fn new(role: Role, location: Location, place: usize, managed: bool) -> Self {
        Self {
            role,
            location,
            reserved: Charge::none(place, managed),
            used: 0,
            draining: BTreeMap::new(),
            reserved_high: 0,
            used_high: 0,
            threshold: if role == Role::Graphs { u64::MAX } else { 0 },
            max_size: 0,
            reuse_policies: [1; 3],
            access: std::array::from_fn(|other| if other == place { READ_WRITE } else { 0 }),
        }
    }

    /// Reserves enough for `stream` to take `size` more bytes.
    pub fn make_room(&mut self, size: u64, stream: Handle) -> Result {
        let elsewhere: u64 = self
            .draining
            .iter()
            .filter(|(other, _)| **other != stream)
            .map(|(_, bytes)| bytes)
            .sum();
        let needed = round_up(self.used + elsewhere + size, CHUNK)?;
        ensure(
            self.max_size == 0 || needed <= round_up(self.max_size, CHUNK)?,
            Error::OUT_OF_MEMORY,
        )?;
        self.reserved.resize(needed.max(self.reserved.bytes()))?;
        self.reserved_high = self.reserved_high.max(self.reserved.bytes());
        Ok(())
    }

    pub fn trim_to(&mut self, keep: u64) {
        let in_use = self.used + self.draining.values().sum::<u64>();
        self.reserved.shrink_to(
            keep.min(self.reserved.bytes())
                .max(in_use)
                .next_multiple_of(CHUNK),
        );
    }

    /// Addresses and bytes for an allocation. The pool pays for them separately.
    pub fn block(&self, size: u64) -> Result<Block> {
        let charge = Charge::none(self.reserved.place, self.reserved.managed);
        Block::new(Memory::new(round_up(size, ALIGNMENT)?, charge), &WIDE)
    }
}

#[derive(Default)]
pub struct Pools {
    pub all: BTreeMap<Handle, Pool>,
    /// By place and whether it is managed, the pool that the program chose over the default one.
    pub chosen: BTreeMap<(usize, bool), Handle>,
}

impl Pools {
    /// A pool of the driver's own, made on first use.
    pub fn built_in(
        &mut self,
        role: Role,
        location: Location,
        place: usize,
        managed: bool,
    ) -> Handle {
        let is_it = |pool: &Pool| {
            (pool.role, pool.reserved.place, pool.reserved.managed) == (role, place, managed)
        };
        let found = self
            .all
            .iter()
            .find(|(_, pool)| is_it(pool))
            .map(|(handle, _)| *handle);
        found.unwrap_or_else(|| register(&mut self.all, Pool::new(role, location, place, managed)))
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut Pool> {
        self.all
            .get_mut(&handle)
            .filter(|pool| pool.role != Role::Destroyed)
            .ok_or(Error::INVALID_VALUE)
    }

    pub fn role_of(&self, region: &Region) -> Option<Role> {
        let Kind::Pooled { pool } = region.kind else {
            return None;
        };
        self.all.get(&pool).map(|pool| pool.role)
    }

    /// The pool that the program knows a region to be from, or 0.
    pub fn public_handle(&self, region: &Region) -> Handle {
        match region.kind {
            Kind::Pooled { pool } if self.role_of(region) != Some(Role::Graphs) => pool,
            _ => 0,
        }
    }

    /// What every wait ends with.
    pub fn release_excess(&mut self) {
        MAY_HAVE_EXCESS.store(false, Relaxed);
        self.all
            .values_mut()
            .for_each(|pool| pool.trim_to(pool.threshold));
    }

    /// Call after a pool has become emptier.
    pub fn settle(&mut self, handle: Handle) {
        let Some(pool) = self.all.get_mut(&handle) else {
            return;
        };
        if pool.role != Role::Destroyed {
            MAY_HAVE_EXCESS.store(true, Relaxed);
            return;
        }
        pool.trim_to(0);
        if pool.reserved.bytes() == 0 {
            self.all.remove(&handle);
        }
    }
}

/// A stream-ordered free.
#[derive(Clone, Copy)]
pub struct Free {
    base: u64,
    buffer_id: u64,
    stream: Handle,
    /// The pool and the bytes that return to it, unless the memory came from `cuMemAlloc`.
    refund: Option<(Handle, u64)>,
}

impl State {
    pub fn take_from_pool(
        &mut self,
        handle: Handle,
        block: Block,
        size: u64,
        stream: Handle,
    ) -> Result<u64> {
        let pool = self.pools.get(handle)?;
        pool.make_room(block.memory.size, stream)?;
        pool.used += block.memory.size;
        pool.used_high = pool.used_high.max(pool.used);
        Ok(self
            .regions
            .insert(Region::new(block, size, Kind::Pooled { pool: handle }, 0)))
    }

    fn begin_free(&mut self, base: u64, stream: Handle) -> Result<Free> {
        let region = self.regions.at(base)?;
        let refund = match region.kind {
            Kind::Pooled { pool } => Some((pool, region.block.memory.size)),
            Kind::Device | Kind::Managed => None,
            _ => return Err(Error::INVALID_VALUE),
        };
        let free = Free {
            base,
            buffer_id: region.buffer_id,
            stream,
            refund,
        };
        self.regions
            .by_base
            .entry(base)
            .and_modify(|region| region.freed = true);
        if let Some((pool, bytes)) = refund {
            self.pools.all.entry(pool).and_modify(|pool| {
                pool.used -= bytes;
                *pool.draining.entry(stream).or_default() += bytes;
            });
        }
        Ok(free)
    }

    pub fn finish_free(&mut self, free: Free, deed: &str) {
        // A graph that was launched again has a newer allocation at this address.
        if self
            .regions
            .by_base
            .get(&free.base)
            .is_some_and(|region| region.buffer_id == free.buffer_id)
        {
            self.free_now(free.base, deed);
        }
        if let Some((handle, bytes)) = free.refund {
            self.pools.all.entry(handle).and_modify(|pool| {
                pool.draining
                    .entry(free.stream)
                    .and_modify(|draining| *draining -= bytes);
                pool.draining.retain(|_, draining| *draining > 0);
            });
            self.pools.settle(handle);
        }
    }

    pub fn free_in_stream(&mut self, base: u64, stream: Handle) -> Result {
        let free = self.begin_free(base, stream)?;
        self.enqueue(stream, Work::Free(free), Vec::new());
        Ok(())
    }

    pub fn free_pooled_now(&mut self, base: u64) -> Result {
        self.begin_free(base, 0)
            .map(|free| self.finish_free(free, "cuMemFree"))
    }
}
