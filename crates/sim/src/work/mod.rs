//! Work: an `operation` waits in its stream's `queue` until something waits for it, or becomes a node of a `graph`.

pub mod capture;
mod copy;
pub mod event;
pub mod function;
pub mod graph;
mod graph_launch;
mod host;
mod image;
mod kernel;
mod launch;
pub mod link;
mod memset;
pub mod module;
pub mod operation;
mod ptx;
pub mod queue;
mod shared_event;
pub mod stream;
mod user_object;
