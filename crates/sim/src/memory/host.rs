//! Pinned host memory. Every device reaches it at its host address.

use super::physical::{Block, Charge, Memory};
use super::region::{Kind, Region};
use super::{HOST_PAGE, round_up};
use crate::prelude::*;

const DEVICE_MAP: u32 = 2;

impl State {
    pub fn allocate_pinned(&mut self, size: u64, flags: u32) -> Result<u64> {
        ensure(flags < 8, Error::INVALID_VALUE)?;
        let (context, rounded) = (self.admit_allocation(size)?, round_up(size, HOST_PAGE)?);
        let block = Block::on_host(Memory::new(rounded, Charge::of(HOST, rounded)?))?;
        let kind = Kind::Pinned {
            flags: flags | DEVICE_MAP,
            registered: false,
        };
        Ok(self.regions.insert(Region::new(block, size, kind, context)))
    }

    /// The flags of the pinned memory around `address`, and whether it is the program's own.
    fn pinned(&self, address: u64) -> Result<(u32, bool)> {
        match self.regions.live(address).map(|region| &region.kind) {
            Some(&Kind::Pinned { flags, registered }) => Ok((flags, registered)),
            _ => Err(Error::INVALID_VALUE),
        }
    }
}

entries! { locked:
    [cuMemAllocHost_v2 3020] fn(driver, out: Out<u64>, size: u64) {
        out.fill(|| driver.allocate_pinned(size, 0))
    }

    [cuMemHostAlloc 2020] fn(driver, out: Out<u64>, size: u64, flags: u32) {
        out.fill(|| driver.allocate_pinned(size, flags))
    }

    [cuMemFreeHost 2000] fn(driver, address: u64) {
        if address == 0 {
            return Ok(());
        }
        ensure(!driver.pinned(address)?.1, Error::INVALID_VALUE)?;
        driver.free_after_wait(address, "cuMemFreeHost")
    }

    [cuMemHostRegister 4000, cuMemHostRegister_v2 6050] fn(driver, address: u64, size: u64, flags: u32) {
        let context = driver.admit_allocation(size)?;
        ensure(address != 0 && flags < 16, Error::INVALID_VALUE)?;
        ensure(!driver.regions.overlap(address, size), Error::HOST_MEMORY_ALREADY_REGISTERED)?;
        let kind = Kind::Pinned { flags: flags | DEVICE_MAP, registered: true };
        driver.regions.insert(Region::new(Block::borrowed(address, size)?, size, kind, context));
        Ok(())
    }

    [cuMemHostUnregister 4000] fn(driver, address: u64) {
        ensure(matches!(driver.pinned(address), Ok((_, true))), Error::HOST_MEMORY_NOT_REGISTERED)?;
        driver.free_after_wait(address, "cuMemHostUnregister")
    }

    [cuMemHostGetDevicePointer_v2 3020] fn(driver, out: Out<u64>, address: u64, flags: u32) {
        driver.current()?;
        ensure(flags == 0 && driver.regions.live(address).is_some_and(Region::is_host_visible), Error::INVALID_VALUE)?;
        out.set(address)
    }

    [cuMemHostGetFlags 2030] fn(driver, out: Out<u32>, address: u64) {
        out.set(driver.pinned(address)?.0)
    }
}
