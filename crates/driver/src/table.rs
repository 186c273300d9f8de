//! The one table of entry points, and what can be asked of it.

mod call;
mod entries;
pub mod real;
#[cfg(test)]
mod tests;

pub use call::{Forwarding, look_up_all, use_directly};

#[cfg(test)]
use crate::abi::{nvml::*, *};
use crate::library::Library;
use std::ffi::CStr;
#[cfg(test)]
use std::ffi::c_char;

/// The newest driver whose headers the table has been checked against.
pub const NEWEST_KNOWN: i32 = 13050;

/// Entry points that need no hook: they take no device memory of a size that can be known, and touch none.
const PASSED: &str = include_str!("table/passed.txt");

/// Names that are in no header, and that are taken to submit no work. The driver exports the first three,
/// which by their names are two queries and the start of EGL. NVIDIA's runtime and NVTX look up the rest.
/// None takes a stream: CUPTI lists a per-thread form only for `cuSubgridScheduleLaunch`, which stays
/// unknown. The debugger's `cudbg` symbols are not entry points, and cuota leaves them alone.
const UNDOCUMENTED: &str = include_str!("table/undocumented.txt");

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub symbol: &'static CStr,
    /// The CUDA version that introduced this ABI.
    pub since: i32,
    /// Whether `libcuota.so` exports a hook for it. Otherwise it is only called.
    pub is_hooked: bool,
    /// The size of each argument, or zero where it is passed on as a whole register.
    #[cfg(test)]
    arguments: &'static [usize],
}

macro_rules! rows {
    ($($_safe:tt $kind:ident $arguments:tt [$($symbol:ident $since:literal)+] $_handler:tt;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Entry { $($($symbol,)+)* }

        impl Entry {
            pub const ALL: &[Self] = &[$($(Self::$symbol,)+)*];
        }

        static ROWS: [Row; Entry::ALL.len()] = [$($(Row {
            symbol: match CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
                Ok(symbol) => symbol,
                Err(_) => unreachable!(),
            },
            since: $since,
            is_hooked: !matches!(stringify!($kind).as_bytes(), b"called"),
            #[cfg(test)]
            arguments: rows!(@sizes $kind $arguments),
        },)+)*];
    };
    (@sizes gated ($($_name:ident: $type:ty),*)) => { &[$(size_of::<[$type; 0]>()),*] };
    (@sizes $_kind:ident ($($_name:ident: $type:ty),*)) => { &[$(size_of::<$type>()),*] };
}
crate::entry_points!(rows);

/// A symbol without its ABI and per-thread suffixes: the name that `cuGetProcAddress` takes.
pub fn base_name(symbol: &str) -> &str {
    let name = symbol.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    name.rsplit_once("_v").map_or(name, |(base, _)| base)
}

/// Whether the table has classified this name, as hooked or as harmless.
pub fn is_known(name: &str) -> bool {
    let mut harmless = PASSED
        .split_whitespace()
        .chain(UNDOCUMENTED.split_whitespace());
    harmless.any(|harmless| harmless == name) || Entry::hooks().any(|entry| entry.name() == name)
}

impl Entry {
    pub fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    pub fn hooks() -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|entry| entry.row().is_hooked)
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

    pub fn library(self) -> Library {
        Library::of_symbol(self.row().symbol.to_bytes()).unwrap_or(Library::Cuda)
    }
}
