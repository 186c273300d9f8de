//! Device addresses. They are reserved from the host too, so that a CPU that follows one faults.

use super::{PAGE, holes::Holes};
use crate::prelude::*;
use cuota_sim_machine::mapping::Mapping;
use parking_lot::Mutex;
use std::{mem::ManuallyDrop, ops::Range, sync::LazyLock};

pub type Space = LazyLock<Mutex<Holes>>;

pub static WIDE: Space = LazyLock::new(|| {
    // 32 TiB, or as much as the host allows.
    let mut sizes = (28..=45).rev().map(|shift| 1_u64 << shift);
    let range = sizes.find_map(|size| {
        let start = ManuallyDrop::new(Mapping::inaccessible(0, size + PAGE).ok()?)
            .address()
            .next_multiple_of(PAGE);
        Some(start..start + size)
    });
    holes_over(range.unwrap_or_default())
});

/// For the ABIs whose pointers have 32 bits.
pub static NARROW: Space = LazyLock::new(|| {
    let (start, size) = (1 << 31, (1 << 31) - PAGE);
    let mapping = Mapping::inaccessible(start, size)
        .ok()
        .filter(|mapping| mapping.address() == start);
    holes_over(
        mapping
            .map(ManuallyDrop::new)
            .map_or(0..0, |_| start..start + size),
    )
});

static RANGES: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

fn holes_over(range: Range<u64>) -> Mutex<Holes> {
    RANGES.lock().push(range.clone());
    Mutex::new(Holes::new(range))
}

/// Whether this is a device address, allocated or not.
pub fn contains(address: u64) -> bool {
    RANGES.lock().iter().any(|range| range.contains(&address))
}

/// Addresses that are free again once this is dropped.
pub struct Span {
    space: &'static Space,
    pub base: u64,
    pub size: u64,
}

impl Span {
    pub fn new(space: &'static Space, size: u64, alignment: u64, hint: u64) -> Result<Self> {
        let mut holes = space.lock();
        let base = holes
            .take_at(hint, size)
            .or_else(|| holes.take(size, alignment));
        Ok(Self {
            space,
            base: base.ok_or(Error::OUT_OF_MEMORY)?,
            size,
        })
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.space.lock().give(self.base, self.size);
    }
}
