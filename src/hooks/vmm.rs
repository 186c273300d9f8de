//! The program's own use of the virtual memory API. A handle's memory is charged until its last
//! reference, mapping and exported descriptor are gone.

use super::linear::rejected;
use crate::abi::{
    AllocationProperties, ArrayMapping, FILE_DESCRIPTOR, Handle, Outcome, Ptr, Status,
};
use crate::account::{Device, Holding, Listing, Terms};
use crate::cuda::NOWHERE;
use crate::dispatch::Call;
use crate::shim::GATE;
use crate::table::real;
use crate::trace::Allocator;
use cudarc::driver::sys::CUmemOperationType::CU_MEM_OPERATION_TYPE_MAP;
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
    /// Lets go of the exports whose descriptors the program has closed.
    pub fn collect(&self, device: &Device) {
        let open = |export: &Export| {
            export.holding.device.ordinal != device.ordinal || is_own(export.descriptor)
        };
        self.0.lock().exports.retain(open);
    }

    /// Runs the destruction of what may be an array with memory mapped into it.
    pub fn ending_array(&self, array: Handle, destroy: impl FnOnce() -> Outcome) -> Outcome {
        let parts = self
            .0
            .lock()
            .arrays
            .remove(&array)
            .into_iter()
            .flatten()
            .collect();
        self.letting_go(parts, destroy, |tables, part, holding| {
            tables
                .arrays
                .entry(array)
                .or_default()
                .insert(part, holding);
        })
    }

    /// Runs a driver call that may free `holdings`, and puts them back if it fails. They are taken out
    /// of the tables first, since the driver may give their names to another thread before it returns.
    fn letting_go<K>(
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
                holding.unlist();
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

pub fn create(
    call: &Call,
    out: Ptr<u64>,
    size: u64,
    properties: Ptr<AllocationProperties>,
) -> Outcome {
    let ordinal = properties
        .get()
        .and_then(|properties| properties.location.device());
    let Some(device) = call.device(ordinal.unwrap_or(-1))? else {
        return call.forward();
    };
    call.wish(device, Bytes(size)).pursue(|| {
        let claim = device.claim(Bytes(size), Terms::Usual)?;
        let _changing = device.changing();
        call.forward()?;
        let holding = claim
            .hold(Bytes(size), Listing::Listed)
            .traced(Allocator::Vmm);
        call.shim
            .handles
            .0
            .lock()
            .add_reference(out.get().unwrap_or_default(), holding);
        Ok(())
    })
}

pub fn release(call: &Call, handle: u64) -> Outcome {
    let handles = &call.shim.handles;
    let reference = handles.0.lock().take_reference(handle);
    handles.letting_go(
        reference.into_iter().collect(),
        || call.forward(),
        Tables::add_reference,
    )
}

pub fn map(call: &Call, addr: u64, handle: u64) -> Outcome {
    let holding = call.shim.handles.0.lock().holding(handle);
    not_for_pooled(call, addr)?;
    call.shim
        .handles
        .0
        .lock()
        .mappings
        .extend(holding.map(|holding| (DeviceAddr(addr), holding)));
    Ok(())
}

pub fn unmap(call: &Call, addr: u64, size: u64) -> Outcome {
    // An unmap waits for nothing, and the program cannot know that a relocation's copy is running.
    let _inside = GATE.enter(call.thread);
    let (handles, start) = (&call.shim.handles, DeviceAddr(addr));
    let mappings = handles
        .0
        .lock()
        .mappings
        .extract_if(start..start + Bytes(size), |_, _| true)
        .collect();
    handles.letting_go(
        mappings,
        || not_for_pooled(call, addr),
        |tables, at, holding| _ = tables.mappings.insert(at, holding),
    )
}

pub fn retain(call: &Call, out: Ptr<u64>, addr: u64) -> Outcome {
    if call.shim.heap.find(DeviceAddr(addr), false).is_some()
        || call.shim.sharing.imported_at(DeviceAddr(addr)).is_some()
    {
        return rejected(real::cuMemRetainAllocationHandle(out, NOWHERE));
    }
    call.forward()?;
    let mut tables = call.shim.handles.0.lock();
    let nearest = tables.mappings.range(..=DeviceAddr(addr)).next_back();
    let mapped = nearest.filter(|(start, holding)| {
        DeviceAddr(addr)
            .offset_in(**start, holding.bytes())
            .is_some()
    });
    if let (Some(holding), Some(handle)) = (mapped.map(|(_, holding)| holding.clone()), out.get()) {
        tables.add_reference(handle, holding);
    }
    Ok(())
}

pub fn export(call: &Call, out: Ptr<i32>, handle: u64, kind: u32) -> Outcome {
    call.forward()?;
    let mut tables = call.shim.handles.0.lock();
    if let (FILE_DESCRIPTOR, Some(holding)) = (kind, tables.holding(handle)) {
        let descriptor = out.get().unwrap_or(-1);
        // The number is in use again, so whatever had it before has been closed.
        tables
            .exports
            .retain(|export| export.descriptor != descriptor);
        mark_as_own(descriptor);
        tables.exports.push(Export {
            descriptor,
            holding,
        });
    }
    Ok(())
}

/// Another process's memory is not charged again. This process's own gains a reference.
pub fn import(call: &Call, out: Ptr<u64>, shared: usize, kind: u32) -> Outcome {
    call.forward()?;
    let (mut tables, handle) = (call.shim.handles.0.lock(), out.get().unwrap_or_default());
    let own = tables.exports.iter().find(|export| {
        kind == FILE_DESCRIPTOR && export.descriptor as usize == shared && is_own(export.descriptor)
    });
    if let Some(holding) = own
        .map(|export| export.holding.clone())
        .or_else(|| tables.holding(handle))
    {
        tables.add_reference(handle, holding);
    }
    Ok(())
}

/// Memory mapped into an array stays charged until that same part is unmapped or the array is destroyed.
pub fn map_arrays(call: &Call, list: Ptr<ArrayMapping>, count: u32) -> Outcome {
    let _inside = call.enter()?;
    call.forward()?;
    let mut tables = call.shim.handles.0.lock();
    // SAFETY: the driver has just read this many.
    for mapping in unsafe { list.items(count as usize) }.filter_map(Ptr::get) {
        let holding = tables
            .holding(mapping.handle)
            .filter(|_| mapping.operation == CU_MEM_OPERATION_TYPE_MAP as u32);
        let (parts, part) = (
            tables.arrays.entry(mapping.array).or_default(),
            (mapping.part_kind, mapping.part),
        );
        match holding {
            Some(holding) => parts.insert(part, holding),
            None => parts.remove(&part),
        };
    }
    Ok(())
}

/// Passes on a call that the driver refuses for `cuMemAlloc` memory, unless that is what `addr` passes for.
pub fn not_for_pooled(call: &Call, addr: u64) -> Outcome {
    match call.shim.heap.movable_access(DeviceAddr(addr)) {
        Some(_) => Err(Status::INVALID_VALUE),
        None => call.forward(),
    }
}
