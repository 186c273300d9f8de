//! The sums of one device's account.

use cuota_policy::Bytes;

/// Whether NVML's figure for the process includes a kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NvmlScope {
    Included,
    Excluded,
}

/// Invariant: `charged` covers the three parts that the driver has given. The rest of it is claimed
/// for driver calls that are under way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub charged: Bytes,
    pub(super) in_nvml: Bytes,
    pub(super) outside_nvml: Bytes,
    /// Contexts, code, stacks and arrays: whatever has to be measured.
    pub overhead: Bytes,
    /// The part of the three that the driver's checkpoint has taken to the host: all of it, or none.
    pub checkpointed: Bytes,
    pub peak: Bytes,
}

impl Totals {
    pub fn taken(&self) -> Bytes {
        self.in_nvml + self.outside_nvml + self.overhead - self.checkpointed
    }

    pub(super) fn record(&mut self, scope: NvmlScope, given: Bytes, taken_back: Bytes) {
        let part = match scope {
            NvmlScope::Included => &mut self.in_nvml,
            NvmlScope::Excluded => &mut self.outside_nvml,
        };
        *part += given;
        part.debit(taken_back);
    }

    /// Applies `change`, raises the peak, and reports an underflow if the invariant no longer holds.
    #[track_caller]
    pub(super) fn update(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        self.peak = self.peak.max(self.taken());
        { self.charged }.debit(self.taken());
    }
}

#[test]
#[should_panic = "3 bytes were taken from an account of 2"]
fn a_refund_of_memory_that_is_still_held_is_reported() {
    let mut totals = Totals::default();
    totals.update(|totals| totals.charged += Bytes(4));
    totals.update(|totals| totals.record(NvmlScope::Included, Bytes(3), Bytes::ZERO));
    totals.update(|totals| totals.charged.debit(Bytes(2)));
}
