//! `cargo install` copies only executables, so the command that it installs carries the library.

/// Empty in a debug build, and in any build that also makes `libcuota.so`.
pub static LIBRARY: &[u8] = include_bytes!(env!("CARRIED_LIBRARY"));
