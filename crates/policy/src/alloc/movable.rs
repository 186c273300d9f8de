//! The `movable` backing: blocks packed in one range of addresses, with physical pages mapped under
//! the 2 MiB granules that are in use.
//!
//! Invariants: a granule's `users` counts the blocks whose footprint touches it; a page's `used` counts
//! its granules that have users, and `empties` lists it exactly when that is zero; pages never overlap.
//! A page is taken out of the table while the heap changes it. An allocation that lands on its addresses
//! meanwhile finds them unbacked, and waits.

use super::best_fit::BestFit;
use super::{ALIGNMENT, Backing, GRANULE, Kind, Trim};
use crate::{Bytes, DeviceAddr};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// Blackwell's tensor memory accelerator may read this far from a tensor's start, whatever its size.
pub const OVERREAD: Bytes = Bytes::kib(128);

/// No page is larger, in granules.
pub(super) const LARGEST_PAGE: u32 = 256;

/// Consecutive granules, counted from the start of the pool's addresses.
pub type Granules = Range<u32>;

pub fn bytes_of(granules: &Granules) -> Bytes {
    Bytes(granules.len() as u64 * GRANULE.0)
}

/// Where a page's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Device,
    /// Host memory mapped at the page's address: slow, but the program runs.
    Host,
    /// A plain host buffer, with nothing mapped at the page's address.
    Buffer,
}

/// One physical allocation of the driver's, and the addresses that it backs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub handle: u64,
    pub granules: Granules,
    pub place: Place,
    /// Whether access to the mapping has been granted.
    pub granted: bool,
}

impl Page {
    pub fn size(&self) -> Bytes {
        bytes_of(&self.granules)
    }

    /// The device memory that the page takes.
    pub fn on_device(&self) -> Bytes {
        Bytes(self.size().0 * u64::from(self.place == Place::Device))
    }
}

#[derive(Clone, Debug)]
pub(super) struct PageEntry {
    pub page: Page,
    pub used: u32,
    pub idle_since_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Granule {
    pub users: u32,
    /// The first granule of the page that is here.
    pub page: Option<u32>,
}

/// The pages that hold no block, in the order in which a trim takes them.
#[derive(Debug, Default, PartialEq)]
struct EmptyPages {
    /// Pages on the host come first, then the longest idle, then the highest.
    order: BTreeSet<(bool, u64, Reverse<u32>)>,
    on_device: Bytes,
}

impl EmptyPages {
    fn set(&mut self, entry: &PageEntry, empty: bool) {
        let page = &entry.page;
        let on_device = page.place == Place::Device;
        let key = (on_device, entry.idle_since_ms, Reverse(page.granules.start));

        if empty && self.order.insert(key) {
            self.on_device += page.on_device();
        } else if !empty && self.order.remove(&key) {
            self.on_device.debit(page.on_device());
        }
    }
}

#[derive(Debug, Default)]
pub struct Movable {
    base: DeviceAddr,
    pub(super) len: Bytes,
    space: BestFit,
    /// This grows only as far as addresses have been used.
    granules: Vec<Granule>,
    /// By first granule.
    pub(super) pages: FxHashMap<u32, PageEntry>,
    empties: EmptyPages,
    /// The granules under each block that is known outside the process.
    pub(super) guards: FxHashMap<DeviceAddr, Granules>,
    held: Bytes,
    /// How many granules have users, and the most that have had them on the device.
    pub(super) in_use: u32,
    pub(super) high_water: u32,
}

impl Movable {
    /// `base` and `reserved` are multiples of the granule. The end of the range is kept as the window.
    pub fn new(base: DeviceAddr, reserved: Bytes) -> Self {
        let mut movable = Self::default();
        (movable.base, movable.len) = (base, reserved - bytes_of(&(0..LARGEST_PAGE)));
        movable.space.add_region(base, movable.len - GRANULE);
        movable
    }

    /// Where a relocation maps new pages while it fills them.
    pub fn window(&self) -> DeviceAddr {
        self.base + self.len
    }

    pub fn address_of(&self, granule: u32) -> DeviceAddr {
        self.base + bytes_of(&(0..granule))
    }

    /// The granules that must be mapped while a block or span lives.
    pub fn footprint(&self, start: DeviceAddr, size: Bytes, kind: Kind) -> Granules {
        let reach = match kind {
            Kind::Block => size.max(OVERREAD),
            Kind::Span => size + OVERREAD,
        };
        let offset = start.0 - self.base.0;
        (offset / GRANULE.0) as u32..(offset + reach.0).div_ceil(GRANULE.0) as u32
    }

    /// Bytes of pages that are not on the device.
    pub fn evicted(&self) -> Bytes {
        self.pages().map(Page::size).sum::<Bytes>() - self.held
    }

    /// Whether some pages are in host buffers, where no GPU work can reach them.
    pub fn has_buffers(&self) -> bool {
        self.pages().any(|page| page.place == Place::Buffer)
    }

    pub fn pages(&self) -> impl Iterator<Item = &Page> {
        self.pages.values().map(|entry| &entry.page)
    }

    /// The pages under `granules`, in address order.
    pub(super) fn pages_under(&self, granules: Granules) -> Vec<Page> {
        let firsts = granules.filter_map(|index| self.granule(index).page);
        let mut firsts: Vec<u32> = firsts.collect();
        firsts.dedup();
        let entries = firsts.iter().filter_map(|first| self.pages.get(first));
        entries.map(|entry| entry.page.clone()).collect()
    }

    pub fn insert(&mut self, page: Page, now_ms: u64) {
        self.held += page.on_device();
        let mut used = 0;
        for granule in self.granules_mut(&page.granules) {
            granule.page = Some(page.granules.start);
            used += u32::from(granule.users > 0);
        }
        let entry = PageEntry {
            page,
            used,
            idle_since_ms: now_ms,
        };
        self.empties.set(&entry, used == 0);
        self.pages.insert(entry.page.granules.start, entry);
    }

    pub(super) fn remove(&mut self, first: u32) -> Option<Page> {
        let entry = self.pages.remove(&first)?;
        self.empties.set(&entry, false);
        let page = entry.page;
        self.held.debit(page.on_device());
        for granule in self.granules_mut(&page.granules) {
            granule.page = None;
        }
        Some(page)
    }

    pub fn remove_if_empty(&mut self, first: u32) -> Option<Page> {
        (self.pages.get(&first)?.used == 0).then(|| self.remove(first))?
    }

    pub fn set_granted(&mut self, granules: Granules) {
        for page in self.pages_under(granules) {
            if let Some(entry) = self.pages.get_mut(&page.granules.start) {
                entry.page.granted = true;
            }
        }
    }

    /// Keeps the pages under a block where they are until the block's memory is given back.
    pub fn guard(&mut self, start: DeviceAddr, size: Bytes) -> Vec<Page> {
        let granules = self.footprint(start, size, Kind::Block);
        self.guards.insert(start, granules.clone());
        self.pages_under(granules)
    }

    /// Removes the next empty page that `trim` asks for: the longest idle goes first.
    pub fn remove_next(&mut self, trim: Trim) -> Option<Page> {
        self.remove(self.victim(trim)?)
    }

    fn victim(&self, trim: Trim) -> Option<u32> {
        let &(on_device, idle_since_ms, Reverse(first)) = self.empties.order.first()?;
        (!on_device || trim.takes(self.cached(), idle_since_ms)).then_some(first)
    }

    pub(super) fn granule(&self, index: u32) -> Granule {
        let granule = self.granules.get(index as usize);
        granule.copied().unwrap_or_default()
    }

    pub(super) fn empty_pages(&self) -> impl Iterator<Item = &PageEntry> {
        let on_device = self.empties.order.range((true, 0, Reverse(u32::MAX))..);
        on_device.filter_map(|(.., Reverse(first))| self.pages.get(first))
    }

    fn granules_mut(&mut self, range: &Granules) -> &mut [Granule] {
        if self.granules.len() < range.end as usize {
            self.granules.resize(range.end as usize, Granule::default());
        }
        &mut self.granules[range.start as usize..range.end as usize]
    }
}

impl Backing for Movable {
    fn take(&mut self, size: Bytes, kind: Kind) -> Option<(DeviceAddr, bool)> {
        // Packing gains next to nothing on a block that nearly fills its granules. Aligned, it never
        // holds more of them than the driver would give it, whatever is freed around it.
        let fills_granules = size.round_up(GRANULE) - size <= Bytes(size.0 / 64);
        let align = if fills_granules { GRANULE } else { ALIGNMENT };
        let start = self.space.take(size.round_up(ALIGNMENT), align)?;
        let footprint = self.footprint(start, size, kind);
        self.granules_mut(&footprint);
        let mut backed = true;
        for granule in &mut self.granules[footprint.start as usize..footprint.end as usize] {
            granule.users += 1;
            let first_user = u32::from(granule.users == 1);
            self.in_use += first_user;
            match granule.page.and_then(|first| self.pages.get_mut(&first)) {
                Some(entry) => {
                    if entry.used == 0 {
                        self.empties.set(entry, false);
                    }
                    entry.used += first_user;
                    backed &= entry.page.granted;
                }
                None => backed = false,
            }
        }
        Some((start, backed))
    }

    fn give(&mut self, start: DeviceAddr, size: Bytes, kind: Kind, now_ms: u64) {
        self.space.give(start);
        // A request that is being refused also counts as in use, so the mark is capped at what is held.
        let on_device = (self.held.0 / GRANULE.0) as u32;
        self.high_water = self.high_water.max(self.in_use.min(on_device));
        let footprint = self.footprint(start, size, kind);
        for granule in &mut self.granules[footprint.start as usize..footprint.end as usize] {
            granule.users -= 1;
            if granule.users > 0 {
                continue;
            }
            self.in_use -= 1;
            if let Some(entry) = granule.page.and_then(|first| self.pages.get_mut(&first)) {
                entry.used -= 1;
                entry.idle_since_ms = now_ms;
                if entry.used == 0 {
                    self.empties.set(entry, true);
                }
            }
        }
    }

    fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        addr.offset_in(self.base, self.len)?;
        Some(self.space.start_of(addr).unwrap_or(self.base))
    }

    fn unmark(&mut self, start: DeviceAddr) {
        self.guards.remove(&start);
    }

    fn held(&self) -> Bytes {
        self.held
    }

    fn cached(&self) -> Bytes {
        self.empties.on_device
    }

    fn can_trim(&self, trim: Trim) -> bool {
        self.victim(trim).is_some()
    }

    fn check_invariants(&self, taken: &[(DeviceAddr, Bytes, Kind)]) {
        self.space.check_invariants(taken);
        let mut granules = vec![Granule::default(); self.granules.len()];
        for index in taken.iter().flat_map(|it| self.footprint(it.0, it.1, it.2)) {
            granules[index as usize].users += 1;
        }
        let used = |granules: &[Granule]| granules.iter().filter(|it| it.users > 0).count();
        let mut empties = EmptyPages::default();
        for (first, entry) in &self.pages {
            let under = &mut granules[*first as usize..entry.page.granules.end as usize];
            assert!(under.iter_mut().all(|it| it.page.replace(*first).is_none()));
            assert_eq!(entry.used as usize, used(under));
            empties.set(entry, entry.used == 0);
        }
        assert_eq!((&granules, &empties), (&self.granules, &self.empties));
        assert_eq!(self.in_use as usize, used(&granules));
        assert_eq!(self.held, self.pages().map(Page::on_device).sum());
    }
}
