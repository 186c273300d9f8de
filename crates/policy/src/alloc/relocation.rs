//! When to move live memory to other pages, and which. Addresses never change; only the backing does.

use super::Backing;
use super::movable::{Granules, LARGEST_PAGE, Movable, Page, PageEntry, Place, bytes_of};
use crate::Bytes;

/// From this many pages on, the pool merges small ones before it grows. Each is a handle and a mapping.
pub const MOST_PAGES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    MemoryPressure,
    Explicit,
    ArenaFull,
    Capture,
}

/// When relocation is being considered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The pool is about to grow, with this much room below the nearest limit.
    Growth {
        room: Bytes,
    },
    Asked,
    Capture,
}

/// A summary of the pool that changes whenever a relocation might find something new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pages: usize,
    held: Bytes,
    sparse: Bytes,
    guards: usize,
}

/// Pages that lie side by side, and the pages that replace them all or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub sources: Vec<Page>,
    pub targets: Vec<Granules>,
}

impl Move {
    pub fn copied(&self) -> Bytes {
        self.targets.iter().map(bytes_of).sum()
    }
}

impl Reason {
    /// How many bytes one pause may copy. An explicit request has no bound.
    pub fn budget(self) -> Bytes {
        match self {
            Self::Explicit => Bytes::MAX,
            Self::MemoryPressure | Self::ArenaFull | Self::Capture => Bytes::mib(512),
        }
    }
}

impl Movable {
    pub fn summary(&self) -> Summary {
        Summary {
            pages: self.pages.len(),
            held: self.held(),
            sparse: self.sparse(),
            guards: self.guards.len(),
        }
    }

    /// What relocation could give back: the unused granules of pages that are partly used and unguarded.
    pub fn sparse(&self) -> Bytes {
        let unused = |entry: &PageEntry| bytes_of(&(entry.used..entry.page.granules.len() as u32));
        self.unguarded(Place::Device).map(unused).sum()
    }

    /// Bytes of device pages that must stay where they are.
    pub fn guarded(&self) -> Bytes {
        let pages = self.pages().filter(|page| self.is_guarded(page));
        pages.map(Page::on_device).sum()
    }

    /// `stalled` is the summary that the pool had when a relocation last achieved nothing.
    pub fn trigger(&self, occasion: Occasion, stalled: Option<Summary>) -> Option<Reason> {
        let page = bytes_of(&(0..self.page_size()));
        let reason = match occasion {
            Occasion::Asked => Reason::Explicit,
            Occasion::Capture => Reason::Capture,
            Occasion::Growth { room } if room < page + page => Reason::MemoryPressure,
            Occasion::Growth { .. } if self.has_too_many_pages() => Reason::ArenaFull,
            Occasion::Growth { .. } => return None,
        };
        // An explicit request has a longer timeout than the attempt that stalled, so it may succeed.
        let stall = reason != Reason::Explicit && stalled == Some(self.summary());
        (!stall && self.next_move(reason).is_some()).then_some(reason)
    }

    /// Plans a move and takes its sources out of the table in one step, so that no new block lands in
    /// a part that will not be copied.
    pub fn detach(&mut self, plan: impl FnOnce(&Self) -> Option<Move>) -> Option<Move> {
        let plan = plan(self)?;
        for page in &plan.sources {
            self.remove(page.granules.start);
        }
        Some(plan)
    }

    /// The best move for `reason`: the page with the fewest live bytes, or else small pages to merge.
    pub fn next_move(&self, reason: Reason) -> Option<Move> {
        if reason == Reason::ArenaFull {
            return self.merge();
        }
        let rank = |entry: &&PageEntry| (entry.used, entry.page.granules.start);
        Some(self.move_live_parts(self.sparse_pages().min_by_key(rank)?))
    }

    /// A move of the live parts of one device page: the longest unchanged goes first.
    pub fn next_move_to_host(&self) -> Option<Move> {
        let rank = |entry: &&PageEntry| (entry.idle_since_ms, entry.page.granules.start);
        Some(self.move_live_parts(self.unguarded(Place::Device).min_by_key(rank)?))
    }

    /// As `next_move_to_host`, into pieces that come back as pages of their own. The next turn-taker can start
    /// to move in only when the first page has left, so a page must be a small part of a switch.
    pub fn next_move_to_buffers(&self) -> Option<Move> {
        let mut plan = self.next_move_to_host()?;
        let piece = (self.high_water.max(self.in_use) / 64).clamp(16, LARGEST_PAGE);
        let split = |whole: &Granules| {
            let end = whole.end;
            let starts = whole.clone().step_by(piece as usize);
            starts.map(move |start| start..end.min(start + piece))
        };
        plan.targets = plan.targets.iter().flat_map(split).collect();
        Some(plan)
    }

    /// A move of the live parts of the page that starts at `first`.
    pub fn move_of(&self, first: u32) -> Option<Move> {
        Some(self.move_live_parts(self.pages.get(&first)?))
    }

    /// A move of any page that is on the host and free to move. An empty one has no targets.
    pub fn next_move_to_device(&self) -> Option<Move> {
        let can_return = |page: &&Page| page.place != Place::Device && !self.is_guarded(page);
        let evicted = self.pages().filter(can_return);
        self.move_of(evicted.map(|page| page.granules.start).min()?)
    }

    /// A move of the first page that is in a host buffer.
    pub fn next_move_from_buffer(&self) -> Option<Move> {
        let buffers = self.pages().filter(|page| page.place == Place::Buffer);
        self.move_of(buffers.map(|page| page.granules.start).min()?)
    }

    /// The part of `evicted_in_use` that is in host buffers.
    pub fn buffered_in_use(&self) -> Bytes {
        let buffers = self.unguarded(Place::Buffer);
        buffers.map(|entry| bytes_of(&(0..entry.used))).sum()
    }

    /// The device pages that bringing everything back would need.
    pub fn targets_on_device(&self) -> Vec<Granules> {
        let moves = self.evicted_pages().map(|it| self.move_live_parts(it));
        moves.flat_map(|plan| plan.targets).collect()
    }

    /// The most device memory that one move for `reason` would need for its copy.
    pub fn largest_move(&self, reason: Reason) -> Bytes {
        let most_used = self.sparse_pages().map(|entry| entry.used).max();
        match reason {
            Reason::ArenaFull => bytes_of(&(0..self.page_size())),
            _ => bytes_of(&(0..most_used.unwrap_or(0))),
        }
    }

    pub fn has_too_many_pages(&self) -> bool {
        self.pages.len() >= MOST_PAGES
    }

    /// The device memory that bringing everything back would take.
    pub fn evicted_in_use(&self) -> Bytes {
        let evicted = self.evicted_pages();
        evicted.map(|entry| bytes_of(&(0..entry.used))).sum()
    }

    fn sparse_pages(&self) -> impl Iterator<Item = &PageEntry> {
        let pages = self.unguarded(Place::Device);
        pages.filter(|entry| (entry.used as usize) < entry.page.granules.len())
    }

    fn evicted_pages(&self) -> impl Iterator<Item = &PageEntry> {
        self.unguarded(Place::Host)
            .chain(self.unguarded(Place::Buffer))
    }

    /// The device memory that eviction would have to copy.
    pub fn evictable(&self) -> Bytes {
        let pages = self.unguarded(Place::Device);
        pages.map(|entry| bytes_of(&(0..entry.used))).sum()
    }

    fn is_guarded(&self, page: &Page) -> bool {
        let overlaps =
            |guard: &Granules| guard.start < page.granules.end && page.granules.start < guard.end;
        self.guards.values().any(overlaps)
    }

    /// The pages at `place` that are in use and free to move.
    fn unguarded(&self, place: Place) -> impl Iterator<Item = &PageEntry> {
        let pages = self.pages.values();
        let in_use = pages.filter(move |it| it.used > 0 && it.page.place == place);
        in_use.filter(|it| it.page.granted && !self.is_guarded(&it.page))
    }

    fn move_live_parts(&self, entry: &PageEntry) -> Move {
        let mut targets: Vec<Granules> = Vec::new();
        let (sources, granules) = (vec![entry.page.clone()], entry.page.granules.clone());
        for index in granules.filter(|index| self.granule(*index).users > 0) {
            match targets.last_mut() {
                Some(run) if run.end == index => run.end += 1,
                _ => targets.push(index..index + 1),
            }
        }
        Move { sources, targets }
    }

    /// The first run of full pages that fit together into one of the current page size.
    fn merge(&self) -> Option<Move> {
        let is_full = |entry: &&PageEntry| entry.used as usize == entry.page.granules.len();
        let full = self.unguarded(Place::Device).filter(is_full);
        let mut pages: Vec<&Page> = full.map(|entry| &entry.page).collect();
        pages.sort_by_key(|page| page.granules.start);
        let longest = self.page_size();
        let runs = pages.chunk_by(|low, high| low.granules.end == high.granules.start);
        let mut tails = runs.flat_map(|run| (0..run.len()).map(move |skip| &run[skip..]));
        tails.find_map(|tail| {
            let start = tail[0].granules.start;
            let fits = |page: &Page| page.granules.end - start <= longest;
            let sources: Vec<Page> = tail.iter().copied().cloned().take_while(fits).collect();
            let merged = start..sources.get(1..)?.last()?.granules.end;
            let targets = vec![merged];
            Some(Move { sources, targets })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceAddr;
    use crate::alloc::{GRANULE, Kind};

    /// Pages of `page` granules each, under one 2 MiB block for each `#` of `layout`.
    fn pool(page: u32, layout: &str) -> Movable {
        let mut pool = Movable::new(DeviceAddr(1 << 40), Bytes::gib(64));
        for first in (0..layout.len() as u32).step_by(page as usize) {
            let page = Page {
                handle: first.into(),
                granules: first..first + page,
                place: Place::Device,
                granted: true,
            };
            pool.insert(page, 0);
        }
        let blocks: Vec<_> = layout
            .chars()
            .map(|mark| (mark, pool.take(GRANULE, Kind::Block).unwrap()))
            .collect();
        for (_, (start, _)) in blocks.into_iter().filter(|(mark, _)| *mark != '#') {
            pool.give(start, GRANULE, Kind::Block, 0);
        }
        pool
    }

    const TIGHT: Occasion = Occasion::Growth { room: GRANULE };
    const ROOMY: Occasion = Occasion::Growth {
        room: Bytes::gib(1),
    };

    #[test]
    fn nothing_outdated_triggers_nothing() {
        let pool = pool(4, "####....");
        for occasion in [TIGHT, ROOMY, Occasion::Asked, Occasion::Capture] {
            assert_eq!(pool.trigger(occasion, None), None);
        }
    }

    #[test]
    fn a_sparse_page_triggers_for_each_reason_unless_stalled() {
        let pool = pool(4, "#.#.");
        assert_eq!(pool.trigger(ROOMY, None), None);
        assert_eq!(pool.trigger(TIGHT, None), Some(Reason::MemoryPressure));
        assert_eq!(pool.trigger(Occasion::Capture, None), Some(Reason::Capture));
        assert_eq!(pool.trigger(TIGHT, Some(pool.summary())), None);
        assert_eq!(
            pool.trigger(Occasion::Asked, Some(pool.summary())),
            Some(Reason::Explicit)
        );
    }

    #[test]
    fn the_page_with_the_fewest_live_bytes_moves_first_and_a_guarded_one_never() {
        let mut pool = pool(4, "##.#..#.");
        assert_eq!(pool.sparse(), Bytes::mib(8));
        assert_eq!(
            pool.next_move(Reason::Explicit).unwrap().sources[0].granules,
            4..8
        );
        pool.guard(pool.address_of(6), GRANULE);
        assert_eq!(
            pool.next_move(Reason::Explicit).unwrap().targets,
            [0..2, 3..4]
        );
        assert_eq!(
            (pool.sparse(), pool.guarded()),
            (Bytes::mib(2), Bytes::mib(8))
        );
    }

    #[test]
    fn a_pool_with_too_many_pages_merges_them() {
        let pool = pool(1, &"#".repeat(MOST_PAGES));
        assert_eq!(pool.trigger(ROOMY, None), Some(Reason::ArenaFull));
        let merge = pool.next_move(Reason::ArenaFull).unwrap();
        assert_eq!(merge.sources.len() as u32, pool.page_size());
        assert_eq!(merge.copied(), merge.sources.iter().map(Page::size).sum());
    }

    #[test]
    fn memory_stays_mapped_for_128_kib_after_the_start_of_every_block() {
        let pool = pool(1, "");
        let near_end = pool.address_of(0) + (GRANULE - Bytes::kib(64));
        assert_eq!(pool.footprint(near_end, Bytes(512), Kind::Block), 0..2);
        assert_eq!(pool.footprint(near_end, Bytes::kib(32), Kind::Span), 0..2);
        assert_eq!(
            pool.footprint(pool.address_of(0), GRANULE, Kind::Block),
            0..1
        );
    }
}
