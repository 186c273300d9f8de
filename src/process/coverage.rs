//! Whether the program has obtained driver functions that the table of entry points does not cover.

use super::log;
use cuota_config::Settings;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct Coverage {
    /// The program may submit work without passing the gate.
    ungated_work: AtomicBool,
    /// The program holds an unknown ABI of a hooked function, which must never get a pooled pointer.
    unknown_abi: AtomicBool,
}

impl Coverage {
    pub const fn complete() -> Self {
        Self {
            ungated_work: AtomicBool::new(false),
            unknown_abi: AtomicBool::new(false),
        }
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
