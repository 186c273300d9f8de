//! Pointer attributes.

use super::region::{Kind, Region};
use crate::prelude::*;

const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const P2P_TOKENS: u32 = 5;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_LEGACY_IPC_CAPABLE: u32 = 10;
const RANGE_START_ADDR: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const ALLOWED_HANDLE_TYPES: u32 = 14;
const IS_RDMA_CAPABLE: u32 = 15;
const ACCESS_FLAGS: u32 = 16;
const MEMPOOL_HANDLE: u32 = 17;
const MAPPING_SIZE: u32 = 18;
const MAPPING_BASE_ADDR: u32 = 19;
const MEMORY_BLOCK_ID: u32 = 20;
const IS_HW_DECOMPRESS_CAPABLE: u32 = 21;
const LOCALITY_DOMAIN_ORDINAL: u32 = 22;

fn check(attribute: u32) -> Result {
    let last = match settings().driver_version {
        ..12080 => MEMORY_BLOCK_ID,
        12080..13040 => IS_HW_DECOMPRESS_CAPABLE,
        13040.. => LOCALITY_DOMAIN_ORDINAL,
    };
    ensure((CONTEXT..=last).contains(&attribute), Error::INVALID_VALUE)
}

/// Writes exactly as many bytes as the attribute's type has.
fn store(attribute: u32, value: u64, out: &Out<u64>) -> Result {
    match attribute {
        P2P_TOKENS => out.cast().set([value, 0]),
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START_ADDR | RANGE_SIZE => {
            out.set(value)
        }
        ALLOWED_HANDLE_TYPES | MEMPOOL_HANDLE | MAPPING_SIZE | MAPPING_BASE_ADDR
        | MEMORY_BLOCK_ID => out.set(value),
        _ => out.cast().set(value as u32),
    }
}

impl State {
    /// `None` if the pointer is unknown, or the attribute does not apply to it.
    fn pointer_attribute(&self, attribute: u32, address: u64) -> Option<u64> {
        let region = self.regions.live(address)?;
        let (memory, is_plain) = (&region.block.memory, matches!(region.kind, Kind::Device));
        let properties = match &region.kind {
            Kind::Mapped { allocation, .. } => Some(allocation.properties),
            _ => None,
        };
        let range = self
            .vmm
            .reservation_around(address)
            .unwrap_or(region.range_around(address));
        Some(match attribute {
            CONTEXT => region.context,
            MEMORY_TYPE => 1 + u64::from(region.place() != HOST),
            DEVICE_POINTER => address,
            HOST_POINTER => region.is_host_visible().then_some(address)?,
            P2P_TOKENS => is_plain.then_some(memory.id)?,
            SYNC_MEMOPS => region.sync_memops.into(),
            BUFFER_ID => region.buffer_id,
            IS_MANAGED => region.is_managed().into(),
            DEVICE_ORDINAL => self.ordinal_of(region).unwrap_or(0) as u64,
            IS_LEGACY_IPC_CAPABLE => is_plain.into(),
            RANGE_START_ADDR => range.0,
            RANGE_SIZE => range.1,
            MAPPED => 1,
            ALLOWED_HANDLE_TYPES => {
                properties.map_or(0, |properties| properties.handle_types.into())
            }
            IS_RDMA_CAPABLE => properties
                .map_or(is_plain, |properties| properties.is_rdma_capable())
                .into(),
            ACCESS_FLAGS => self.kernel_access(self.current().ok()?, region).into(),
            MEMPOOL_HANDLE => self.pools.public_handle(region),
            MAPPING_SIZE => memory.size,
            MAPPING_BASE_ADDR => region.block.base,
            MEMORY_BLOCK_ID => memory.id,
            LOCALITY_DOMAIN_ORDINAL => u32::MAX.into(),
            _ => 0,
        })
    }

    fn ordinal_of(&self, region: &Region) -> Option<i32> {
        self.ordinal(region.place())
            .or_else(|| self.ordinal(self.contexts.get(&region.context)?.device))
    }
}

entries! { locked:
    [cuPointerGetAttribute 4000] fn(driver, out: Out<u64>, attribute: u32, address: u64) {
        check(attribute)?;
        store(attribute, driver.pointer_attribute(attribute, address).ok_or(Error::INVALID_VALUE)?, &out)
    }

    [cuPointerGetAttributes 7000] fn(driver, count: u32, attributes: In<u32>, outs: In<Out<u64>>, address: u64) {
        ensure(count > 0, Error::INVALID_VALUE)?;
        let attributes = attributes.list(count as usize)?;
        attributes.iter().try_for_each(|attribute| check(*attribute))?;
        for (attribute, out) in attributes.into_iter().zip(outs.list(count as usize)?) {
            store(attribute, driver.pointer_attribute(attribute, address).unwrap_or(0), &out)?;
        }
        Ok(())
    }

    [cuPointerSetAttribute 6000] fn(driver, value: In<u8>, attribute: u32, address: u64) {
        ensure(attribute == SYNC_MEMOPS, Error::INVALID_VALUE)?;
        let region = driver.regions.live_mut(address).ok_or(Error::INVALID_VALUE)?;
        ensure(!region.is_mapping(), Error::NOT_SUPPORTED)?;
        region.sync_memops = value.get()? != 0;
        Ok(())
    }
}
