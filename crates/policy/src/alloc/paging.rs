//! Which pages to put under addresses that have none. Every page costs driver calls and cannot be
//! split, so pages grow with the pool, and empty ones are moved before the pool outgrows its needs.

use super::movable::{Granules, LARGEST_PAGE, Movable, PageEntry, bytes_of};
use super::{Backing, GRANULE};
use crate::Bytes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Unmap the empty page that starts at `from`. Map it at `remap_to`, or release it if it fits nowhere.
    Unmap { from: u32, remap_to: Option<u32> },
    /// Create a page over `wanted`, or over `needed` if memory is short.
    Create { wanted: Granules, needed: Granules },
    /// Grant access to pages that are mapped.
    Grant(Granules),
}

impl Movable {
    /// The size of new pages, in granules: a quarter of a small pool, then 16 MiB, then a 20th.
    pub fn page_size(&self) -> u32 {
        let held = (self.held().0 / GRANULE.0) as u32;
        (held / 4).clamp(1, (held / 20).clamp(8, LARGEST_PAGE))
    }

    /// Bytes under `range` that have no page.
    pub fn unbacked(&self, range: &Granules) -> Bytes {
        let is_unbacked = |index: &u32| self.granule(*index).page.is_none();
        bytes_of(&(0..range.clone().filter(is_unbacked).count() as u32))
    }

    /// The next step towards putting memory behind `range`. With `unmaps`, only one that unmaps, which
    /// needs the gate closed and the device idle; otherwise only one that does not.
    pub fn next_step(&self, range: &Granules, unmaps: bool) -> Option<Step> {
        let is_unbacked = |index: &u32| self.granule(*index).page.is_none();
        let Some(first) = range.clone().find(is_unbacked) else {
            let pages = self.pages_under(range.clone());
            let mut ungranted = pages.iter().filter(|page| !page.granted && !unmaps);
            let first = ungranted.next()?;
            let last = ungranted.next_back().unwrap_or(first);
            return Some(Step::Grant(first.granules.start..last.granules.end));
        };
        let end = (first + LARGEST_PAGE).min((self.len.0 / GRANULE.0) as u32);
        let gap = (first..end).take_while(is_unbacked).count() as u32;
        let needed = gap.min(range.end - first);
        if unmaps {
            (self.held() + self.unbacked(range) > self.ceiling()).then_some(())?;
            let size = |empty: &&PageEntry| empty.page.granules.len() as u32;
            let fitting = self.empty_pages().filter(|empty| size(empty) <= gap);
            let best = fitting.min_by_key(|it| (size(it).abs_diff(needed), it.page.granules.start));
            let page = &best.or_else(|| self.empty_pages().min_by_key(size))?.page;
            let (from, remap_to) = (page.granules.start, best.map(|_| first));
            return Some(Step::Unmap { from, remap_to });
        }
        let wanted = gap.min(needed.clamp(self.page_size(), 4 * self.page_size()));
        Some(Step::Create {
            wanted: first..first + wanted,
            needed: first..first + needed.min(wanted),
        })
    }

    /// What the pool may hold before it moves empty pages instead of making new ones.
    fn ceiling(&self) -> Bytes {
        let peak = bytes_of(&(0..self.high_water.max(self.in_use)));
        peak + peak.scaled(1, 16)
    }
}
