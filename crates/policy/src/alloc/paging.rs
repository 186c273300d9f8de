//! Which pages to put under addresses that have none. Every page costs driver calls and cannot be
//! split, so pages grow with the pool, and empty ones are moved before the pool outgrows its needs.

use super::movable::{Granules, Movable, PageEntry, bytes_of};
use super::{Backing, GRANULE};
use crate::Bytes;

/// No page is larger, in granules. Relocation works through a window of this size.
pub const LARGEST_PAGE: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Map the empty page that starts at `from` so that it starts at `to`.
    Remap { from: u32, to: u32 },
    /// Release the empty page that starts here: it does not fit, and the pool holds enough.
    Release(u32),
    /// Create a page over `wanted`, or over `needed` if memory is short.
    Create { wanted: Granules, needed: Granules },
    /// Grant access to pages that are mapped.
    Grant(Granules),
}

impl Step {
    /// Whether this unmaps something, which needs the gate closed and the context idle.
    pub fn unmaps(&self) -> bool {
        matches!(self, Self::Remap { .. } | Self::Release(_))
    }
}

impl Movable {
    /// The size of new pages, in granules: a quarter of a small pool, then 16 MiB, then a 64th.
    pub fn page_size(&self) -> u32 {
        let held = (self.held().0 / GRANULE.0) as u32;
        (held / 4).clamp(1, (held / 64).clamp(8, LARGEST_PAGE))
    }

    /// Bytes under `range` that have no page.
    pub fn unbacked(&self, range: &Granules) -> Bytes {
        let unbacked = range
            .clone()
            .filter(|index| self.granule(*index).page.is_none());
        bytes_of(&(0..unbacked.count() as u32))
    }

    /// The next thing to do to put memory behind `range`, or `None` once that is done.
    pub fn next_step(&self, range: &Granules, may_unmap: bool) -> Option<Step> {
        let unbacked = |index: &u32| self.granule(*index).page.is_none();
        let Some(first) = range.clone().find(unbacked) else {
            let pages = self.pages_under(range.clone());
            let mut ungranted = pages.iter().filter(|page| !page.granted);
            let first = ungranted.next()?;
            let last = ungranted.next_back().unwrap_or(first);
            return Some(Step::Grant(first.granules.start..last.granules.end));
        };
        let gap = (first..self.extent().end)
            .take(LARGEST_PAGE as usize)
            .take_while(unbacked)
            .count() as u32;
        let needed = gap.min(range.end - first);
        if may_unmap && self.held() + self.unbacked(range) > self.ceiling() {
            let size = |empty: &&PageEntry| empty.page.granules.len() as u32;
            let fitting = self.empty_pages().filter(|empty| size(empty) <= gap);
            if let Some(best) = fitting
                .min_by_key(|empty| (size(empty).abs_diff(needed), empty.page.granules.start))
            {
                let from = best.page.granules.start;
                return Some(Step::Remap { from, to: first });
            }
            if let Some(smallest) = self.empty_pages().min_by_key(size) {
                return Some(Step::Release(smallest.page.granules.start));
            }
        }
        let wanted = needed
            .clamp(self.page_size(), 4 * self.page_size())
            .min(gap);
        Some(Step::Create {
            wanted: first..first + wanted,
            needed: first..first + needed.min(wanted),
        })
    }

    /// What the pool may hold before it moves empty pages instead of making new ones.
    fn ceiling(&self) -> Bytes {
        let peak = bytes_of(&(0..self.high_water.max(self.in_use)));
        peak + peak.scaled(1, 32)
    }
}
