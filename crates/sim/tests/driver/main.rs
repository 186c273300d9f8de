//! The simulator's own tests. They load the built libraries, each scenario in a process and a machine of its own.

#[macro_use]
mod support;

mod calls;
mod checkpoint;
mod code;
mod faults;
mod graphs;
mod memory;
mod processes;
mod profile;
mod work;
