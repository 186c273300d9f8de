//! Finds and calls the CUDA driver and NVML, for `libcuota.so` and the command alike.

pub mod dl;
pub mod elf;
mod library;

pub use library::Library;
