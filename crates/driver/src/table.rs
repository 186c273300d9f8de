//! The one table of entry points, and what can be asked of it.

mod call;
mod entries;
pub mod real;
#[cfg(test)]
mod tests;
mod untyped;

pub use call::{Forwarding, is_locked, look_up_all, set_locked, use_directly};

#[cfg(test)]
use crate::abi::{nvml::*, *};
use crate::library::Library;
use std::ffi::CStr;
#[cfg(test)]
use std::ffi::c_char;

/// The newest driver whose headers the table has been checked against.
pub const NEWEST_KNOWN: i32 = 13050;

/// What a process may hold after a call, that the driver cannot checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    Managed = 1,
    /// Memory or an event that another process, device or API knows.
    Shared = 2,
}

/// By the start of the entry point's name. Setting a pointer's attribute prepares it for RDMA.
const HAZARDS: [(&str, Hazard); 20] = [
    ("cuMemAllocManaged", Hazard::Managed),
    ("cuLibraryGetManaged", Hazard::Managed),
    ("cuMemAdvise", Hazard::Managed),
    ("cuIpc", Hazard::Shared),
    ("cuMemExport", Hazard::Shared),
    ("cuMemImport", Hazard::Shared),
    ("cuMemPoolExport", Hazard::Shared),
    ("cuMemPoolImport", Hazard::Shared),
    ("cuMemGetHandleForAddressRange", Hazard::Shared),
    ("cuPointerSetAttribute", Hazard::Shared),
    ("cuImportExternal", Hazard::Shared),
    ("cuGraphics", Hazard::Shared),
    ("cuGLRegister", Hazard::Shared),
    ("cuGLCtxCreate", Hazard::Shared),
    ("cuEGLStream", Hazard::Shared),
    ("cuEventCreateFromEGL", Hazard::Shared),
    ("cuVDPAUCtxCreate", Hazard::Shared),
    ("cuMulticastCreate", Hazard::Shared),
    ("cuMulticastAddDevice", Hazard::Shared),
    ("cuLogicalEndpoint", Hazard::Shared),
];

const fn hazard_of(symbol: &str) -> Option<Hazard> {
    let mut row = 0;
    while row < HAZARDS.len() {
        let (start, symbol, mut at) = (HAZARDS[row].0.as_bytes(), symbol.as_bytes(), 0);
        while at < start.len() && at < symbol.len() && start[at] == symbol[at] {
            at += 1;
        }
        if at == start.len() {
            return Some(HAZARDS[row].1);
        }
        row += 1;
    }
    None
}

/// Names that are in no header, and that are taken to submit no work. The driver exports the first three,
/// which by their names are two queries and the start of EGL. NVIDIA's runtime and NVTX look up the rest.
/// None takes a stream: CUPTI lists a per-thread form only for `cuSubgridScheduleLaunch`, which stays
/// unknown. The debugger's `cudbg` symbols are not entry points, and cuota leaves them alone.
const UNDOCUMENTED: &str = include_str!("table/undocumented.txt");

#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Padded with zeroes. A pointer here would cost every process a relocation for each row as it starts.
    symbol: [u8; 56],
    symbol_len: u8,
    /// The CUDA version that introduced this ABI.
    pub since: i32,
    /// Whether `libcuota.so` exports a hook for it. Otherwise it is only called.
    pub is_hooked: bool,
    /// Whether that hook only wakes a checkpointed process.
    pub is_passed: bool,
    pub hazard: Option<Hazard>,
    /// The size of each argument, or zero where it is passed on as a whole register.
    #[cfg(test)]
    arguments: &'static [usize],
}

const fn padded<const N: usize>(symbol: &str) -> [u8; N] {
    assert!(symbol.len() < N);
    let mut bytes = [0; N];
    bytes
        .split_at_mut(symbol.len())
        .0
        .copy_from_slice(symbol.as_bytes());
    bytes
}

macro_rules! rows {
    ($($_safe:tt $kind:ident $arguments:tt [$($symbol:ident $since:literal)+] $_handler:tt;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        pub enum Entry { $($($symbol,)+)* }

        impl Entry {
            pub const ALL: &[Self] = &[$($(Self::$symbol,)+)*];
        }

        static ROWS: [Row; Entry::ALL.len()] = [$($(Row {
            symbol: padded(stringify!($symbol)),
            symbol_len: stringify!($symbol).len() as u8,
            since: $since,
            is_hooked: !matches!(stringify!($kind).as_bytes(), b"called"),
            is_passed: matches!(stringify!($kind).as_bytes(), b"passed" | b"untyped"),
            hazard: hazard_of(stringify!($symbol)),
            #[cfg(test)]
            arguments: rows!(@sizes $kind $arguments),
        },)+)*];
    };
    (@sizes gated ($($_name:ident: $type:ty),*)) => { &[$(size_of::<[$type; 0]>()),*] };
    (@sizes untyped $arguments:tt) => { rows!(@sizes gated $arguments) };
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
    let mut harmless = UNDOCUMENTED.split_whitespace();
    harmless.any(|harmless| harmless == name) || Entry::named(name).next().is_some()
}

impl Entry {
    #[inline]
    pub fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    pub fn hooks() -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|entry| entry.row().is_hooked)
    }

    /// The hooks for every ABI and variant of a base name.
    pub fn named(name: &str) -> impl Iterator<Item = Self> {
        Self::hooks().filter(move |entry| entry.symbol().starts_with(name) && entry.name() == name)
    }

    /// The hook that is exported as `symbol`.
    pub fn exported_as(symbol: &CStr) -> Option<Self> {
        Self::hooks().find(|entry| entry.c_symbol() == symbol)
    }

    /// The hook for the ABI that `cuGetProcAddress` gives: the newest that is no newer than `version`.
    pub fn resolved(name: &str, version: i32, per_thread: bool) -> Option<Self> {
        let allowed = Self::named(name)
            .filter(|entry| entry.row().since <= version && (per_thread || !entry.is_per_thread()));
        allowed.max_by_key(|entry| (entry.is_per_thread(), entry.row().since))
    }

    pub fn c_symbol(self) -> &'static CStr {
        let row = self.row();
        // SAFETY: these bytes are an identifier and the first zero of its padding.
        unsafe { CStr::from_bytes_with_nul_unchecked(&row.symbol[..=usize::from(row.symbol_len)]) }
    }

    pub fn symbol(self) -> &'static str {
        // SAFETY: it was made from an identifier. A program's start scans the table a thousand times.
        unsafe { str::from_utf8_unchecked(self.c_symbol().to_bytes()) }
    }

    pub fn name(self) -> &'static str {
        base_name(self.symbol())
    }

    /// Whether stream 0 means the calling thread's own stream.
    pub fn is_per_thread(self) -> bool {
        self.symbol().ends_with("_ptsz") || self.symbol().ends_with("_ptds")
    }

    pub fn library(self) -> Library {
        Library::of_symbol(self.c_symbol().to_bytes()).unwrap_or(Library::Cuda)
    }
}
