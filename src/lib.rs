//! `libcuota.so`: the hooks in front of the CUDA driver and NVML, and the C API.
//!
//! Each module imports only from those after it: `exports`, `hooks`, `reclaim`, `shim`, `backend`, `ipc`,
//! `accounts`, `process`. docs/architecture.md follows calls through them.

mod accounts;
mod backend;
mod exports;
mod hooks;
mod ipc;
mod process;
mod reclaim;
mod shim;

// Loading libgcc_s would slow the start of every program on the machine.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
