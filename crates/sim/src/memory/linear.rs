//! `cuMemAlloc` and its relatives. Above 1 MiB a request gets a block of its own, rounded to 2 MiB. Smaller ones are
//! packed first fit, oldest page first, into pages that go back when empty.

use super::physical::{Block, Charge, Memory};
use super::region::{Kind, Region};
use super::space::{Space, WIDE};
use super::{ALIGNMENT, PAGE, holes::Holes, round_up};
use crate::prelude::*;
use cuota_sim_machine::accounts::accounts;

const LARGEST_PACKED: u64 = MIB;

/// Only allocations of one context, both managed or neither, and of one address space share a page.
type Family = (Handle, bool, *const Space);

struct Page {
    family: Family,
    block: Block,
    holes: Holes,
}

#[derive(Default)]
pub struct Pages {
    /// By the id of their memory, which grows with time.
    all: BTreeMap<u64, Page>,
    /// The largest hole of each page that has one.
    room: BTreeMap<(Family, u64), u64>,
}

impl Pages {
    fn take(
        &mut self,
        family: Family,
        size: u64,
        new_page: impl FnOnce() -> Result<Block>,
    ) -> Result<(Block, u64)> {
        let fit = self
            .room
            .range((family, 0)..(family, u64::MAX))
            .find(|(_, room)| **room >= size);
        let page = match fit.and_then(|((_, id), _)| self.all.get_mut(id)) {
            Some(page) => page,
            None => {
                let block = new_page()?;
                let holes = Holes::new(block.base..block.base + PAGE);
                self.all.entry(block.memory.id).or_insert(Page {
                    family,
                    block,
                    holes,
                })
            }
        };
        let taken = (
            page.block.clone(),
            page.holes.take(size, ALIGNMENT).expect("the page has room"),
        );
        self.note_room(taken.0.memory.id);
        Ok(taken)
    }

    /// Does nothing for a region that is not in a shared page.
    pub fn give_back(&mut self, region: &Region) {
        if let Some(page) = self.all.get_mut(&region.block.memory.id) {
            page.holes
                .give(region.base, region.size.next_multiple_of(ALIGNMENT));
            self.note_room(region.block.memory.id);
        }
    }

    fn note_room(&mut self, id: u64) {
        let (key, room) = ((self.all[&id].family, id), self.all[&id].holes.largest());
        match room {
            0 | PAGE => self.room.remove(&key),
            _ => self.room.insert(key, room),
        };
        if room == PAGE {
            self.all.remove(&id);
        }
    }
}

impl State {
    pub fn allocate(
        &mut self,
        context: Handle,
        size: u64,
        kind: Kind,
        space: &'static Space,
    ) -> Result<u64> {
        let (device, managed) = (self.context(context)?.device, matches!(kind, Kind::Managed));
        let new_block = |size| {
            Block::new(
                Memory::new(size, Charge::none(device, managed).sized(size)?),
                space,
            )
        };
        let (block, base) = if size > LARGEST_PACKED {
            new_block(round_up(size, PAGE)?).map(|block| (block.clone(), block.base))?
        } else {
            self.regions.pages.take(
                (context, managed, space),
                round_up(size, ALIGNMENT)?,
                || new_block(PAGE),
            )?
        };
        Ok(self.regions.insert(Region {
            base,
            ..Region::new(block, size, kind, context)
        }))
    }

    /// The context of an allocation that the program asks for, if the request may go ahead.
    pub fn admit_allocation(&mut self, size: u64) -> Result<Handle> {
        let context = self.current()?;
        ensure(size > 0, Error::INVALID_VALUE)?;
        self.refuse_unsafe_call().map(|()| context)
    }

    pub fn allocate_here(&mut self, size: u64, kind: Kind, space: &'static Space) -> Result<u64> {
        let context = self.admit_allocation(size)?;
        self.allocate(context, size, kind, space)
    }

    /// Returns the address and the pitch.
    pub fn allocate_rows(
        &mut self,
        width: u64,
        rows: u64,
        element: u32,
        space: &'static Space,
    ) -> Result<(u64, u64)> {
        self.current()?;
        ensure([4, 8, 16].contains(&element), Error::INVALID_VALUE)?;
        let pitch = round_up(width, ALIGNMENT)?;
        Ok((
            self.allocate_here(pitch.saturating_mul(rows), Kind::Device, space)?,
            pitch,
        ))
    }

    /// Free and total.
    pub fn memory_info(&self) -> Result<(u64, u64)> {
        let device = self.context(0)?.device;
        let total = settings().capacity(device);
        Ok((total.saturating_sub(accounts().used(device)), total))
    }

    pub fn address_range(&self, address: u64) -> Result<(u64, u64)> {
        self.current()?;
        Ok(self
            .regions
            .live(address)
            .ok_or(Error::NOT_FOUND)?
            .range_around(address))
    }

    /// Advice and prefetching move nothing, since managed memory always counts on its first device.
    fn accept_hint(&self, address: u64, size: u64) -> Result {
        let region = self
            .regions
            .live(address)
            .filter(|region| region.is_managed());
        ensure(
            region.is_some_and(|region| size <= region.end() - address),
            Error::INVALID_VALUE,
        )
    }
}

impl Driver {
    pub fn free(&mut self, address: u64) -> Result {
        if address == 0 {
            return Ok(());
        }
        match self.regions.at(address)?.kind {
            Kind::Device | Kind::Managed => self.free_after_wait(address, "cuMemFree"),
            Kind::Pooled { .. } => self
                .refuse_unsafe_call()
                .and_then(|()| self.free_pooled_now(address)),
            _ => Err(Error::INVALID_VALUE),
        }
    }
}

entries! { locked:
    [cuMemAlloc_v2 3020] fn(driver, out: Out<u64>, size: u64) {
        out.fill(|| driver.allocate_here(size, Kind::Device, &WIDE))
    }

    [cuMemAllocPitch_v2 3020] fn(driver, out: Out<u64>, pitch: Out<u64>, width: u64, rows: u64, element: u32) {
        ensure(!out.is_null() && !pitch.is_null(), Error::INVALID_VALUE)?;
        let rows = driver.allocate_rows(width, rows, element, &WIDE)?;
        pitch.offer(rows.1);
        out.set(rows.0)
    }

    [cuMemAllocManaged 6000] fn(driver, out: Out<u64>, size: u64, attach: u32) {
        ensure([1, 2].contains(&attach), Error::INVALID_VALUE)?;
        out.fill(|| driver.allocate_here(size, Kind::Managed, &WIDE))
    }

    [cuMemFree_v2 3020] fn(driver, address: u64) {
        driver.free(address)
    }

    [cuMemGetInfo_v2 3020] fn(driver, free: Out<u64>, total: Out<u64>) {
        let info = driver.memory_info()?;
        free.offer(info.0);
        total.offer(info.1);
        Ok(())
    }

    [cuMemGetAddressRange_v2 3020] fn(driver, base: Out<u64>, size: Out<u64>, address: u64) {
        let range = driver.address_range(address)?;
        base.offer(range.0);
        size.offer(range.1);
        Ok(())
    }

    [cuMemAdvise 8000, cuMemAdvise_v2 12020, cuMemPrefetchAsync 8000 ptsz 8000, cuMemPrefetchAsync_v2 12020 ptsz 12020]
    fn(driver, address: u64, size: u64) {
        driver.accept_hint(address, size)
    }

    [cuStreamAttachMemAsync 6000 ptsz 7000] fn(driver, stream: Handle, address: u64, size: u64) {
        driver.stream(stream)?;
        driver.accept_hint(address, size)
    }
}
