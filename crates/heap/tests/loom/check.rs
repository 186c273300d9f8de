//! Runs a scenario in every interleaving, as it is written or with one of its operations weakened.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The place in the source of an ordering, a fence or a read-modify-write.
type Site = &'static Location<'static>;

/// Returns whether what it checks held. It does not panic, since destructors cannot run in a failed model.
pub type Scenario = fn() -> bool;

// Loom runs all of a model's threads on the test's own.
thread_local! {
    static REACHED: RefCell<BTreeSet<Site>> = RefCell::default();
    static WEAKENED: Cell<Option<Site>> = Cell::default();
}

/// Whether the caller's operation is the one to weaken in this run.
#[track_caller]
pub fn is_weakened() -> bool {
    let site = Location::caller();
    REACHED.with_borrow_mut(|reached| reached.insert(site));
    WEAKENED.get() == Some(site)
}

pub fn always_holds(scenario: Scenario) -> bool {
    let broken = Arc::new(AtomicBool::new(false));
    let flag = broken.clone();
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || _ = flag.fetch_or(!scenario(), Ordering::SeqCst));
    !broken.load(Ordering::SeqCst)
}

/// Weakens in turn each operation that the scenarios reach. Returns how many there are, and those
/// that no scenario missed.
pub fn weaken_each(scenarios: &[Scenario]) -> (usize, Vec<Site>) {
    let all_hold = || scenarios.iter().copied().all(always_holds);
    assert!(all_hold());
    let sites = REACHED.take();
    let unneeded = sites.iter().copied().filter(|site| {
        WEAKENED.set(Some(site));
        all_hold()
    });
    (sites.len(), unneeded.collect())
}
