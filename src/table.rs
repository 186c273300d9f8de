//! The one table of entry points, and how each is found in the libraries behind this one.

#[macro_use]
mod expand;
mod entries;
#[cfg(test)]
mod tests;

pub use entries::{Entry, real};

use crate::abi::Status;
use crate::interpose::{self, Library};
use crate::tls;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// The newest driver whose headers the table has been checked against.
pub const NEWEST_KNOWN: i32 = 13050;

/// Entry points that need no hook: they take no device memory of a size that can be known, and touch none.
const PASSED: &str = include_str!("table/passed.txt");

/// In no header, but looked up by every program that has NVIDIA's newer runtime or NVTX. None takes a
/// stream: CUPTI lists a per-thread form only for `cuSubgridScheduleLaunch`, which stays unknown.
const UNDOCUMENTED: [&str; 4] = [
    "cuNvtxGetInjectionInitializer",
    "cuSubgridCreate",
    "cuSubgridWorkerGridCreate",
    "cuSubgridWorksetCreate",
];

pub type Function = NonNull<c_void>;

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub symbol: &'static CStr,
    /// The CUDA version that introduced this ABI.
    pub since: i32,
    /// The address of our export. Entry points that are only called have none.
    pub hook: Option<fn() -> *mut c_void>,
    /// The size of each argument, or zero where it is passed on as a whole register.
    #[cfg(test)]
    pub arguments: &'static [usize],
}

/// What the next library in line exports: another interposer's hook, or the driver's function.
static NEXT: [AtomicPtr<c_void>; Entry::ALL.len()] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; _];
static DIRECT: [AtomicPtr<c_void>; Entry::ALL.len()] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

/// Set for what a library that is loaded does not have.
static ABSENT: [AtomicBool; Entry::ALL.len()] = [const { AtomicBool::new(false) }; _];

/// Looks up all of a library's functions now. Later, with the gate closed or a lock held, `dlsym` could
/// wait for a `dlopen` whose constructors are waiting for us.
pub fn look_up_all(library: Library) {
    for entry in Entry::ALL
        .iter()
        .filter(|entry| entry.library() == library && library.is_loaded())
    {
        ABSENT[*entry as usize].store(entry.next().is_none(), Release);
    }
}

/// A symbol without its ABI and per-thread suffixes: the name that `cuGetProcAddress` takes.
pub fn base_name(symbol: &str) -> &str {
    let name = symbol.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    name.rsplit_once("_v").map_or(name, |(base, _)| base)
}

/// Whether the table has classified this name, as hooked or as harmless.
pub fn is_known(name: &str) -> bool {
    PASSED.split_whitespace().any(|passed| passed == name)
        || UNDOCUMENTED.contains(&name)
        || Entry::hooks().any(|entry| entry.name() == name)
}

impl Entry {
    pub fn hooks() -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|entry| entry.row().hook.is_some())
    }

    /// The hook that is exported as `symbol`.
    pub fn exported_as(symbol: &CStr) -> Option<Self> {
        Self::hooks().find(|entry| entry.row().symbol == symbol)
    }

    /// The hook for the ABI that `cuGetProcAddress` gives: the newest that is no newer than `version`.
    pub fn resolved(name: &str, version: i32, per_thread: bool) -> Option<Self> {
        let candidates =
            Self::hooks().filter(|entry| entry.symbol().starts_with(name) && entry.name() == name);
        let allowed = candidates
            .filter(|entry| entry.row().since <= version && (per_thread || !entry.is_per_thread()));
        allowed.max_by_key(|entry| (entry.is_per_thread(), entry.row().since))
    }

    pub fn symbol(self) -> &'static str {
        self.row().symbol.to_str().unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        base_name(self.symbol())
    }

    /// Whether stream 0 means the calling thread's own stream.
    pub fn is_per_thread(self) -> bool {
        self.symbol().ends_with("_ptsz") || self.symbol().ends_with("_ptds")
    }

    pub fn hook(self) -> Option<Function> {
        NonNull::new(self.row().hook?())
    }

    pub fn library(self) -> Library {
        if self.symbol().starts_with("nvml") {
            Library::Nvml
        } else {
            Library::Cuda
        }
    }

    /// The next function in line, if it has been looked up.
    #[inline]
    pub fn next_if_known(self) -> Option<Function> {
        NonNull::new(NEXT[self as usize].load(Acquire))
    }

    /// The driver's own function. This loads the driver.
    pub fn direct(self) -> Option<Function> {
        let absent = || ABSENT[self as usize].load(Acquire);
        cached(&DIRECT[self as usize], || {
            (!absent()).then(|| self.library().symbol(self.row().symbol))?
        })
    }

    /// Records what the driver's resolver gave, for a driver that does not export the symbol.
    pub fn adopt(self, function: Function) {
        cached(&DIRECT[self as usize], || self.direct().or(Some(function)));
    }

    fn next(self) -> Option<Function> {
        cached(&NEXT[self as usize], || {
            let direct = self.direct()?;
            // Only a hooked call goes through other interposers. The rest are the shim's own business.
            let hooked = self.row().hook.is_some();
            hooked
                .then(|| interpose::next_export(self.row().symbol))
                .flatten()
                .or(Some(direct))
        })
    }

    /// Calls the next library, or the driver itself if this call came from the next library.
    #[inline(always)]
    pub fn invoke(self, call: impl FnOnce(Function) -> Status) -> Status {
        let local = tls::local();
        let nested = local.forwarding.get();
        let known = if nested { None } else { self.next_if_known() };
        let Some(function) = known.or_else(|| self.look_up(nested)) else {
            return self.absence();
        };
        local.forwarding.set(true);
        let status = call(function);
        local.forwarding.set(nested);
        status
    }

    #[cold]
    fn look_up(self, nested: bool) -> Option<Function> {
        if nested { self.direct() } else { self.next() }
    }

    /// The answer when the library, or this function of it, is not there.
    #[cold]
    fn absence(self) -> Status {
        let loaded = self.library().is_loaded();
        match (self.library(), loaded) {
            (Library::Cuda, true) => Status::NOT_SUPPORTED,
            (Library::Cuda, false) => Status::NO_DEVICE,
            (Library::Nvml, true) => Status::NVML_FUNCTION_NOT_FOUND,
            (Library::Nvml, false) => Status::NVML_LIBRARY_NOT_FOUND,
        }
    }
}

/// Racing threads find the same function, and a failure is tried again next time.
fn cached(slot: &AtomicPtr<c_void>, find: impl FnOnce() -> Option<Function>) -> Option<Function> {
    NonNull::new(slot.load(Acquire))
        .or_else(|| find().inspect(|function| slot.store(function.as_ptr(), Release)))
}
