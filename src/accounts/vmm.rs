//! The program's own handles from the virtual memory API. A handle's memory is charged until its last
//! reference, mapping and exported descriptor are gone.

use super::{Device, Holding};
use cudarc::driver::sys::CUmemOperationType::CU_MEM_OPERATION_TYPE_MAP;
use cuota_driver::abi::{ArrayMapping, Handle, Outcome};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Arc;

/// A part of a sparse array: its kind and its coordinates.
type Part = (u32, [u32; 8]);

struct Export {
    descriptor: RawFd,
    holding: Arc<Holding>,
}

#[derive(Default)]
struct Tables {
    /// One entry for each reference that the program must release.
    references: FxHashMap<u64, Vec<Arc<Holding>>>,
    mappings: BTreeMap<DeviceAddr, Arc<Holding>>,
    arrays: FxHashMap<Handle, FxHashMap<Part, Arc<Holding>>>,
    exports: Vec<Export>,
}

#[derive(Default)]
pub struct Handles(Mutex<Tables>);

/// Marks an exported descriptor as this process's. All of the driver's may be open on the same device
/// file, so the file alone would not tell it from a peer's that arrives under the same number.
fn mark_as_own(descriptor: RawFd) {
    // SAFETY: the owner only says who would get `SIGIO`, which nobody has asked for.
    unsafe { libc::fcntl(descriptor, libc::F_SETOWN, libc::getpid()) };
}

/// False once the descriptor has been closed or reused.
fn is_own(descriptor: RawFd) -> bool {
    // SAFETY: this only reads, and is harmless on any number.
    unsafe { libc::fcntl(descriptor, libc::F_GETOWN) == libc::getpid() }
}

impl Handles {
    pub fn insert(&self, handle: u64, holding: Arc<Holding>) {
        self.0.lock().add_reference(handle, holding);
    }

    pub fn release(&self, handle: u64, release: impl FnOnce() -> Outcome) -> Outcome {
        let reference = self.0.lock().take_reference(handle);
        self.release_with(Vec::from_iter(reference), release, Tables::add_reference)
    }

    pub fn map(&self, addr: DeviceAddr, handle: u64, map: impl FnOnce() -> Outcome) -> Outcome {
        let mapping = self.0.lock().holding(handle).map(|holding| (addr, holding));
        map().map(|()| self.0.lock().mappings.extend(mapping))
    }

    pub fn unmap(&self, start: DeviceAddr, len: Bytes, unmap: impl FnOnce() -> Outcome) -> Outcome {
        let range = start..start + len;
        let mappings = Vec::from_iter(self.0.lock().mappings.extract_if(range, |_, _| true));
        self.release_with(mappings, unmap, |tables, at, holding| {
            _ = tables.mappings.insert(at, holding)
        })
    }

    /// Records that the program has taken `handle` as another reference to what is mapped at `addr`.
    pub fn retain(&self, addr: DeviceAddr, handle: u64) {
        let mut tables = self.0.lock();
        if let Some((start, holding)) = tables.mappings.range(..=addr).next_back()
            && addr.offset_in(*start, holding.bytes()).is_some()
        {
            let holding = holding.clone();
            tables.add_reference(handle, holding);
        }
    }

    pub fn export(&self, handle: u64, descriptor: RawFd) {
        let mut tables = self.0.lock();
        if let Some(holding) = tables.holding(handle) {
            // The number is in use again, so whatever had it before has been closed.
            tables.exports.retain(|old| old.descriptor != descriptor);
            mark_as_own(descriptor);
            tables.exports.push(Export {
                descriptor,
                holding,
            });
        }
    }

    /// Another process's memory is not charged again. This process's own memory gains a reference.
    pub fn import(&self, handle: u64, descriptor: Option<usize>) {
        let mut tables = self.0.lock();
        let own = tables.exports.iter().find(|export| {
            Some(export.descriptor as usize) == descriptor && is_own(export.descriptor)
        });
        let own = own.map(|export| export.holding.clone());
        if let Some(holding) = own.or_else(|| tables.holding(handle)) {
            tables.add_reference(handle, holding);
        }
    }

    /// Memory mapped into an array stays charged until that same part is unmapped or the array is destroyed.
    pub fn map_array(&self, mapping: ArrayMapping) {
        let mut tables = self.0.lock();
        let (holding, part) = (
            tables.holding(mapping.handle),
            (mapping.part_kind, mapping.part),
        );
        let parts = tables.arrays.entry(mapping.array).or_default();
        match holding.filter(|_| mapping.operation == CU_MEM_OPERATION_TYPE_MAP as u32) {
            Some(holding) => parts.insert(part, holding),
            None => parts.remove(&part),
        };
    }

    /// Lets go of the exports whose descriptors the program has closed.
    pub fn collect(&self, device: &Device) {
        let open = |export: &Export| {
            export.holding.device.ordinal != device.ordinal || is_own(export.descriptor)
        };
        self.0.lock().exports.retain(open);
    }

    /// Runs the destruction of what may be an array with memory mapped into it.
    pub fn destroy_array(&self, array: Handle, destroy: impl FnOnce() -> Outcome) -> Outcome {
        let parts = self.0.lock().arrays.remove(&array).unwrap_or_default();
        self.release_with(Vec::from_iter(parts), destroy, |tables, part, holding| {
            let parts = tables.arrays.entry(array).or_default();
            parts.insert(part, holding);
        })
    }

    /// Runs a driver call that may free `holdings`, and puts them back if it fails. They are taken out
    /// of the tables first, since the driver may give their names to another thread before it returns.
    fn release_with<K>(
        &self,
        holdings: Vec<(K, Arc<Holding>)>,
        call: impl FnOnce() -> Outcome,
        put_back: impl Fn(&mut Tables, K, Arc<Holding>),
    ) -> Outcome {
        let devices: BTreeMap<u32, &Device> = holdings
            .iter()
            .map(|(_, holding)| (holding.device.ordinal, holding.device))
            .collect();
        let _changing: Vec<_> = devices.values().map(|device| device.changing()).collect();
        let outcome = call();
        for (key, holding) in holdings {
            let mut tables = self.0.lock();
            if outcome.is_err() {
                put_back(&mut tables, key, holding);
            } else if tables.is_only_exported(&holding) {
                holding.exclude_from_nvml();
            }
        }
        outcome
    }
}

impl Tables {
    /// Whether, besides the caller, only exported descriptors hold it. They belong to no process.
    fn is_only_exported(&self, holding: &Arc<Holding>) -> bool {
        let is_same = |export: &&Export| Arc::ptr_eq(&export.holding, holding);
        let others = Arc::strong_count(holding) - 1;
        others > 0 && others == self.exports.iter().filter(is_same).count()
    }

    fn holding(&self, handle: u64) -> Option<Arc<Holding>> {
        self.references.get(&handle)?.first().cloned()
    }

    fn add_reference(&mut self, handle: u64, holding: Arc<Holding>) {
        self.references.entry(handle).or_default().push(holding);
    }

    fn take_reference(&mut self, handle: u64) -> Option<(u64, Arc<Holding>)> {
        let references = self.references.get_mut(&handle)?;
        let holding = references.pop()?;
        if references.is_empty() {
            self.references.remove(&handle);
        }
        Some((handle, holding))
    }
}
