//! `CUmemLocation`, and access rights by location.

use crate::prelude::*;

pub const READ: u8 = 1;
pub const READ_WRITE: u8 = 3;

/// `CUmemAccess_flags`, by place.
pub type Access = [u8; PLACES];

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    pub const DEVICE: u32 = 1;
    pub const HOST: u32 = 2;
    pub const HOST_NUMA: u32 = 3;

    pub fn device(ordinal: i32) -> Self {
        Self {
            kind: Self::DEVICE,
            id: ordinal,
        }
    }
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Grant {
    location: Location,
    flags: u32,
}

impl State {
    pub fn place(&self, location: Location) -> Result<usize> {
        match location.kind {
            Location::DEVICE => self.device(location.id),
            Location::HOST if settings().driver_version >= 13000 => Ok(HOST),
            Location::HOST_NUMA if settings().driver_version >= 12020 && location.id == 0 => {
                Ok(HOST)
            }
            _ => Err(Error::INVALID_VALUE),
        }
    }

    /// The places and flags of a list of grants.
    pub fn grants(&self, grants: In<Grant>, count: usize) -> Result<Vec<(usize, u8)>> {
        ensure(count > 0, Error::INVALID_VALUE)?;
        let read = |grant: Grant| {
            ensure(
                [0, READ, READ_WRITE].map(u32::from).contains(&grant.flags),
                Error::INVALID_VALUE,
            )?;
            Ok((self.place(grant.location)?, grant.flags as u8))
        };
        grants.list(count)?.into_iter().map(read).collect()
    }
}
