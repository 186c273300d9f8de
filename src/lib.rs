//! `libcuota.so`: the hooks in front of the CUDA driver and NVML, and the C API.
//!
//! Nothing runs at load time. `table` lists every entry point; `interpose` hands out the hooks;
//! `dispatch` takes a call to its handler in `hooks`, which works on the state in `shim`.

mod abi;
mod account;
mod api;
mod backend;
mod boundary;
mod contexts;
mod cuda;
mod dispatch;
mod eviction;
mod hooks;
mod host;
mod housekeeper;
mod interpose;
mod ipc;
mod lifecycle;
mod nested_free;
mod notes;
mod nvml;
mod reclaim;
mod refusal;
mod say;
mod shim;
mod signals;
mod table;
mod tls;
mod trace;
mod usage;

// Loading libgcc_s would slow the start of every program on the machine.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
