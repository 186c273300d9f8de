//! `libcuota.so`: the hooks in front of the CUDA driver and NVML, and the C API.
//!
//! `exports` defines every hook; `interpose` hands out the hooks;
//! `dispatch` takes a call to its handler in `hooks`, which works on the state in `shim`.

mod account;
mod api;
mod backend;
mod boundary;
mod contexts;
mod dispatch;
mod driver_compat;
mod eviction;
mod exports;
mod hooks;
mod host;
mod housekeeper;
mod interpose;
mod ipc;
mod lifecycle;
mod nested_free;
mod notes;
mod reclaim;
mod refusal;
mod say;
mod shim;
mod signals;
mod tls;
mod trace;
mod usage;

use driver_compat::{abi, cuda, nvml, table};

// Loading libgcc_s would slow the start of every program on the machine.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
