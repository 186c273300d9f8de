//! First fit over a range of addresses.

use std::ops::Range;

/// Sorted, and never adjacent or empty.
pub struct Holes(Vec<Range<u64>>);

impl Holes {
    pub fn new(range: Range<u64>) -> Self {
        Self(
            Some(range)
                .into_iter()
                .filter(|range| !range.is_empty())
                .collect(),
        )
    }

    pub fn largest(&self) -> u64 {
        self.0
            .iter()
            .map(|hole| hole.end - hole.start)
            .max()
            .unwrap_or(0)
    }

    pub fn take(&mut self, size: u64, alignment: u64) -> Option<u64> {
        let fit = |hole: &Range<u64>| {
            Some(hole.start.next_multiple_of(alignment)).filter(|at| at + size <= hole.end)
        };
        self.take_at(self.0.iter().find_map(fit)?, size)
    }

    pub fn take_at(&mut self, start: u64, size: u64) -> Option<u64> {
        let index = self.0.partition_point(|hole| hole.end <= start);
        let hole = self
            .0
            .get(index)
            .filter(|hole| hole.start <= start && start + size <= hole.end)?;
        let rest = [hole.start..start, start + size..hole.end];
        self.0.splice(
            index..=index,
            rest.into_iter().filter(|range| !range.is_empty()),
        );
        Some(start)
    }

    pub fn give(&mut self, start: u64, size: u64) {
        let end = start + size;
        let touching = self.0.partition_point(|hole| hole.end < start)
            ..self.0.partition_point(|hole| hole.start <= end);
        let join =
            |all: Range<u64>, hole: &Range<u64>| all.start.min(hole.start)..all.end.max(hole.end);
        let merged = self.0[touching.clone()].iter().fold(start..end, join);
        self.0.splice(touching, [merged]);
    }
}
