//! When to move live memory to other pages, and which. Addresses never change; only the backing does.

use super::movable::{Granules, Movable, Page, Place, Tenancy, bytes_of};
use super::paging::LARGEST_PAGE;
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

/// Why the trigger is being asked.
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
pub struct Shape {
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
    /// How many bytes one pause may copy. What was asked for is not cut short.
    pub fn budget(self) -> Bytes {
        match self {
            Self::Explicit => Bytes::MAX,
            Self::MemoryPressure | Self::ArenaFull | Self::Capture => Bytes::mib(512),
        }
    }
}

impl Movable {
    pub fn shape(&self) -> Shape {
        Shape {
            pages: self.pages.len(),
            held: self.held(),
            sparse: self.sparse(),
            guards: self.guards.len(),
        }
    }

    /// What relocation could give back: the unused granules of pages that are partly used and unguarded.
    pub fn sparse(&self) -> Bytes {
        let unused =
            |tenancy: &Tenancy| bytes_of(&(tenancy.used..tenancy.page.granules.len() as u32));
        self.unguarded(Place::Device).map(unused).sum()
    }

    /// Bytes of device pages that must stay where they are.
    pub fn guarded(&self) -> Bytes {
        let pages = self
            .pages()
            .filter(|page| page.place == Place::Device && self.is_guarded(page));
        pages.map(Page::size).sum()
    }

    /// `stalled` is the shape that the pool had when a relocation last achieved nothing.
    pub fn trigger(&self, occasion: Occasion, stalled: Option<Shape>) -> Option<Reason> {
        let page = bytes_of(&(0..self.page_size()));
        let reason = match occasion {
            Occasion::Asked => Reason::Explicit,
            Occasion::Capture => Reason::Capture,
            Occasion::Growth { room } if room < page + page => Reason::MemoryPressure,
            Occasion::Growth { .. } if self.is_crowded() => Reason::ArenaFull,
            Occasion::Growth { .. } => return None,
        };
        // Whoever asks has longer to wait than the attempt that stalled.
        let stall = reason != Reason::Explicit && stalled == Some(self.shape());
        (!stall && self.next_move(reason).is_some()).then_some(reason)
    }

    /// The best move for `reason`: the page with the fewest live bytes, or else small pages to merge.
    pub fn next_move(&self, reason: Reason) -> Option<Move> {
        if reason == Reason::ArenaFull {
            return self.merge();
        }
        let sparse = self
            .unguarded(Place::Device)
            .filter(|tenancy| (tenancy.used as usize) < tenancy.page.granules.len());
        let emptiest = sparse.min_by_key(|tenancy| (tenancy.used, tenancy.page.granules.start))?;
        Some(self.rehouse(emptiest))
    }

    /// A move of the live parts of one page that is now at `place`: the longest unchanged goes first.
    pub fn next_move_from(&self, place: Place) -> Option<Move> {
        let rank = |tenancy: &&Tenancy| (tenancy.idle_since_ms, tenancy.page.granules.start);
        Some(self.rehouse(self.unguarded(place).min_by_key(rank)?))
    }

    /// A move of the live parts of the page that starts at `first`.
    pub fn move_of(&self, first: u32) -> Option<Move> {
        Some(self.rehouse(self.pages.get(&first)?))
    }

    /// A move of any page that is on the host and free to move. An empty one has no targets.
    pub fn next_move_home(&self) -> Option<Move> {
        let away = self
            .pages()
            .filter(|page| page.place != Place::Device && !self.is_guarded(page));
        self.move_of(away.map(|page| page.granules.start).min()?)
    }

    /// The pages that all those moves would need.
    pub fn targets_at_home(&self) -> Vec<Granules> {
        self.away_in_use()
            .flat_map(|tenancy| self.rehouse(tenancy).targets)
            .collect()
    }

    /// Puts the sources of a move that was not carried out back in the table.
    pub fn reattach(&mut self, plan: Move, now_ms: u64) {
        plan.sources
            .into_iter()
            .for_each(|page| self.insert(page, now_ms));
    }

    pub fn is_crowded(&self) -> bool {
        self.pages.len() >= MOST_PAGES
    }

    /// The device memory that bringing everything back would take.
    pub fn live_away(&self) -> Bytes {
        let away = self.away_in_use();
        away.map(|tenancy| bytes_of(&(0..tenancy.used))).sum()
    }

    fn away_in_use(&self) -> impl Iterator<Item = &Tenancy> {
        self.unguarded(Place::Host)
            .chain(self.unguarded(Place::Stash))
    }

    /// The device memory that eviction would have to copy.
    pub fn evictable(&self) -> Bytes {
        let pages = self.unguarded(Place::Device);
        pages.map(|tenancy| bytes_of(&(0..tenancy.used))).sum()
    }

    fn is_guarded(&self, page: &Page) -> bool {
        let overlaps =
            |guard: &Granules| guard.start < page.granules.end && page.granules.start < guard.end;
        self.guards.values().any(overlaps)
    }

    /// The pages at `place` that are in use and free to move.
    fn unguarded(&self, place: Place) -> impl Iterator<Item = &Tenancy> {
        self.pages
            .values()
            .filter(move |Tenancy { page, used, .. }| {
                *used > 0 && page.place == place && page.granted && !self.is_guarded(page)
            })
    }

    fn rehouse(&self, tenancy: &Tenancy) -> Move {
        let mut targets: Vec<Granules> = Vec::new();
        for index in tenancy
            .page
            .granules
            .clone()
            .filter(|index| self.granule(*index).users > 0)
        {
            match targets.last_mut() {
                Some(run) if run.end == index => run.end += 1,
                _ => targets.push(index..index + 1),
            }
        }
        Move {
            sources: vec![tenancy.page.clone()],
            targets,
        }
    }

    /// The first run of full pages that fit together into one of today's size.
    fn merge(&self) -> Option<Move> {
        let full = self
            .unguarded(Place::Device)
            .filter(|tenancy| tenancy.used as usize == tenancy.page.granules.len());
        let mut pages: Vec<&Page> = full.map(|tenancy| &tenancy.page).collect();
        pages.sort_by_key(|page| page.granules.start);
        let longest = self.page_size().min(LARGEST_PAGE);
        let runs = pages.chunk_by(|low, high| low.granules.end == high.granules.start);
        let mut tails = runs.flat_map(|run| (0..run.len()).map(move |skip| &run[skip..]));
        tails.find_map(|tail| {
            let start = tail[0].granules.start;
            let fitting = tail
                .iter()
                .take_while(|page| page.granules.end - start <= longest);
            let sources: Vec<Page> = fitting.map(|page| (*page).clone()).collect();
            let merged = start..sources.get(1..)?.last()?.granules.end;
            Some(Move {
                sources,
                targets: vec![merged],
            })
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
        for (_, (start, extent, _)) in blocks.into_iter().filter(|(mark, _)| *mark != '#') {
            pool.give(start, GRANULE, Kind::Block, extent, 0);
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
        assert_eq!(pool.trigger(TIGHT, Some(pool.shape())), None);
        assert_eq!(
            pool.trigger(Occasion::Asked, Some(pool.shape())),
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
