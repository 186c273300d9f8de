//! The entry points of stream-ordered pools, and of the memory for graphs.

use super::location::{Grant, Location, READ_WRITE};
use super::pool::{Pool, Role};
use super::vmm::PINNED;
use crate::prelude::*;

const MANAGED: u32 = 2;

const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_CURRENT: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED_CURRENT: u32 = 7;
const USED_HIGH: u32 = 8;

/// The start of `CUmemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    win32: u64,
    max_size: u64,
}

impl Pool {
    fn attribute(&self, attribute: u32, out: Out<u64>) -> Result {
        match attribute {
            1..=3 => out.cast().set(self.reuse_policies[attribute as usize - 1]),
            RELEASE_THRESHOLD => out.set(self.threshold),
            RESERVED_CURRENT => out.set(self.reserved.bytes()),
            RESERVED_HIGH => out.set(self.reserved_high),
            USED_CURRENT => out.set(self.used),
            USED_HIGH => out.set(self.used_high),
            _ if settings().driver_version < 13020 => Err(Error::INVALID_VALUE),
            9 => out.cast().set(if self.reserved.managed {
                MANAGED
            } else {
                PINNED
            }),
            10 | 14 => out.cast().set(0_u32), // export types, decompression
            11 => out.cast().set(self.location.id),
            12 => out.cast().set(self.location.kind),
            13 => out.set(self.max_size),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    fn set_attribute(&mut self, attribute: u32, value: In<u64>) -> Result {
        match attribute {
            1..=3 => self.reuse_policies[attribute as usize - 1] = value.cast().get()?,
            RELEASE_THRESHOLD => self.threshold = value.get()?,
            RESERVED_HIGH if value.get()? == 0 => self.reserved_high = self.reserved.bytes(),
            USED_HIGH if value.get()? == 0 => self.used_high = self.used,
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }
}

impl State {
    /// The place of a kind of pool, and whether it is managed.
    fn pool_key(&self, location: Location, kind: u32) -> Result<(usize, bool)> {
        let managed = kind == MANAGED && settings().driver_version >= 13000;
        ensure(managed || kind == PINNED, Error::INVALID_VALUE)?;
        let place = if managed && location.kind == 0 {
            self.device(0)?
        } else {
            self.place(location)?
        };
        Ok((place, managed))
    }

    fn default_pool(&mut self, location: Location, kind: u32) -> Result<Handle> {
        let (place, managed) = self.pool_key(location, kind)?;
        Ok(self.pools.built_in(Role::Default, location, place, managed))
    }

    fn current_pool(&mut self, location: Location, kind: u32) -> Result<Handle> {
        let chosen = self
            .pools
            .chosen
            .get(&self.pool_key(location, kind)?)
            .copied();
        chosen.map_or_else(|| self.default_pool(location, kind), Ok)
    }

    fn choose_pool(&mut self, location: Location, kind: u32, handle: Handle) -> Result {
        let key = self.pool_key(location, kind)?;
        let reserved = &self.pools.get(handle)?.reserved;
        ensure(
            key == (reserved.place, reserved.managed),
            Error::INVALID_VALUE,
        )?;
        self.pools.chosen.insert(key, handle);
        Ok(())
    }

    pub fn graph_pool(&mut self, location: Location) -> Result<Handle> {
        let place = self.place(location)?;
        Ok(self.pools.built_in(Role::Graphs, location, place, false))
    }

    fn graph_memory(&mut self, ordinal: i32) -> Result<&mut Pool> {
        let handle = self.graph_pool(Location::device(ordinal))?;
        self.pools.get(handle)
    }

    fn allocate_async(&mut self, size: u64, handle: Handle, stream: Handle) -> Result<u64> {
        let location = self.pools.get(handle)?.location;
        if size == 0 {
            return Ok(0);
        }
        if self.is_captured(stream)? {
            return self.capture_allocation(stream, location, size);
        }
        let block = self.pools.get(handle)?.block(size)?;
        self.take_from_pool(handle, block, size, stream)
    }
}

/// The pool attribute that answers a `CUgraphMem_attribute`.
fn graph_attribute(attribute: u32) -> Result<u32> {
    let attributes = [USED_CURRENT, USED_HIGH, RESERVED_CURRENT, RESERVED_HIGH];
    attributes
        .get(attribute as usize)
        .copied()
        .ok_or(Error::INVALID_VALUE)
}

entries! { locked:
    [cuMemAllocAsync 11020 ptsz 11020] fn(driver, out: Out<u64>, size: u64, stream: Handle) {
        let stream = driver.stream(stream)?;
        let ordinal = driver.ordinal_of_stream(stream)?;
        let pool = driver.current_pool(Location::device(ordinal), PINNED)?;
        out.fill(|| driver.allocate_async(size, pool, stream))
    }

    [cuMemAllocFromPoolAsync 11020 ptsz 11020] fn(driver, out: Out<u64>, size: u64, pool: Handle, stream: Handle) {
        let stream = driver.stream(stream)?;
        out.fill(|| driver.allocate_async(size, pool, stream))
    }

    [cuMemFreeAsync 11020 ptsz 11020] fn(driver, address: u64, stream: Handle) {
        let stream = driver.stream(stream)?;
        match address {
            0 => Ok(()),
            _ if driver.is_captured(stream)? => driver.capture_free(stream, address),
            _ => driver.free_in_stream(address, stream),
        }
    }

    [cuMemPoolCreate 11020] fn(driver, out: Out<Handle>, properties: In<Properties>) {
        let Properties { kind, handle_types, location, max_size, .. } = properties.get()?;
        let (place, managed) = driver.pool_key(location, kind)?;
        ensure(handle_types == 0, Error::NOT_SUPPORTED)?;
        let mut pool = Pool::new(Role::Created, location, place, managed);
        pool.max_size = max_size;
        out.fill(|| Ok(register(&mut driver.pools.all, pool)))
    }

    [cuMemPoolDestroy 11020] fn(driver, handle: Handle) {
        let pool = driver.pools.get(handle)?;
        ensure(pool.role == Role::Created, Error::INVALID_VALUE)?;
        pool.role = Role::Destroyed;
        driver.pools.chosen.retain(|_, chosen| *chosen != handle);
        driver.pools.settle(handle);
        Ok(())
    }

    [cuMemPoolTrimTo 11020] fn(driver, pool: Handle, keep: u64) {
        driver.pools.get(pool).map(|pool| pool.trim_to(keep))
    }

    [cuMemPoolGetAttribute 11020] fn(driver, pool: Handle, attribute: u32, out: Out<u64>) {
        driver.pools.get(pool)?.attribute(attribute, out)
    }

    [cuMemPoolSetAttribute 11020] fn(driver, pool: Handle, attribute: u32, value: In<u64>) {
        driver.pools.get(pool)?.set_attribute(attribute, value).map(|()| driver.pools.settle(pool))
    }

    [cuMemPoolSetAccess 11020] fn(driver, pool: Handle, grants: In<Grant>, count: usize) {
        let grants = driver.grants(grants, count)?;
        let pool = driver.pools.get(pool)?;
        let demotes_owner = |(place, flags): &(usize, u8)| *place == pool.reserved.place && *flags != READ_WRITE;
        ensure(!grants.iter().any(demotes_owner), Error::INVALID_VALUE)?;
        grants.into_iter().for_each(|(place, flags)| pool.access[place] = flags);
        Ok(())
    }

    [cuMemPoolGetAccess 11020] fn(driver, out: Out<u32>, pool: Handle, location: In<Location>) {
        let place = driver.place(location.get()?)?;
        out.set(driver.pools.get(pool)?.access[place].into())
    }

    [cuDeviceGetDefaultMemPool 11020] fn(driver, out: Out<Handle>, ordinal: i32) {
        out.set(driver.default_pool(Location::device(ordinal), PINNED)?)
    }

    [cuDeviceGetMemPool 11020] fn(driver, out: Out<Handle>, ordinal: i32) {
        out.set(driver.current_pool(Location::device(ordinal), PINNED)?)
    }

    [cuDeviceSetMemPool 11020] fn(driver, ordinal: i32, pool: Handle) {
        driver.choose_pool(Location::device(ordinal), PINNED, pool)
    }

    [cuMemGetDefaultMemPool 13000] fn(driver, out: Out<Handle>, location: In<Location>, kind: u32) {
        out.set(driver.default_pool(location.get()?, kind)?)
    }

    [cuMemGetMemPool 13000] fn(driver, out: Out<Handle>, location: In<Location>, kind: u32) {
        out.set(driver.current_pool(location.get()?, kind)?)
    }

    [cuMemSetMemPool 13000] fn(driver, location: In<Location>, kind: u32, pool: Handle) {
        driver.choose_pool(location.get()?, kind, pool)
    }

    [cuDeviceGetGraphMemAttribute 11040] fn(driver, ordinal: i32, attribute: u32, out: Out<u64>) {
        driver.graph_memory(ordinal)?.attribute(graph_attribute(attribute)?, out)
    }

    [cuDeviceSetGraphMemAttribute 11040] fn(driver, ordinal: i32, attribute: u32, value: In<u64>) {
        driver.graph_memory(ordinal)?.set_attribute(graph_attribute(attribute)?, value)
    }

    [cuDeviceGraphMemTrim 11040] fn(driver, ordinal: i32) {
        driver.graph_memory(ordinal).map(|pool| pool.trim_to(0))
    }
}
