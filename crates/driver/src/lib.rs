//! Finds and calls the CUDA driver and NVML, for `libcuota.so` and the command alike. It holds no hook.
//!
//! `cuda` and `nvml` are safe wrappers. Beneath them, `table` lists every entry point and makes `real`
//! from that list, `Library` chooses the file that serves the calls, and `dl` and `elf` deal with the loader.

pub mod abi;
pub mod checkpoint;
pub mod cuda;
pub mod dl;
pub mod elf;
mod library;
pub mod nvml;
pub mod table;
mod tls;

pub use library::Library;
pub use table::{Forwarding, real};
