//! How a call finds its function: in the next interposer, or in the driver.

use super::Entry;
use crate::abi::Status;
use crate::dl::{self, Function, SharedLibrary, Slot};
use crate::library::Library;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// What the next library in line exports: another interposer's hook, or the driver's function.
static NEXT: [Slot; Entry::ALL.len()] = [const { Slot::empty() }; _];
/// The functions of the chosen copy of each library.
static DIRECT: [Slot; Entry::ALL.len()] = [const { Slot::empty() }; _];
/// What `cuGetProcAddress` gave, which serves where the driver does not export the symbol.
static RESOLVED: [Slot; Entry::ALL.len()] = [const { Slot::empty() }; _];
/// Set for a library once `NEXT` and `DIRECT` hold all that it has.
static COMPLETE: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];

static LOCKED: AtomicBool = AtomicBool::new(false);

/// While the process is locked for a checkpoint, a driver call would block until somebody unlocks it.
/// With this set, cuota's own calls fail with `NOT_READY` instead. None may be under way when it is set.
pub fn set_locked(locked: bool) {
    LOCKED.store(locked, Release);
}

#[inline]
pub fn is_locked() -> bool {
    LOCKED.load(Acquire)
}

crate::initial_exec!(unsafe fn forwarding() -> Cell<bool> = "cuota_forwarding");

/// The calling thread's flag that is set during a call to the next library. Any call that is made
/// meanwhile comes from that library, and goes straight to the driver.
pub struct Forwarding;

impl std::ops::Deref for Forwarding {
    type Target = Cell<bool>;

    #[inline]
    fn deref(&self) -> &Cell<bool> {
        forwarding()
    }
}

/// Calls an entry point with arguments of the given types. It needs an `unsafe` block.
#[macro_export]
macro_rules! invoke {
    ($symbol:ident($($argument:ident: $type:ty),*)) => {
        $crate::table::Entry::$symbol.invoke(|function| {
            type Signature = unsafe extern "C" fn($($type),*) -> $crate::abi::Status;
            std::mem::transmute::<$crate::dl::Function, Signature>(function)($($argument),*)
        })
    };
}

/// Looks up all functions of a library that works. Later, with the gate closed or a lock held, `dlsym`
/// could wait for a `dlopen` whose constructors are waiting for us.
pub fn look_up_all(library: Library) {
    look_up(library, Entry::interposer);
}

/// Has every call go to `copy` itself, past any preloaded library, `libcuota.so` included.
pub fn use_directly(library: Library, copy: SharedLibrary) {
    library.choose(copy);
    look_up(library, |_| None);
}

fn look_up(library: Library, interposer: fn(Entry) -> Option<Function>) {
    if !library.is_chosen() || COMPLETE[library as usize].load(Acquire) {
        return;
    }
    for &entry in Entry::ALL.iter().filter(|entry| entry.library() == library) {
        let direct = library.symbol(entry.c_symbol());
        DIRECT[entry as usize].set(direct);
        NEXT[entry as usize].set(direct.map(|direct| interposer(entry).unwrap_or(direct)));
    }
    COMPLETE[library as usize].store(true, Release);
}

impl Entry {
    /// The next function in line, if it has been looked up.
    #[inline]
    pub fn next_if_known(self) -> Option<Function> {
        NEXT[self as usize].get()
    }

    /// The driver's own function, if the driver is loaded.
    pub fn direct(self) -> Option<Function> {
        match COMPLETE[self.library() as usize].load(Acquire) {
            true => DIRECT[self as usize].get(),
            false => self.library().symbol(self.c_symbol()),
        }
    }

    /// Records what the driver's resolver gave, for a driver that does not export the symbol.
    ///
    /// # Safety
    /// `function` has this entry's ABI.
    pub unsafe fn adopt(self, function: Function) {
        RESOLVED[self as usize].set(Some(function));
    }

    /// Another preloaded library's hook. Calls that cuota does not hook itself pass it by.
    fn interposer(self) -> Option<Function> {
        (self.row().is_hooked)
            .then(|| dl::next(self.c_symbol()))?
            .filter(|next| Library::at(next.addr().get()).is_none())
    }

    /// Calls the next library, or the driver itself if this call came from the next library.
    /// cuota's own use of a `passed` call always goes to the driver.
    #[inline(always)]
    pub fn invoke(self, call: impl Fn(Function) -> Status) -> Status {
        if is_locked() && self.blocks_while_locked() {
            return Status::NOT_READY;
        }
        self.invoke_next(self.row().is_passed, call)
    }

    #[cold]
    fn blocks_while_locked(self) -> bool {
        self.library() == Library::Cuda && !self.symbol().starts_with("cuCheckpoint")
    }

    /// Makes the program's call of a `passed` entry point.
    #[inline(always)]
    pub fn invoke_next(self, skips_interposers: bool, call: impl Fn(Function) -> Status) -> Status {
        let nested = forwarding().replace(true);
        let functions = if skips_interposers { &DIRECT } else { &NEXT };
        let status = match functions[self as usize].get() {
            Some(function) if !nested => call(function),
            _ => self.look_up_and_invoke(nested || skips_interposers, &call),
        };
        forwarding().set(nested);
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
        let status = call_with(copy.symbol(self.c_symbol()));
        // Some calls of CUDA succeed even in a driver that cannot start.
        let is_proof = library == Library::Nvml
            || matches!(self, Self::cuInit | Self::cuDeviceGetCount)
            || is_loaded_here;
        if status.succeeded() && is_proof {
            library.choose(copy);
            look_up_all(library);
        } else if matches!(self, Self::cuInit | Self::nvmlInit_v2) && !nested {
            library.forget_preference();
        }
        status
    }
}
