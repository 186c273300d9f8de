//! The one table of entry points, and how each is found in the libraries behind this one.

#[macro_use]
mod expand;
mod entries;
#[cfg(test)]
mod tests;

pub use entries::{Entry, real};

use crate::abi::Status;
use crate::tls;
use cuota_driver::Library;
use cuota_driver::dl::{self, SharedLibrary, Slot};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The newest driver whose headers the table has been checked against.
pub const NEWEST_KNOWN: i32 = 13050;

/// Entry points that need no hook: they take no device memory of a size that can be known, and touch none.
const PASSED: &str = include_str!("table/passed.txt");

/// Names that are in no header, and that are taken to submit no work. The driver exports the first three,
/// which by their names are two queries and the start of EGL. NVIDIA's runtime and NVTX look up the rest.
/// None takes a stream: CUPTI lists a per-thread form only for `cuSubgridScheduleLaunch`, which stays
/// unknown. The debugger's `cudbg` symbols are not entry points, and cuota leaves them alone.
const UNDOCUMENTED: [&str; 7] = [
    "cuDriverGetGpuCodeIsaVersion",
    "cuMemGetAttribute",
    "cuEGLApiInit",
    "cuNvtxGetInjectionInitializer",
    "cuSubgridCreate",
    "cuSubgridWorkerGridCreate",
    "cuSubgridWorksetCreate",
];

pub use cuota_driver::dl::Function;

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
static NEXT: [Slot; Entry::ALL.len()] = [const { Slot::empty() }; _];
/// The functions of the chosen copy of each library.
static DIRECT: [Slot; Entry::ALL.len()] = [const { Slot::empty() }; _];
/// What `cuGetProcAddress` gave, which serves where the driver does not export the symbol.
static RESOLVED: [Slot; Entry::ALL.len()] = [const { Slot::empty() }; _];
/// Set for a library once `NEXT` and `DIRECT` hold all that it has.
static COMPLETE: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];

/// Looks up all functions of a library that works. Later, with the gate closed or a lock held, `dlsym`
/// could wait for a `dlopen` whose constructors are waiting for us.
pub fn look_up_all(library: Library) {
    if !library.is_chosen() || COMPLETE[library as usize].load(Acquire) {
        return;
    }
    for entry in Entry::ALL.iter().filter(|entry| entry.library() == library) {
        let direct = library.symbol(entry.row().symbol);
        DIRECT[*entry as usize].set(direct);
        NEXT[*entry as usize].set(direct.map(|direct| entry.interposer().unwrap_or(direct)));
    }
    COMPLETE[library as usize].store(true, Release);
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
        Library::of_symbol(self.row().symbol.to_bytes()).unwrap_or(Library::Cuda)
    }

    /// The next function in line, if it has been looked up.
    #[inline]
    pub fn next_if_known(self) -> Option<Function> {
        NEXT[self as usize].get()
    }

    /// The driver's own function, if the driver is loaded.
    pub fn direct(self) -> Option<Function> {
        match COMPLETE[self.library() as usize].load(Acquire) {
            true => DIRECT[self as usize].get(),
            false => self.library().symbol(self.row().symbol),
        }
    }

    /// Records what the driver's resolver gave, for a driver that does not export the symbol.
    pub fn adopt(self, function: Function) {
        RESOLVED[self as usize].set(Some(function));
    }

    /// Another preloaded library's hook. Calls that cuota does not hook itself pass it by.
    fn interposer(self) -> Option<Function> {
        self.row().hook?;
        dl::next(self.row().symbol).filter(|next| Library::at(next.addr().get()).is_none())
    }

    /// Calls the next library, or the driver itself if this call came from the next library.
    #[inline(always)]
    pub fn invoke(self, call: impl Fn(Function) -> Status) -> Status {
        let local = tls::local();
        let nested = local.forwarding.replace(true);
        let status = match self.next_if_known() {
            Some(function) if !nested => call(function),
            _ => self.look_up_and_invoke(nested, &call),
        };
        local.forwarding.set(nested);
        status
    }

    #[cold]
    fn look_up_and_invoke(self, nested: bool, call: &dyn Fn(Function) -> Status) -> Status {
        let library = self.library();
        let (no_library, no_function) = match library {
            Library::Cuda => (Status::NO_DEVICE, Status::NOT_SUPPORTED),
            Library::Nvml => (
                Status::NVML_LIBRARY_NOT_FOUND,
                Status::NVML_FUNCTION_NOT_FOUND,
            ),
        };
        let call_with = |direct: Option<Function>| {
            let Some(direct) = direct.or(RESOLVED[self as usize].get()) else {
                return no_function;
            };
            let asks_loader = !nested && !COMPLETE[library as usize].load(Acquire);
            let interposer = asks_loader.then(|| self.interposer()).flatten();
            call(interposer.unwrap_or(direct))
        };
        if library.is_chosen() {
            return call_with(self.direct());
        }
        let loaded = library.candidate();
        let is_loaded_here = loaded.is_none();
        // SAFETY: NVIDIA's libraries are meant to be loaded so.
        let load = || unsafe { SharedLibrary::load(library.soname()) }.ok();
        let Some(copy) = loaded.or_else(load) else {
            return no_library;
        };
        let status = call_with(copy.symbol(self.row().symbol));
        // Some calls of CUDA succeed even in a driver that cannot start.
        let is_proof = library == Library::Nvml
            || matches!(self, Self::cuInit | Self::cuDeviceGetCount)
            || is_loaded_here;
        if status.succeeded() && is_proof {
            library.choose(copy);
            look_up_all(library);
        } else if self.row().symbol == library.init_symbol() && !nested {
            library.forget_preference();
        }
        status
    }
}
