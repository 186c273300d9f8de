//! The movable pool: one range of addresses with physical pages mapped under it. A page can be replaced
//! by another, on the device or on the host, without the program noticing.

mod compact;
mod evict;
mod grow;
mod pager;
mod stream;
mod swap;

pub use pager::Pager;

use crate::driver::Driver;
use crate::gate::{Pass, Thread};
use crate::pause::{Pause, Timeout};
use crate::pool::{Allocated, Blocks, Pool};
use crate::report::{Relocations, Report};
use cuota_policy::alloc::movable::{Page, Place, bytes_of};
use cuota_policy::alloc::relocation::Summary;
use cuota_policy::alloc::{Block, Kind, Movable, Store, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use pager::LoosePage;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

pub struct MovablePool<D: Driver> {
    blocks: Blocks<D, Movable>,
    base: DeviceAddr,
    len: Bytes,
    /// Pending releases: pages that are no longer wanted and could not be given back at once.
    pending: Mutex<Vec<LoosePage>>,
    /// Held while pages are added or their access changes, so that threads that miss together add them once.
    growth: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A swap that could neither finish nor be rolled back.
    failed_swap: Option<swap::Swap>,
    /// The pool's summary when a relocation last achieved nothing.
    stalled: Option<Summary>,
    relocations: Relocations,
    /// Whether a host-backed page has been created for this context, whose device decides the NUMA node.
    made_host_page: bool,
    /// Whether a closed pool's addresses are still reserved. It is set once all its pages are pending.
    still_reserved: Option<bool>,
}

impl<D: Driver> MovablePool<D> {
    /// `base` and `len` are the addresses that were reserved for the table in `blocks`.
    pub(crate) fn new(blocks: Blocks<D, Movable>, base: DeviceAddr, len: Bytes) -> Self {
        let (pending, growth, state) = Default::default();
        Self {
            blocks,
            base,
            len,
            pending,
            growth,
            state,
        }
    }

    /// Keeps a block's pages where they are for the rest of its life. Returns each with its address.
    pub fn guard(&self, _inside: &Pass, block: Block) -> Vec<(DeviceAddr, Page)> {
        // Marking the block is what lifts the guard when it is recycled.
        self.blocks.find(block.start, true);
        let pages = self.table().guard(block.start, block.size).into_iter();
        pages.map(|page| (self.address_of(&page), page)).collect()
    }

    /// The devices that may use the pool's memory.
    pub fn devices(&self) -> Vec<u32> {
        let users = self.blocks.context.with_peers();
        let users = self.blocks.shared.contexts(users);
        let mut devices: Vec<u32> = users.iter().map(|user| user.id.device).collect();
        devices.sort_unstable();
        devices.dedup();
        devices
    }

    /// Locks the page table. No driver call may be made while it is held.
    pub(crate) fn table(&self) -> MappedMutexGuard<'_, Movable> {
        MutexGuard::map(self.blocks.store.lock(), |store| &mut store.backing)
    }

    fn address_of(&self, page: &Page) -> DeviceAddr {
        self.base + bytes_of(&(0..page.granules.start))
    }

    /// Wraps a page that has just been taken out of the table.
    fn loose(&self, page: Page) -> LoosePage {
        let mapped_at = (page.place != Place::Buffer).then(|| self.address_of(&page));
        LoosePage { page, mapped_at }
    }

    /// Enters pages in the table. They are mapped at their own addresses.
    fn insert(&self, pages: impl IntoIterator<Item = LoosePage>) {
        let mut table = self.table();
        for loose in pages {
            table.insert(loose.page, self.blocks.shared.now_ms());
        }
    }

    /// Adds an attempt to the pool's statistics.
    pub(crate) fn record(&self, attempt: &Relocations) {
        let total = &mut self.state.lock().relocations;
        total.merge(attempt);
        total.obstacle = attempt.obstacle;
    }
}

impl<D: Driver> Pool<D> for MovablePool<D> {
    fn blocks(&self) -> &Blocks<D> {
        &self.blocks
    }

    fn grow(&self, thread: &Thread, len: Bytes, kind: Kind) -> Allocated<D> {
        // A block placed after an unused span would keep an extra granule long after the span has gone.
        if kind == Kind::Block {
            self.blocks.release_spare_spans();
        }
        let taken = self.blocks.store.lock().take(len, kind);
        let Some((start, false)) = taken else {
            return Ok(taken.map(|(start, _)| start));
        };
        let granules = self.table().footprint(start, len, kind);
        let backed = Pager::new(self).back(thread, &granules);
        if !matches!(backed, Ok(true)) {
            self.blocks.give(start);
        }
        Ok(backed?.then_some(start))
    }

    fn trim(&self, pause: &mut Pause<D>, trim: Trim) -> Option<Bytes> {
        let released = Pager::new(self).trim(pause, trim)?;
        // A closed pool's addresses stay reserved while a page may still be mapped in them.
        let due = self.state.lock().still_reserved == Some(true);
        if due && self.pending.lock().is_empty() {
            let unreserved = self.blocks.driver().unreserve(self.base, self.len);
            self.state.lock().still_reserved = Some(unreserved.is_err());
        }
        Some(released)
    }

    fn trim_after_free(&self, thread: &Thread, trim: Trim) {
        if let Ok(mut pause) = Pause::begin(&self.blocks.shared, thread, Timeout::OPPORTUNISTIC) {
            self.trim(&mut pause, trim);
        }
    }

    fn has_pending_releases(&self) -> bool {
        match self.blocks.context.is_closed() {
            true => self.state.lock().still_reserved != Some(false),
            false => !self.pending.lock().is_empty(),
        }
    }

    fn set_access(&self, device: u32, allowed: bool) -> Result<(), D::Error> {
        let (driver, _alone) = (self.blocks.driver(), self.growth.lock());
        // Another peer on the same device may still need the access.
        if self.devices().contains(&device) == allowed {
            let pages: Vec<Page> = self.table().pages().cloned().collect();
            for page in pages.iter().filter(|page| page.place != Place::Buffer) {
                driver.set_access(self.address_of(page), page.size(), &[device], allowed)?;
            }
        }
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        for loose in self.pending.lock().iter() {
            report.held += loose.page.on_device();
            report.cached += loose.page.on_device();
        }
        if !self.blocks.context.is_closed() {
            report.relocations.merge(&self.state.lock().relocations);
        }
        let table = self.table();
        report.sparse += table.sparse();
        report.evictable += table.evictable();
        report.guarded += table.guarded();
        report.away += table.evicted();
    }

    /// Mapped pages outlive their context, and other contexts may be busy now, so a later trim releases them.
    fn close(&self) {
        let (_alone, mut pending) = (self.growth.lock(), self.pending.lock());
        let empty = Store::new(Movable::new(self.base, self.len));
        let old = std::mem::replace(&mut *self.blocks.store.lock(), empty);
        pending.extend(old.backing.pages().map(|page| self.loose(page.clone())));
        let mut state = self.state.lock();
        state.still_reserved = Some(true);
        if let Some(swap) = state.failed_swap.take() {
            pending.extend(swap.old.into_iter().chain(swap.new));
        }
    }
}
