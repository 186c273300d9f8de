//! Model checks of the gate, the span map and the queue of deferred frees. The library's own source
//! files are compiled here against loom's atomics and locks, which explores their interleavings and
//! the stale values that a weakly ordered processor may return.

#[allow(dead_code)]
#[path = "../../src/deferred.rs"]
mod deferred;
#[allow(dead_code, unfulfilled_lint_expectations)]
#[path = "../../src/gate.rs"]
mod gate;
#[allow(dead_code)]
#[path = "../../src/span_map.rs"]
mod span_map;

mod check;
mod deferred_checks;
mod gate_checks;
mod span_map_checks;
mod sync;
