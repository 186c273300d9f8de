//! The part of an interprocess event that every process sees: two counters in a file of the machine's folder.

use crate::gate::own_account;
use crate::prelude::*;
use cuota_sim_machine::mapping::Mapping;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const MAGIC: u64 = u64::from_le_bytes(*b"cusimev1");

/// `CUipcEventHandle`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EventHandle {
    magic: u64,
    creator: u64,
    number: u64,
    unused: [u64; 5],
}

impl EventHandle {
    fn path(&self) -> PathBuf {
        settings()
            .dir
            .join(format!("event-{}-{}", self.creator, self.number))
    }

    fn is_own(&self) -> bool {
        self.creator == own_account().token()
    }
}

#[repr(C)]
struct Counters {
    recorded: AtomicU64,
    completed: AtomicU64,
}

pub struct SharedEvent {
    pub handle: EventHandle,
    mapping: Mapping,
}

impl SharedEvent {
    fn map(handle: EventHandle, create: bool) -> std::io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(create)
            .open(handle.path())?;
        let size = size_of::<Counters>() as u64;
        file.set_len(size)?;
        Ok(Self {
            handle,
            mapping: Mapping::of_file(&file, 0, size)?,
        })
    }

    pub fn create() -> Result<Self> {
        let handle = EventHandle {
            magic: MAGIC,
            creator: own_account().token(),
            number: unique(),
            unused: [0; 5],
        };
        Self::map(handle, true).map_err(|_| Error::OPERATING_SYSTEM)
    }

    pub fn open(handle: EventHandle) -> Result<Self> {
        ensure(handle.magic == MAGIC, Error::INVALID_HANDLE)?;
        ensure(!handle.is_own(), Error::INVALID_CONTEXT)?;
        Self::map(handle, false).map_err(|_| Error::INVALID_HANDLE)
    }

    fn counters(&self) -> &Counters {
        // SAFETY: the mapping is that large and page-aligned, and any bytes are valid atomics.
        unsafe { &*(self.mapping.address() as *const Counters) }
    }

    /// Returns the number of the new record.
    pub fn record(&self) -> u64 {
        self.counters().recorded.fetch_add(1, SeqCst) + 1
    }

    pub fn last_record(&self) -> u64 {
        self.counters().recorded.load(SeqCst)
    }

    pub fn complete(&self, record: u64) {
        self.counters().completed.fetch_max(record, SeqCst);
    }

    pub fn is_complete(&self, record: u64) -> bool {
        self.counters().completed.load(SeqCst) >= record
    }
}

impl Drop for SharedEvent {
    fn drop(&mut self) {
        if self.handle.is_own() {
            let _ = fs::remove_file(self.handle.path());
        }
    }
}
