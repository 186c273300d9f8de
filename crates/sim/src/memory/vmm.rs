//! The virtual memory API's physical side: handles, and their export and import.

use super::physical::{Charge, Memory};
use super::region::Kind;
use super::{HOST_PAGE, PAGE, location::Location, space::Span};
use crate::prelude::*;
use cuota_sim_machine::shares::{self, Label};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::{fs::File, mem::ManuallyDrop};

pub const PINNED: u32 = 1;
const POSIX_DESCRIPTOR: u32 = 1;
const DMA_BUF: u32 = 1;

/// `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    kind: u32,
    pub handle_types: u32,
    location: Location,
    win32: u64,
    /// Compression, RDMA, two bytes of usage, and four reserved.
    flags: [u8; 8],
}

impl Properties {
    pub fn is_rdma_capable(&self) -> bool {
        self.flags[1] != 0
    }

    /// What an importer cannot work out for itself.
    pub fn note(&self) -> u64 {
        u64::from_le_bytes(self.flags)
    }
}

pub struct Allocation {
    handle: Handle,
    pub memory: Rc<Memory>,
    pub properties: Properties,
}

#[derive(Default)]
pub struct Vmm {
    /// Handles that the program holds, and how many times.
    handles: BTreeMap<Handle, (Rc<Allocation>, u32)>,
    pub reservations: BTreeMap<u64, Span>,
}

impl Vmm {
    pub fn allocation(&self, handle: Handle) -> Result<&Rc<Allocation>> {
        self.handles
            .get(&handle)
            .map(|held| &held.0)
            .ok_or(Error::INVALID_VALUE)
    }

    fn retain(&mut self, allocation: Rc<Allocation>) -> Handle {
        let handle = allocation.handle;
        self.handles.entry(handle).or_insert((allocation, 0)).1 += 1;
        handle
    }

    fn add(&mut self, memory: Memory, properties: Properties) -> Handle {
        self.retain(Rc::new(Allocation {
            handle: unique(),
            memory: Rc::new(memory),
            properties,
        }))
    }

    pub fn has_shared_handles(&self) -> bool {
        let mut handles = self.handles.values();
        handles.any(|(allocation, _)| allocation.memory.is_shared())
    }

    /// Base and size.
    pub fn reservation_around(&self, address: u64) -> Option<(u64, u64)> {
        let (_, span) = self.reservations.range(..=address).next_back()?;
        (address < span.base + span.size).then_some((span.base, span.size))
    }
}

pub fn supported() -> Result {
    ensure(settings().vmm, Error::NOT_SUPPORTED)
}

pub fn host_handles_since(version: i32) -> bool {
    settings().vmm && settings().host_vmm && settings().driver_version >= version
}

impl State {
    fn place_for(&self, properties: &Properties) -> Result<usize> {
        supported()?;
        ensure(
            properties.kind == PINNED && properties.win32 == 0,
            Error::INVALID_VALUE,
        )?;
        let place = self.place(properties.location)?;
        ensure(place != HOST || settings().host_vmm, Error::NOT_SUPPORTED)?;
        ensure(
            properties.handle_types <= POSIX_DESCRIPTOR,
            Error::NOT_SUPPORTED,
        )?;
        let is_exportable = properties.handle_types != 0;
        ensure(
            !is_exportable || properties.location.kind != Location::HOST,
            Error::INVALID_VALUE,
        )?;
        Ok(place)
    }
}

/// A descriptor that keeps `memory` alive until it is closed.
fn export(memory: &Memory, note: u64) -> Result<i32> {
    shares::hold(memory.share(note)?)
        .map(File::into_raw_fd)
        .map_err(|_| Error::OPERATING_SYSTEM)
}

entries! { locked:
    [cuMemGetAllocationGranularity 10020] fn(driver, out: Out<u64>, properties: In<Properties>, option: u32) {
        driver.place_for(&properties.get()?)?;
        ensure(option <= 1, Error::INVALID_VALUE)?;
        out.set(PAGE)
    }

    [cuMemCreate 10020] fn(driver, out: Out<Handle>, size: u64, properties: In<Properties>, flags: u64) {
        let properties = properties.get()?;
        let place = driver.place_for(&properties)?;
        ensure(size > 0 && size.is_multiple_of(PAGE) && flags == 0, Error::INVALID_VALUE)?;
        ensure(properties.location.kind != Location::HOST_NUMA || !settings().numa_denied, Error::INVALID_VALUE)?;
        out.fill(|| Ok(driver.vmm.add(Memory::new(size, Charge::of(place, size)?), properties)))
    }

    [cuMemRelease 10020] fn(driver, handle: Handle) {
        supported()?;
        match driver.vmm.handles.get_mut(&handle).ok_or(Error::INVALID_VALUE)? {
            (_, 1) => drop(driver.vmm.handles.remove(&handle)),
            (_, count) => *count -= 1,
        }
        Ok(())
    }

    [cuMemRetainAllocationHandle 11000] fn(driver, out: Out<Handle>, address: u64) {
        let Some(Kind::Mapped { allocation, .. }) = driver.regions.live(address).map(|region| &region.kind) else {
            return Err(Error::INVALID_VALUE);
        };
        let allocation = Rc::clone(allocation);
        out.fill(|| Ok(driver.vmm.retain(allocation)))
    }

    [cuMemGetAllocationPropertiesFromHandle 10020] fn(driver, out: Out<Properties>, handle: Handle) {
        out.set(driver.vmm.allocation(handle)?.properties)
    }

    [cuMemExportToShareableHandle 10020] fn(driver, out: Out<i32>, handle: Handle, kind: u32, flags: u64) {
        let Allocation { memory, properties, .. } = &**driver.vmm.allocation(handle)?;
        ensure(kind == POSIX_DESCRIPTOR && properties.handle_types == kind && flags == 0, Error::INVALID_VALUE)?;
        out.fill(|| export(memory, properties.note()))
    }

    [cuMemImportFromShareableHandle 10020] fn(driver, out: Out<Handle>, descriptor: i32, kind: u32) {
        supported()?;
        ensure(kind == POSIX_DESCRIPTOR, Error::NOT_SUPPORTED)?;
        ensure(descriptor >= 0, Error::INVALID_VALUE)?;
        // SAFETY: the descriptor is only borrowed, and a closed one makes the read fail.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        let label = Label::read(&file).map_err(|_| Error::INVALID_VALUE)?;
        let location = match label.place {
            HOST => Location { kind: Location::HOST_NUMA, id: 0 },
            device => Location::device(driver.ordinal(device).ok_or(Error::INVALID_DEVICE)?),
        };
        let flags = label.note.to_le_bytes();
        let properties = Properties { kind: PINNED, handle_types: kind, location, win32: 0, flags };
        out.fill(|| Ok(driver.vmm.add(Memory::import(&file, &label)?, properties)))
    }

    // The descriptor pins the first physical allocation of the range, and cannot be used for anything else.
    [cuMemGetHandleForAddressRange 11070] fn(driver, out: Out<i32>, address: u64, size: u64, kind: u32, flags: u64) {
        ensure(kind == DMA_BUF && flags <= 1, Error::INVALID_VALUE)?;
        ensure(size > 0 && (address | size).is_multiple_of(HOST_PAGE), Error::INVALID_VALUE)?;
        let regions = driver.regions.covering(address, size).ok_or(Error::INVALID_VALUE)?;
        let describe = |index: usize| match &regions[index].kind {
            _ if regions[index].place() == HOST => None,
            Kind::Device => Some((regions[index].place(), 0, 0)),
            Kind::Mapped { allocation, .. } => {
                Some((regions[index].place(), allocation.properties.handle_types, allocation.properties.note()))
            }
            _ => None,
        };
        let first = describe(0).ok_or(Error::INVALID_VALUE)?;
        ensure((1..regions.len()).all(|index| describe(index) == Some(first)), Error::INVALID_VALUE)?;
        out.fill(|| export(&regions[0].block.memory, first.2))
    }
}
