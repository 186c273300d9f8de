//! The movable pool: one range of addresses with physical pages mapped under it. A page can be replaced
//! by another, on the device or on the host, without the program noticing.

mod compact;
mod evict;
mod grow;
mod pages;
mod swap;

pub use pages::{PageAllocator, PendingReleases};

use crate::context::{OpenContext, Shared};
use crate::driver::Driver;
use crate::gate::{Pass, Thread};
use crate::pause::{Pause, Timeout};
use crate::pool::{Allocated, Blocks, Pool};
use crate::report::{Relocations, Report};
use cuota_policy::alloc::movable::{Page, Place, bytes_of};
use cuota_policy::alloc::paging::LARGEST_PAGE;
use cuota_policy::alloc::relocation::Summary;
use cuota_policy::alloc::{Block, Kind, Movable, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use pages::LoosePage;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub struct MovablePool<D: Driver> {
    blocks: Blocks<D, Movable>,
    /// The reserved addresses. The table leaves out their end, where relocation maps pages to fill them.
    base: DeviceAddr,
    len: Bytes,
    pending: Arc<PendingReleases<D>>,
    /// Held while pages are added or their access changes, so that threads that miss together add them once.
    growth: Mutex<()>,
    failed_swap: Mutex<Option<swap::Swap>>,
    /// The pool's summary when a relocation last achieved nothing.
    stalled: Mutex<Option<Summary>>,
    relocations: Mutex<Relocations>,
    /// Whether a host-backed page has been created for this context, whose device decides the NUMA node.
    made_host_page: AtomicBool,
}

impl<D: Driver> MovablePool<D> {
    /// `None` if the device has no virtual memory API.
    pub(crate) fn new(
        shared: &Arc<Shared<D>>,
        context: &Arc<OpenContext<D>>,
        pending: &Arc<PendingReleases<D>>,
    ) -> Option<Self> {
        let (base, len) = shared.driver.reserve(context.value())?;
        let table = Movable::new(base, len - bytes_of(&(0..LARGEST_PAGE)));
        Some(Self {
            blocks: Blocks::new(shared.clone(), context.clone(), table),
            base,
            len,
            pending: pending.clone(),
            growth: Mutex::default(),
            failed_swap: Mutex::default(),
            stalled: Mutex::default(),
            relocations: Mutex::default(),
            made_host_page: AtomicBool::new(false),
        })
    }

    /// Keeps a block's pages where they are for the rest of its life. Returns each with its address.
    pub fn guard(&self, _inside: &Pass, block: Block) -> Vec<(DeviceAddr, Page)> {
        // Marking the block is what lifts the guard when it is recycled.
        self.blocks.find(block.start, true);
        let mut table = self.table();
        let granules = table.guard(block.start, block.size);
        let pages = table.pages_under(granules).into_iter();
        pages.map(|page| (self.address_of(&page), page)).collect()
    }

    /// The devices that may use the pool's memory.
    pub fn devices(&self) -> Vec<u32> {
        let users = self
            .blocks
            .shared
            .contexts(self.blocks.context.with_peers());
        let mut devices: Vec<u32> = users.iter().map(|user| user.id.device).collect();
        devices.sort_unstable();
        devices.dedup();
        devices
    }

    /// Locks the page table. No driver call may be made while it is held.
    fn table(&self) -> MappedMutexGuard<'_, Movable> {
        MutexGuard::map(self.blocks.store.lock(), |store| &mut store.backing)
    }

    fn driver(&self) -> &D {
        &self.blocks.shared.driver
    }

    fn address_of(&self, page: &Page) -> DeviceAddr {
        self.base + bytes_of(&(0..page.granules.start))
    }

    pub(crate) fn allocator(&self) -> PageAllocator<'_, D> {
        PageAllocator::new(self.driver(), &self.pending, self.blocks.context.value())
    }

    /// Wraps a page that has just been taken out of the table.
    fn loose(&self, page: Page) -> LoosePage {
        LoosePage::mapped(self.address_of(&page), page)
    }

    /// Enters pages in the table. They are mapped at their own addresses.
    fn insert(&self, pages: impl IntoIterator<Item = LoosePage>) {
        let (mut table, now_ms) = (self.table(), self.blocks.shared.now_ms());
        pages
            .into_iter()
            .for_each(|it| table.insert(it.page, now_ms));
    }

    /// Unmaps a page that has been taken out of the table, or else puts it back.
    fn unmap(&self, page: Page) -> Result<LoosePage, D::Error> {
        let mut page = self.loose(page);
        if let Err(error) = page.unmap(self.driver()) {
            self.insert([page]);
            return Err(error);
        }
        Ok(page)
    }

    fn trim_into(
        &self,
        pause: &mut Pause<D>,
        trim: Trim,
        allocator: &mut PageAllocator<D>,
    ) -> Option<Bytes> {
        let Blocks {
            shared, context, ..
        } = &self.blocks;
        let next = || {
            let mut table = (!shared.driver.must_stop()).then(|| self.table())?;
            let page = table.victim(trim).and_then(|first| table.remove(first))?;
            drop(table);
            Some(allocator.release(self.unmap(page).ok()?))
        };
        let idle = self
            .blocks
            .prepare_trim(pause, || shared.users_of_device(context.id.device));
        idle.then(|| std::iter::from_fn(next).sum())
    }

    /// Adds an attempt to the pool's statistics.
    pub(crate) fn record(&self, attempt: &Relocations) {
        let mut total = self.relocations.lock();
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
        let backed = self.back(thread, &granules);
        if !matches!(backed, Ok(true)) {
            self.blocks.give(start);
        }
        Ok(backed?.then_some(start))
    }

    fn trim(&self, pause: &mut Pause<D>, trim: Trim) -> Option<Bytes> {
        self.trim_into(pause, trim, &mut self.allocator())
    }

    fn trim_after_free(&self, thread: &Thread, trim: Trim) {
        if let Ok(mut pause) = Pause::begin(&self.blocks.shared, thread, Timeout::OPPORTUNISTIC) {
            self.trim(&mut pause, trim);
        }
    }

    fn set_access(&self, device: u32, allowed: bool) -> Result<(), D::Error> {
        let _alone = self.growth.lock();
        if self.devices().contains(&device) != allowed {
            return Ok(());
        }
        let pages: Vec<Page> = self.table().pages().cloned().collect();
        let mut mapped = pages.iter().filter(|page| page.place != Place::Buffer);
        mapped.try_for_each(|page| {
            self.driver()
                .set_access(self.address_of(page), page.size(), &[device], allowed)
        })
    }

    fn report(&self, report: &mut Report) {
        report.relocations.merge(&self.relocations.lock());
        let table = self.table();
        report.sparse += table.sparse();
        report.evictable += table.evictable();
        report.guarded += table.guarded();
        report.away += table.evicted();
    }

    /// Mapped pages outlive their context, and other contexts may be busy now, so a later pause releases them.
    fn close(&self) {
        let _alone = self.growth.lock();
        let mut table = self.table();
        let firsts: Vec<u32> = table.pages().map(|page| page.granules.start).collect();
        let pages = firsts.into_iter().filter_map(|first| table.remove(first));
        let mut pages: Vec<LoosePage> = pages.map(|page| self.loose(page)).collect();
        drop(table);
        pages.extend(
            self.failed_swap
                .lock()
                .take()
                .into_iter()
                .flat_map(swap::Swap::into_pages),
        );
        self.pending.add(
            self.blocks.context.value(),
            pages,
            Some((self.base, self.len)),
        );
    }
}
