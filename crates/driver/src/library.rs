//! Which file serves as the CUDA driver, and which as NVML.
//!
//! A process may load several copies of each: WSL installs two, and programs try one path after another,
//! stubs and old drivers among them. Until a copy has been seen to work, cuota uses the one in which the
//! program last looked, holds it only during a call, and remembers none of its functions. The first copy
//! that works is chosen for good, and from then on it serves look-ups in the other copies too.

use crate::dl::{self, Function, SharedLibrary, Slot};
use crate::elf::{self, Object};
use std::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Cuda,
    Nvml,
}

/// The handle of the copy that has been chosen.
static CHOSEN: [Slot; 2] = [const { Slot::empty() }; 2];
/// An address in the copy to try next. The program may have unloaded that copy since.
static PREFERRED: [Slot; 2] = [const { Slot::empty() }; 2];

impl Library {
    /// The library whose functions have names like this one.
    pub fn of_symbol(symbol: &[u8]) -> Option<Self> {
        match symbol {
            [b'c', b'u', b'A'..=b'Z', ..] => Some(Self::Cuda),
            [b'n', b'v', b'm', b'l', ..] => Some(Self::Nvml),
            _ => None,
        }
    }

    /// The library of which `object` is a copy.
    pub fn of_object(object: &Object) -> Option<Self> {
        let mut both = [Self::Cuda, Self::Nvml].into_iter();
        both.find(|library| object.is_named(library.file_name().trim_end_matches(".1")))
    }

    /// The library in a copy of which `address` lies.
    pub fn at(address: usize) -> Option<Self> {
        elf::at(address, Self::of_object)
    }

    pub const fn soname(self) -> &'static CStr {
        match self {
            Self::Cuda => c"libcuda.so.1",
            Self::Nvml => c"libnvidia-ml.so.1",
        }
    }

    pub fn file_name(self) -> &'static str {
        self.soname().to_str().unwrap_or_default()
    }

    /// A function of the copy in use, if one is loaded. It stays valid once a copy has been chosen.
    pub fn symbol(self, name: &CStr) -> Option<Function> {
        match CHOSEN[self as usize].get() {
            // SAFETY: the chosen copy is never closed.
            Some(handle) => dl::quietly(unsafe { dl::dlsym(handle.as_ptr(), name) }),
            None => self.candidate()?.symbol(name),
        }
    }

    pub fn is_chosen(self) -> bool {
        CHOSEN[self as usize].get().is_some()
    }

    /// The loaded copy to try while none has been chosen.
    pub fn candidate(self) -> Option<SharedLibrary> {
        let is_copy = |object: &Object| Self::of_object(object) == Some(self);
        let preferred = PREFERRED[self as usize].get();
        (preferred.and_then(|address| elf::open_at(address, is_copy)))
            .or_else(|| SharedLibrary::if_loaded(self.soname()))
    }

    /// Uses `copy` from now on, unless another has been chosen.
    pub fn choose(self, copy: SharedLibrary) {
        CHOSEN[self as usize].get_or_find(|| Some(copy.leak()));
    }

    /// Goes back to the copy that the loader finds by its soname, after another has failed to start.
    pub fn forget_preference(self) {
        PREFERRED[self as usize].set(None);
    }

    /// Notes that the program is about to call `function`, whose copy is therefore the one to try.
    pub fn prefer(self, function: Function) {
        PREFERRED[self as usize].set(Some(function));
    }

    /// The function that is to serve a program that has `found` `name` in some copy.
    /// It is `None` if the program must be left with what it found.
    pub fn substitute(self, name: &CStr, found: Function) -> Option<Function> {
        let address = found.addr().get();
        let is_twin = |other: &Object| {
            elf::at(address, |object| object.is_same_build(other).then_some(())).is_some()
        };
        if self.is_chosen() {
            let chosen = self.symbol(name)?;
            // A different build starts and stops by itself, so that a stub still gives its own error.
            let name = name.to_bytes();
            let starts = name == b"cuInit" || name.starts_with(b"nvmlInit");
            let is_own = (starts || name == b"nvmlShutdown")
                && elf::at(chosen.addr().get(), |other| is_twin(other).then_some(())).is_none();
            return (!is_own).then_some(chosen);
        }
        // Identical copies work or fail alike, so the first serves for all. It must stay loaded for that.
        let first = elf::find_map(|other| {
            let is_copy = Self::of_object(other) == Some(self) && is_twin(other);
            is_copy.then(|| (!other.contains(address)).then(|| other.path().to_owned()))
        });
        let Some(twin) = first
            .flatten()
            .and_then(|path| SharedLibrary::if_loaded(&path))
        else {
            return Some(found);
        };
        let function = twin.symbol(name);
        twin.leak();
        function
    }
}
