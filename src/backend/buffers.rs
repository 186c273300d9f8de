//! Host buffers for pages that have left the device.
//!
//! A turn-taker moves the same pages again and again, and pinning memory takes longer than copying it. So its
//! buffers are pinned, and are kept for the next turn. Kept ones stay charged to the bound on host memory.
//! The memory is cuota's own and only registered with the driver, so the end of a context cannot take it away.

use crate::accounts::{Accounts, Shortage, host};
use cuota_driver::abi::{CuContext, Outcome, Status};
use cuota_driver::{cuda, real};
use cuota_policy::Bytes;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// `CU_MEMHOSTREGISTER_PORTABLE`: it is pinned for every context.
const PORTABLE: u32 = 1;
const KEPT_FOR: Duration = Duration::from_secs(300);

struct Kept {
    base: u64,
    len: Bytes,
    since: Instant,
}

pub struct Buffers {
    accounts: &'static Accounts,
    kept: Mutex<Vec<Kept>>,
}

impl Buffers {
    pub fn new(accounts: &'static Accounts) -> Self {
        Self {
            accounts,
            kept: Mutex::default(),
        }
    }

    pub fn are_pinned(&self) -> bool {
        self.accounts.settings.turns
    }

    pub fn kept(&self) -> Bytes {
        self.kept.lock().iter().map(|kept| kept.len).sum()
    }

    /// Charges host memory for a page. Where a kept buffer is in the way, the caller has paused the program.
    pub fn charge(&self, len: Bytes, is_buffer: bool, may_drop_kept: bool) -> Result<(), Shortage> {
        let budget = &self.accounts.host;
        if is_buffer && self.kept.lock().iter().any(|kept| kept.len == len) {
            // `create` is about to take that buffer, and refunds what it was charged while it was kept.
            budget.force(len);
            return Ok(());
        }
        budget.charge(len).or_else(|shortage| {
            let has_dropped = may_drop_kept && self.drop_kept(Duration::ZERO);
            if has_dropped {
                budget.charge(len)
            } else {
                Err(shortage)
            }
        })
    }

    pub fn create(&self, context: CuContext, len: Bytes) -> Outcome<u64> {
        let reused = self
            .kept
            .lock()
            .extract_if(.., |kept| kept.len == len)
            .next();
        if let Some(kept) = reused {
            self.accounts.host.refund(len);
            return Ok(kept.base);
        }
        let base = host::alloc_buffer(len)?;
        if self.are_pinned() {
            // SAFETY: the memory stays mapped until `drop_kept` has unregistered it.
            let register = || unsafe { real::cuMemHostRegister_v2(base, len.0, PORTABLE) }.ok();
            let _only_slower_if_not = cuda::within(context, || cuda::relaxed(register));
        }
        Ok(base)
    }

    /// # Safety
    /// `base` came from `create` with this `len`, and no copy is using it.
    pub unsafe fn release(&self, base: u64, len: Bytes) -> Outcome {
        if !self.are_pinned() {
            // SAFETY: the caller's promise.
            return unsafe { host::free_buffer(base, len) };
        }
        self.accounts.host.force(len);
        let since = Instant::now();
        self.kept.lock().push(Kept { base, len, since });
        Ok(())
    }

    /// How long a buffer must have been unused for `drop_kept` to be worth a pause now, if any has.
    pub fn due_to_drop(&self) -> Option<Duration> {
        let oldest = self.kept.lock().first()?.since.elapsed();
        let unused = if self.accounts.host.is_short() {
            Duration::ZERO
        } else {
            KEPT_FOR
        };
        (oldest >= unused).then_some(unused)
    }

    /// Frees the buffers that have been unused for this long, and returns whether there were any.
    /// Unregistering may wait for the device, so the program must be paused.
    pub fn drop_kept(&self, unused: Duration) -> bool {
        let is_due = |kept: &mut Kept| kept.since.elapsed() >= unused;
        let due: Vec<Kept> = self.kept.lock().extract_if(.., is_due).collect();
        let mut any = false;
        for kept in due {
            // SAFETY: a kept buffer is in no page, and it is not used again once it has been freed.
            let free = || unsafe { host::free_buffer(kept.base, kept.len) };
            match self.unregister(kept.base) && free().is_ok() {
                true => {
                    self.accounts.host.refund(kept.len);
                    any = true;
                }
                false => self.kept.lock().insert(0, kept),
            }
        }
        any
    }

    /// Whether the driver has let go of the buffer. A registration ends with its context, too.
    fn unregister(&self, base: u64) -> bool {
        let contexts = &self.accounts.contexts;
        // SAFETY: the driver checks whether it knows the address.
        let unregister = || match unsafe { real::cuMemHostUnregister(base) } {
            Status::NOT_REGISTERED => Ok(()),
            status => status.ok(),
        };
        let mut in_use = self
            .accounts
            .devices()
            .filter(|device| contexts.any_on(device.ordinal));
        in_use
            .next()
            .is_none_or(|device| contexts.borrow_any(device, unregister).is_some())
    }
}
