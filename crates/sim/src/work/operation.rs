//! What one piece of work touches, and what it does.

use super::kernel::{BuiltIn, Launch};
use super::shared_event::SharedEvent;
use super::user_object::UserObject;
use crate::memory::pool::Free;
use crate::prelude::*;
use std::sync::{Arc, atomic::AtomicBool};
use std::time::{Duration, Instant};
use std::{fmt, ops::Range, ptr, slice};

#[derive(Clone)]
pub enum Bytes {
    /// In memory that the driver knows, device or pinned.
    Known(u64),
    Pageable(u64),
    /// Pageable bytes as they were at submission.
    Staged(Rc<[u8]>),
}

/// The bytes of a row, the rows, and the slices.
pub type Extent = [u64; 3];

/// One end of a copy.
#[derive(Clone)]
pub struct Side {
    pub bytes: Bytes,
    pub pitch: u64,
    pub slice_pitch: u64,
}

impl Side {
    pub fn packed(bytes: Bytes, [width, rows, _]: Extent) -> Self {
        Self {
            bytes,
            pitch: width,
            slice_pitch: width.saturating_mul(rows),
        }
    }

    /// From the first byte to the last.
    pub fn span(&self, [width, rows, slices]: Extent) -> u64 {
        let last_row = self
            .slice_pitch
            .saturating_mul(slices - 1)
            .saturating_add(self.pitch.saturating_mul(rows - 1));
        last_row.saturating_add(width)
    }

    pub fn row_offsets(&self, [_, rows, slices]: Extent) -> impl Iterator<Item = u64> {
        (0..slices).flat_map(move |slice| {
            (0..rows).map(move |row| slice * self.slice_pitch + row * self.pitch)
        })
    }

    fn touch(&self, extent: Extent, writes: bool) -> Option<Touch> {
        let Bytes::Known(start) = self.bytes else {
            return None;
        };
        let size = self.span(extent);
        // Rows with gaps between them may interleave with other work's.
        let is_dense = size == extent.into_iter().fold(1, u64::saturating_mul);
        Some(Touch {
            start,
            size,
            writes,
            can_race: is_dense,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub start: u64,
    pub size: u64,
    pub writes: bool,
    /// False for flags and atomics, which are meant to be used concurrently.
    pub can_race: bool,
}

impl Touch {
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.start < range.end && range.start < self.start.saturating_add(self.size)
    }
}

#[derive(Clone)]
pub enum Work {
    /// Only orders other work.
    Nothing,
    Copy {
        to: Side,
        from: Side,
        extent: Extent,
    },
    /// The pattern repeats the value to fill eight bytes.
    Set {
        to: Side,
        extent: Extent,
        pattern: [u8; 8],
    },
    Kernel(Launch),
    WriteValue {
        address: u64,
        size: u64,
        value: u64,
    },
    WaitValue {
        address: u64,
        size: u64,
        value: u64,
        is_met: fn(u64, u64) -> bool,
    },
    /// Pending until the thread that runs the function sets the flag.
    HostFunction(Arc<AtomicBool>),
    /// Pending until that record of an interprocess event is complete.
    WaitEvent(Arc<SharedEvent>, u64),
    /// Pending until the copy before it has crossed the link.
    InTransit(Instant),
    /// The end of a graph's launch, until which its user objects live.
    Release(Vec<Rc<UserObject>>),
    Free(Free),
}

impl fmt::Display for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Kernel(launch) => {
                write!(formatter, "kernel {}", launch.entry.name.to_string_lossy())
            }
            Self::Copy { .. } => formatter.write_str("a copy"),
            Self::Set { .. } => formatter.write_str("a memset"),
            _ => formatter.write_str("a stream operation"),
        }
    }
}

impl Work {
    pub fn touches(&self) -> impl Iterator<Item = Touch> + use<> {
        let flag = |start, size, writes| {
            [
                Some(Touch {
                    start,
                    size,
                    writes,
                    can_race: false,
                }),
                None,
            ]
        };
        let touches = match *self {
            Self::Copy {
                ref to,
                ref from,
                extent,
            } => [to.touch(extent, true), from.touch(extent, false)],
            Self::Set { ref to, extent, .. } => [to.touch(extent, true), None],
            Self::Kernel(ref launch) => launch.built_in.touches(),
            Self::WriteValue { address, size, .. } => flag(address, size, true),
            Self::WaitValue { address, size, .. } => flag(address, size, false),
            Self::Nothing
            | Self::HostFunction(_)
            | Self::WaitEvent(..)
            | Self::InTransit(_)
            | Self::Release(_)
            | Self::Free(_) => [None, None],
        };
        touches.into_iter().flatten().filter(|touch| touch.size > 0)
    }

    pub fn touches_memory(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::InTransit(_)) || self.touches().next().is_some()
    }

    /// Whether the first `age` of its turn can be enough.
    pub fn may_end_after(&self, age: Duration) -> bool {
        !matches!(self, Self::Kernel(Launch { built_in: BuiltIn::SpinFor(length), .. }) if age < *length)
    }
}

pub fn fill(bytes: &mut [u8], pattern: [u8; 8]) {
    let (words, rest) = bytes.as_chunks_mut();
    words.fill(pattern);
    rest.copy_from_slice(&pattern[..rest.len()]);
}

impl State {
    /// The first range that `work` may not touch. Memory whose free is pending counts only for earlier work.
    pub fn out_of_reach(&self, context: Handle, work: &Work, is_new: bool) -> Option<Touch> {
        let by_kernel = matches!(work, Work::Kernel(_));
        work.touches().find(|touch| {
            let regions = self.regions.covering(touch.start, touch.size);
            regions.is_none_or(|regions| {
                let is_barred = |region| !self.may_reach(context, region, by_kernel, touch.writes);
                regions
                    .into_iter()
                    .any(|region| is_barred(region) || (is_new && region.freed))
            })
        })
    }

    pub fn fault_if_out_of_reach(&self, context: Handle, work: &Work, is_new: bool) {
        if let Some(Touch { start, size, .. }) = self.out_of_reach(context, work, is_new) {
            fault!(
                "{work} touches {size} bytes at {start:#x}, which are freed, unmapped or inaccessible"
            );
        }
    }

    /// Where `offset` is in the host, and how many bytes follow it there.
    fn locate(&self, bytes: &Bytes, offset: u64) -> (*mut u8, u64) {
        match bytes {
            Bytes::Known(start) => {
                let region = self
                    .regions
                    .around(start + offset)
                    .expect("work is checked before it runs");
                (
                    region.bytes_at(start + offset),
                    region.end() - (start + offset),
                )
            }
            Bytes::Pageable(start) => ((start + offset) as _, u64::MAX),
            Bytes::Staged(bytes) => (bytes[offset as usize..].as_ptr().cast_mut(), u64::MAX),
        }
    }

    /// Visits a checked range in pieces that are contiguous in the host. They meet at multiples of 2 MiB.
    pub fn each_piece(&self, start: u64, size: u64, mut visit: impl FnMut(&mut [u8])) {
        let mut done = 0;
        while done < size {
            let (at, room) = self.locate(&Bytes::Known(start), done);
            let length = room.min(size - done);
            // SAFETY: the bytes belong to a region, which the driver's lock keeps alive.
            visit(unsafe { slice::from_raw_parts_mut(at, length as usize) });
            done += length;
        }
    }

    /// A checked number of at most eight bytes.
    pub fn load(&self, address: u64, size: u64) -> u64 {
        let mut bytes = [0; 8];
        for (offset, byte) in (0..size).zip(&mut bytes) {
            // SAFETY: the byte belongs to a region. The program may be writing it, hence the volatile read.
            *byte = unsafe {
                self.locate(&Bytes::Known(address), offset)
                    .0
                    .read_volatile()
            };
        }
        u64::from_le_bytes(bytes)
    }

    pub fn store(&self, address: u64, size: u64, value: u64) {
        self.each_piece(address, size, |bytes| fill(bytes, value.to_le_bytes()));
    }

    pub fn copy_now(&self, to: &Side, from: &Side, extent: Extent) {
        for (to_row, from_row) in to.row_offsets(extent).zip(from.row_offsets(extent)) {
            let mut done = 0;
            while done < extent[0] {
                let (target, source) = (
                    self.locate(&to.bytes, to_row + done),
                    self.locate(&from.bytes, from_row + done),
                );
                let length = (extent[0] - done).min(target.1).min(source.1);
                // SAFETY: known bytes have been checked, and pageable ones are the caller's promise.
                unsafe { ptr::copy(source.0, target.0, length as usize) };
                done += length;
            }
        }
    }

    /// Whether checked work can finish now.
    pub fn is_ready(&self, work: &Work) -> bool {
        match *work {
            Work::Kernel(Launch {
                built_in: BuiltIn::SpinUntil { flag },
                ..
            }) => self.load(flag, 4) != 0,
            Work::WaitValue {
                address,
                size,
                value,
                is_met,
            } => {
                // Shifted up, so that a 32-bit comparison wraps where it should.
                let shift = 64 - 8 * size;
                is_met(self.load(address, size) << shift, value << shift)
            }
            Work::HostFunction(ref returned) => returned.load(Acquire),
            Work::InTransit(arrival) => Instant::now() >= arrival,
            Work::WaitEvent(ref event, record) => event.is_complete(record),
            _ => true,
        }
    }

    pub fn perform(&mut self, work: Work) {
        match work {
            Work::Copy { to, from, extent } => self.copy_now(&to, &from, extent),
            Work::Set {
                to:
                    ref side @ Side {
                        bytes: Bytes::Known(start),
                        ..
                    },
                extent,
                pattern,
            } => {
                for row in side.row_offsets(extent) {
                    self.each_piece(start + row, extent[0], |bytes| fill(bytes, pattern));
                }
            }
            Work::Kernel(launch) => self.run_kernel(launch.built_in),
            Work::WriteValue {
                address,
                size,
                value,
            } => self.store(address, size, value),
            Work::Release(objects) => drop(objects),
            Work::Free(free) => self.finish_free(free, "a stream-ordered free"),
            _ => {}
        }
    }
}
