//! Copies. Between device addresses they stay pending even when the call is not `Async`, as on a GPU.

mod api;

use super::operation::{Bytes, Extent, Side, Work};
use crate::memory::{region::Region, space};
use crate::prelude::*;
use cuota_sim_machine::link::{self, Direction};
use std::time::Instant;

const SYNC_MEMOPS_FLAG: u32 = 0x80;

/// What the caller says that an end of a copy is.
#[derive(Clone, Copy)]
pub enum End {
    Host(u64),
    Device(u64),
    Unified(u64),
    /// With an offset in bytes.
    Array(Handle, u64),
}

/// One end of a `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct End2d {
    origin: [u64; 2],
    kind: u32,
    host: u64,
    device: u64,
    array: Handle,
    pitch: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy2d {
    from: End2d,
    to: End2d,
    extent: [u64; 2],
}

/// One end of a `CUDA_MEMCPY3D` or `CUDA_MEMCPY3D_PEER`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct End3d {
    origin: [u64; 3],
    level: u64,
    kind: u32,
    host: u64,
    device: u64,
    array: Handle,
    context: Handle,
    pitch: u64,
    rows: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3d {
    from: End3d,
    to: End3d,
    extent: Extent,
}

impl From<Copy2d> for Copy3d {
    fn from(
        Copy2d {
            from,
            to,
            extent: [width, height],
        }: Copy2d,
    ) -> Self {
        let deepen = |End2d {
                          origin: [x, y],
                          kind,
                          host,
                          device,
                          array,
                          pitch,
                      }| {
            End3d {
                origin: [x, y, 0],
                level: 0,
                kind,
                host,
                device,
                array,
                context: 0,
                pitch,
                rows: 0,
            }
        };
        Self {
            from: deepen(from),
            to: deepen(to),
            extent: [width, height, 1],
        }
    }
}

impl State {
    fn bytes(&self, end: End) -> Result<Bytes> {
        match end {
            End::Device(address) => Ok(Bytes::Known(address)),
            End::Array(array, offset) => Ok(Bytes::Known(
                self.array_bytes(array)?.0.saturating_add(offset),
            )),
            End::Host(address) | End::Unified(address) => match self.regions.around(address) {
                Some(region) if region.is_host_visible() || matches!(end, End::Unified(_)) => {
                    Ok(Bytes::Known(address))
                }
                None if address != 0 && !space::contains(address) => Ok(Bytes::Pageable(address)),
                _ => Err(Error::INVALID_VALUE),
            },
        }
    }

    fn side(&self, end: End3d, [width, height, depth]: Extent) -> Result<Side> {
        let ([x, y, z], mut pitch, mut rows) = (end.origin, end.pitch, end.rows);
        if end.kind == 3 {
            [pitch, rows, _] = self.array_bytes(end.array)?.1;
        }
        let fits = |count: u64, room: u64, start: u64, length: u64| {
            count == 1 || start.saturating_add(length) <= room
        };
        ensure(
            fits(height, pitch, x, width) && fits(depth, rows, y, height),
            Error::INVALID_VALUE,
        )?;
        let offset = z
            .saturating_mul(rows)
            .saturating_add(y)
            .saturating_mul(pitch)
            .saturating_add(x);
        let start = match end.kind {
            1 => End::Host(end.host.saturating_add(offset)),
            2 => End::Device(end.device.saturating_add(offset)),
            3 => End::Array(end.array, offset),
            4 => End::Unified(end.device.saturating_add(offset)),
            _ => return Err(Error::INVALID_VALUE),
        };
        Ok(Side {
            bytes: self.bytes(start)?,
            pitch,
            slice_pitch: pitch.saturating_mul(rows),
        })
    }

    pub fn box_copy(&self, Copy3d { from, to, extent }: Copy3d) -> Result<Work> {
        if extent.contains(&0) {
            return Ok(Work::Nothing);
        }
        Ok(Work::Copy {
            to: self.side(to, extent)?,
            from: self.side(from, extent)?,
            extent,
        })
    }

    fn linear_copy(&self, to: End, from: End, size: u64) -> Result<Work> {
        if size == 0 {
            return Ok(Work::Nothing);
        }
        let extent = [size, 1, 1];
        let side = |end| self.bytes(end).map(|bytes| Side::packed(bytes, extent));
        Ok(Work::Copy {
            to: side(to)?,
            from: side(from)?,
            extent,
        })
    }

    /// Whether this copies mapped memory between two devices, neither of which reaches both ends.
    /// PyTorch and llama.cpp both use a `Peer` call for that, because the plain one fails.
    fn needs_peer_call(&self, work: &Work) -> bool {
        let mut ends = work
            .touches()
            .filter_map(|touch| self.regions.around(touch.start))
            .filter(|region| region.place() != HOST && !region.is_managed());
        let (Some(one), Some(other)) = (ends.next(), ends.next()) else {
            return false;
        };
        let reaches = |device: usize, region: &Region| {
            let mut contexts = self.contexts.iter();
            contexts.any(|(handle, context)| {
                context.device == device && self.kernel_access(*handle, region) != 0
            })
        };
        one.place() != other.place()
            && (one.is_mapping() || other.is_mapping())
            && !reaches(one.place(), other)
            && !reaches(other.place(), one)
    }

    /// Reads pageable bytes now, since the caller may reuse them once an `Async` call returns.
    fn stage(&self, from: &Side, extent: Extent) -> Side {
        let mut bytes = vec![0; extent.iter().product::<u64>() as usize];
        self.copy_now(
            &Side::packed(Bytes::Pageable(bytes.as_mut_ptr() as u64), extent),
            from,
            extent,
        );
        Side::packed(Bytes::Staged(bytes.into()), extent)
    }

    /// When a copy between a device and the host will have arrived, if the link has a speed.
    fn book_link(&self, work: &Work) -> Option<Instant> {
        let (Work::Copy { to, from, extent }, 1..) = (work, settings().link_speed) else {
            return None;
        };
        let place = |side: &Side| match side.bytes {
            Bytes::Known(address) => self.regions.around(address).map_or(HOST, Region::place),
            Bytes::Pageable(_) | Bytes::Staged(_) => HOST,
        };
        let bytes = extent.iter().product();
        match (place(from), place(to)) {
            (HOST, HOST) => None,
            (HOST, device) => link::book(device, Direction::ToDevice, bytes),
            (device, HOST) => link::book(device, Direction::ToHost, bytes),
            _ => None,
        }
    }

    /// Whether a call that is not `Async` waits for this work.
    fn is_synchronous(&self, work: &Work) -> bool {
        let mut regions = work
            .touches()
            .filter_map(|touch| self.regions.around(touch.start));
        matches!(
            work,
            Work::Copy {
                from: Side {
                    bytes: Bytes::Pageable(_),
                    ..
                },
                ..
            }
        ) || regions.any(|region| region.is_host_visible() || region.sync_memops)
            || self
                .context(0)
                .is_ok_and(|context| context.flags & SYNC_MEMOPS_FLAG != 0)
    }
}

impl Driver {
    /// Submits a copy or a memset. An `Async` call has a stream.
    pub fn transfer(&mut self, stream: Option<Handle>, mut work: Work) -> Result {
        let (is_async, stream) = (stream.is_some(), self.stream(stream.unwrap_or(0))?);
        if matches!(work, Work::Nothing) {
            return Ok(());
        }
        let writes_pageable = matches!(
            work,
            Work::Copy {
                to: Side {
                    bytes: Bytes::Pageable(_),
                    ..
                },
                ..
            }
        );
        if !is_async {
            self.refuse_if_captured(stream)?;
        } else if self.is_captured(stream)? {
            return self.submit_checked(stream, work);
        }
        ensure(
            self.out_of_reach(self.streams[&stream].context, &work, true)
                .is_none(),
            Error::INVALID_VALUE,
        )?;
        let waits = writes_pageable || (!is_async && self.is_synchronous(&work));
        if let Work::Copy {
            from:
                from @ Side {
                    bytes: Bytes::Pageable(_),
                    ..
                },
            extent,
            ..
        } = &mut work
            && !waits
        {
            *from = self.stage(from, *extent);
        }
        let arrival = self.book_link(&work);
        self.enqueue(stream, work, Vec::new());
        if let Some(arrival) = arrival {
            self.enqueue(stream, Work::InTransit(arrival), Vec::new());
        }
        if waits {
            self.wait_for_stream(stream);
        }
        Ok(())
    }

    fn copy(&mut self, to: End, from: End, size: u64, stream: Option<Handle>) -> Result {
        let work = self.linear_copy(to, from, size)?;
        ensure(!self.needs_peer_call(&work), Error::INVALID_VALUE)?;
        self.transfer(stream, work)
    }

    /// For the calls that can copy any memory between any two devices.
    fn copy_peer(&mut self, to: End, from: End, size: u64, stream: Option<Handle>) -> Result {
        let work = self.linear_copy(to, from, size)?;
        self.transfer(stream, work)
    }

    fn copy_box(&mut self, copy: Copy3d, stream: Option<Handle>) -> Result {
        let work = self.box_copy(copy)?;
        ensure(!self.needs_peer_call(&work), Error::INVALID_VALUE)?;
        self.transfer(stream, work)
    }

    fn copy_box_peer(&mut self, copy: Copy3d, stream: Option<Handle>) -> Result {
        let work = self.box_copy(copy)?;
        self.transfer(stream, work)
    }

    fn copy_batch(
        &mut self,
        to: In<u64>,
        from: In<u64>,
        sizes: In<u64>,
        count: usize,
        stream: Handle,
    ) -> Result {
        ensure(count > 0 && stream > 1, Error::INVALID_VALUE)?;
        (0..count).try_for_each(|index| {
            self.copy_peer(
                End::Unified(to.nth(index)?),
                End::Unified(from.nth(index)?),
                sizes.nth(index)?,
                Some(stream),
            )
        })
    }
}
