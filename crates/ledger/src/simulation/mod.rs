//! Runs the real protocol over `os::fake`, with a seed choosing every interleaving, stop, kill, torn
//! write and step of the wall clock. `SEED=17 cargo test -p cuota-ledger --lib NAME` replays a
//! failure, and `SEEDS=5000` tries more.

mod process;
mod scheduler;
mod tests;
