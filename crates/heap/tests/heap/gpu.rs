//! The state of a pretend GPU: mappings, work that stays pending, and a few words of each block's bytes.

use cuota_heap::{Context, CopyAddr};
use cuota_policy::alloc::movable::Place;
use cuota_policy::{Bytes, DeviceAddr};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

pub const POISON: u64 = 0xDEAD_BEEF;

pub struct Memory {
    pub len: Bytes,
    pub place: Place,
    pub context: Context,
    /// Values by offset. Everything else is undefined.
    pub words: BTreeMap<u64, u64>,
}

pub struct Mapping {
    pub handle: u64,
    pub len: Bytes,
    /// `None` for a block from `alloc`, which needs no grant.
    pub access: Option<Vec<u32>>,
}

pub enum Work {
    Kernel(Range<DeviceAddr>),
    Poison(Range<DeviceAddr>),
    Copy(CopyAddr, CopyAddr, Bytes),
}

#[derive(Default)]
pub struct Gpu {
    pub memories: HashMap<u64, Memory>,
    pub mappings: BTreeMap<DeviceAddr, Mapping>,
    pub reservations: BTreeMap<DeviceAddr, Bytes>,
    /// Each with its number in the order of submission.
    pub pending: Vec<(u64, Context, Work)>,
    pub submitted: u64,
    pub fences: HashMap<usize, u64>,
    pub capturing: bool,
}

impl Gpu {
    pub fn mapping_at(&self, addr: DeviceAddr) -> Option<(u64, &Mapping)> {
        let (base, mapping) = self.mappings.range(..=addr).next_back()?;
        Some((addr.offset_in(*base, mapping.len)?.0, mapping))
    }

    pub fn assert_accessible(&self, range: &Range<DeviceAddr>, device: u32) {
        let mut at = range.start;
        while at < range.end {
            let (offset, mapping) = self.mapping_at(at).expect("nothing is mapped here");
            let access = mapping.access.as_ref();
            assert!(
                access.is_none_or(|devices| devices.contains(&device)),
                "no access to {at:x?}"
            );
            at = at + (mapping.len - Bytes(offset));
        }
    }

    pub fn assert_unused(&self, range: &Range<DeviceAddr>) {
        for (_, _, work) in &self.pending {
            if let Work::Kernel(used) | Work::Poison(used) = work {
                let apart = used.end <= range.start || range.end <= used.start;
                assert!(apart, "work is pending on {range:x?}");
            }
        }
    }

    pub fn submit(&mut self, context: Context, work: Work) {
        self.submitted += 1;
        self.pending.push((self.submitted, context, work));
    }

    /// Finishes the context's work up to the one numbered `last`.
    pub fn finish(&mut self, context: Context, last: u64) {
        let due =
            |(number, owner, _): &mut (u64, Context, Work)| *owner == context && *number <= last;
        for (_, _, work) in self.pending.extract_if(.., due).collect::<Vec<_>>() {
            match work {
                Work::Kernel(_) => {}
                Work::Poison(range) => self.write(range.start, POISON),
                Work::Copy(from, to, len) => {
                    let ((from, source), (to, target)) = (self.resolve(from), self.resolve(to));
                    assert!(source + len.0 <= self.memories[&from].len.0);
                    assert!(target + len.0 <= self.memories[&to].len.0);
                    let words = self.memories[&from].words.range(source..source + len.0);
                    let words: Vec<_> = words
                        .map(|(at, word)| (at - source + target, *word))
                        .collect();
                    self.memories.get_mut(&to).unwrap().words.extend(words);
                }
            }
        }
    }

    pub fn read(&self, addr: DeviceAddr) -> Option<u64> {
        let (handle, offset) = self.resolve(CopyAddr::Mapped(addr));
        self.memories[&handle].words.get(&offset).copied()
    }

    pub fn write(&mut self, addr: DeviceAddr, word: u64) {
        let (handle, offset) = self.resolve(CopyAddr::Mapped(addr));
        let memory = self.memories.get_mut(&handle).unwrap();
        memory.words.insert(offset, word);
    }

    fn resolve(&self, spot: CopyAddr) -> (u64, u64) {
        match spot {
            CopyAddr::Buffer { handle, offset } => (handle, offset.0),
            CopyAddr::Mapped(addr) => {
                let (offset, mapping) = self.mapping_at(addr).expect("nothing is mapped here");
                (mapping.handle, offset)
            }
        }
    }
}
