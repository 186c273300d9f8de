//! Allocation through the ABIs of before CUDA 3.2, whose pointers and sizes have 32 bits. Their copies and arrays
//! stand beside the current ones.

use super::{region::Kind, space::NARROW};
use crate::prelude::*;

fn narrow(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

entries! { locked:
    [cuMemAlloc 2000] fn(driver, out: Out<u32>, size: u32) {
        out.fill(|| driver.allocate_here(size.into(), Kind::Device, &NARROW).map(narrow))
    }

    [cuMemAllocPitch 2000] fn(driver, out: Out<u32>, pitch: Out<u32>, width: u32, rows: u32, element: u32) {
        ensure(!out.is_null() && !pitch.is_null(), Error::INVALID_VALUE)?;
        let rows = driver.allocate_rows(width.into(), rows.into(), element, &NARROW)?;
        pitch.offer(narrow(rows.1));
        out.set(narrow(rows.0))
    }

    [cuMemFree 2000] fn(driver, address: u32) {
        driver.free(address.into())
    }

    [cuMemAllocHost 2000] fn(driver, out: Out<u64>, size: u32) {
        out.fill(|| driver.allocate_pinned(size.into(), 0))
    }

    [cuMemGetInfo 2000] fn(driver, free: Out<u32>, total: Out<u32>) {
        let info = driver.memory_info()?;
        free.offer(narrow(info.0));
        total.offer(narrow(info.1));
        Ok(())
    }

    [cuDeviceTotalMem 2000] fn(driver, out: Out<u32>, ordinal: i32) {
        out.set(narrow(settings().capacity(driver.device(ordinal)?)))
    }

    [cuMemGetAddressRange 2000] fn(driver, base: Out<u32>, size: Out<u32>, address: u32) {
        let range = driver.address_range(address.into())?;
        base.offer(narrow(range.0));
        size.offer(narrow(range.1));
        Ok(())
    }
}
