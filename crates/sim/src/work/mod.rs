//! Work: an `operation` waits in its stream's `queue` until something waits for it, or becomes a node of a `graph`.

pub mod capture;
mod copy;
pub mod event;
pub mod graph;
mod graph_launch;
mod host;
mod kernel;
mod launch;
mod memset;
pub mod module;
pub mod operation;
mod ptx;
pub mod queue;
pub mod stream;
