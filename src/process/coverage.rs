//! What the program has done that keeps its memory from moving: which driver functions it has obtained
//! or called, and which of its libraries use the driver.

use super::log;
use cuota_config::Settings;
use cuota_driver::elf::{self, Object};
use cuota_driver::table::Hazard;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

/// These reach the driver only through `dlsym`, and first do so when the program starts to use them.
const LAZY_LIBRARIES: [&str; 3] = ["libcufile", "libnvshmem", "libcupti"];

pub struct Coverage {
    /// The [`Hazard`]s of the calls that have been made.
    hazards: AtomicU8,
    /// Which of `LAZY_LIBRARIES` have looked up a driver function.
    has_looked_up: [AtomicBool; LAZY_LIBRARIES.len()],
    /// The program may submit work without passing the gate.
    ungated_work: AtomicBool,
    /// The program holds an unknown ABI of a hooked function, which must never get a pooled pointer.
    unknown_abi: AtomicBool,
}

impl Coverage {
    pub const fn complete() -> Self {
        Self {
            hazards: AtomicU8::new(0),
            has_looked_up: [const { AtomicBool::new(false) }; _],
            ungated_work: AtomicBool::new(false),
            unknown_abi: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn note_hazard(&self, hazard: Option<Hazard>) {
        if let Some(hazard) = hazard {
            self.hazards.fetch_or(hazard as u8, Relaxed);
        }
    }

    pub fn has_hazard(&self, hazard: Hazard) -> bool {
        self.hazards.load(Relaxed) & hazard as u8 != 0
    }

    /// The code at `address` has looked up a driver function.
    pub fn note_lookup_by(&self, address: usize) {
        let position = |it: &Object| LAZY_LIBRARIES.iter().position(|name| it.is_named(name));
        if let Some(index) = elf::at(address, position) {
            self.has_looked_up[index].store(true, Relaxed);
        }
    }

    /// `name` is one of `LAZY_LIBRARIES`.
    pub fn has_looked_up(&self, name: &str) -> bool {
        let index = LAZY_LIBRARIES.iter().position(|known| *known == name);
        index.is_some_and(|index| self.has_looked_up[index].load(Relaxed))
    }

    pub fn note_ungated_work(
        &self,
        name: &str,
        settings: impl FnOnce() -> Option<&'static Settings>,
    ) {
        if !self.ungated_work.swap(true, Relaxed)
            && let Some(settings) = settings()
        {
            log!(
                settings,
                "no memory will move, because {name} may submit work that cuota cannot see"
            );
        }
    }

    /// Returns whether this is the first one.
    pub fn note_unknown_abi(&self) -> bool {
        !self.unknown_abi.swap(true, Relaxed)
    }

    pub fn sees_all_work(&self) -> bool {
        !self.ungated_work.load(Relaxed) && self.knows_all_abis()
    }

    pub fn knows_all_abis(&self) -> bool {
        !self.unknown_abi.load(Relaxed)
    }
}
