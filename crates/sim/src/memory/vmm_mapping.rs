//! The virtual memory API's address side: reservations, mappings and access.

use super::location::{Grant, Location};
use super::region::{Kind, Region};
use super::space::{Span, WIDE};
use super::{HOST_PAGE, PAGE, physical::Block, round_up, vmm::supported};
use crate::prelude::*;
use cuota_sim_machine::mapping::Mapping;

impl State {
    /// The bases of the whole mappings that make up a range.
    fn mappings(&self, address: u64, size: u64) -> Result<Vec<u64>> {
        supported()?;
        let regions = self
            .regions
            .covering(address, size)
            .ok_or(Error::INVALID_VALUE)?;
        let (first, last) = (regions[0], regions[regions.len() - 1]);
        ensure(
            first.is_mapping() && first.base == address && last.end() == address + size,
            Error::INVALID_VALUE,
        )?;
        Ok(regions.iter().map(|region| region.base).collect())
    }

    fn set_access(&mut self, base: u64, place: usize, flags: u8) -> Result {
        let Some(Region {
            size,
            kind: Kind::Mapped { allocation, access },
            ..
        }) = self.regions.live_mut(base)
        else {
            return Err(Error::INVALID_VALUE);
        };
        if place == HOST && (flags == 0) != (access[HOST] == 0) {
            ensure(allocation.memory.place() == HOST, Error::NOT_SUPPORTED)?;
            // SAFETY: the addresses belong to this mapping, and the driver keeps no reference into them.
            unsafe {
                match flags {
                    0 => Mapping::hide(base, *size),
                    _ => allocation
                        .memory
                        .show_at(base, allocation.properties.note())?,
                }
            }
        }
        access[place] = flags;
        Ok(())
    }

    /// An unmap waits for nothing, and the driver cannot tell what a kernel will touch.
    fn fault_if_device_is_busy(&self, region: &Region) {
        let Kind::Mapped { access, .. } = &region.kind else {
            return;
        };
        for (queue, work) in self.pending() {
            if work.touches_memory()
                && (access[queue.device] != 0 || region.place() == queue.device)
            {
                fault!(
                    "cuMemUnmap of {:#x} while {work} is pending on its device",
                    region.base
                );
            }
        }
    }
}

entries! { locked:
    [cuMemAddressReserve 10020] fn(driver, out: Out<u64>, size: u64, alignment: u64, hint: u64, flags: u64) {
        supported()?;
        ensure(size > 0 && (size | hint).is_multiple_of(HOST_PAGE), Error::INVALID_VALUE)?;
        ensure(flags == 0 && (alignment == 0 || alignment.is_power_of_two()), Error::INVALID_VALUE)?;
        let alignment = round_up(alignment.max(PAGE), PAGE)?;
        let hint = if hint.is_multiple_of(alignment) { hint } else { 0 };
        out.fill(|| {
            let span = Span::new(&WIDE, round_up(size, HOST_PAGE)?, alignment, hint)?;
            Ok(driver.vmm.reservations.entry(span.base).or_insert(span).base)
        })
    }

    [cuMemAddressFree 10020] fn(driver, address: u64, size: u64) {
        supported()?;
        let is_whole = driver.vmm.reservation_around(address) == Some((address, size));
        ensure(is_whole && !driver.regions.overlap(address, size), Error::INVALID_VALUE)?;
        driver.vmm.reservations.remove(&address);
        Ok(())
    }

    [cuMemMap 10020] fn(driver, address: u64, size: u64, offset: u64, handle: Handle, flags: u64) {
        supported()?;
        let allocation = Rc::clone(driver.vmm.allocation(handle)?);
        let (base, reserved) = driver.vmm.reservation_around(address).ok_or(Error::INVALID_VALUE)?;
        ensure(flags == 0 && (address | size).is_multiple_of(PAGE), Error::INVALID_VALUE)?;
        ensure(size > 0 && size <= allocation.memory.size, Error::INVALID_VALUE)?;
        ensure(offset == 0 && size == allocation.memory.size, Error::NOT_SUPPORTED)?;
        ensure(address + size <= base + reserved && !driver.regions.overlap(address, size), Error::INVALID_VALUE)?;
        let block = Block { base: address, memory: Rc::clone(&allocation.memory), _span: None };
        driver.regions.insert(Region::new(block, size, Kind::Mapped { allocation, access: [0; PLACES] }, 0));
        Ok(())
    }

    [cuMemUnmap 10020] fn(driver, address: u64, size: u64) {
        for base in driver.mappings(address, size)? {
            if settings().strict_unmap {
                driver.fault_if_device_is_busy(driver.regions.at(base)?);
            }
            driver.set_access(base, HOST, 0)?;
            driver.free_now(base, "cuMemUnmap");
        }
        Ok(())
    }

    [cuMemSetAccess 10020] fn(driver, address: u64, size: u64, grants: In<Grant>, count: usize) {
        let (mappings, grants) = (driver.mappings(address, size)?, driver.grants(grants, count)?);
        for base in mappings {
            grants.iter().try_for_each(|(place, flags)| driver.set_access(base, *place, *flags))?;
        }
        Ok(())
    }

    [cuMemGetAccess 10020] fn(driver, out: Out<u64>, location: In<Location>, address: u64) {
        let place = driver.place(location.get()?)?;
        match driver.regions.live(address).map(|region| &region.kind) {
            Some(Kind::Mapped { access, .. }) => out.set(access[place].into()),
            _ => Err(Error::INVALID_VALUE),
        }
    }
}
