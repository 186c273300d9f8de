//! Physical pages outside a pool's table: creating them, mapping them and releasing them.

use super::MovablePool;
use crate::driver::Driver;
use cuota_policy::alloc::movable::{Granules, Page, Place, bytes_of};
use cuota_policy::{Bytes, DeviceAddr};

/// A page that is in no table. It records each step, so that any step can be retried after a failure.
pub struct LoosePage {
    pub page: Page,
    pub mapped_at: Option<DeviceAddr>,
}

/// Changes a pool's pages during one operation. A charge for device memory can wait on another process,
/// so an operation that closes the gate charges beforehand, and holds *credit*.
pub struct Pager<'a, D: Driver> {
    pub pool: &'a MovablePool<D>,
    pub(super) driver: &'a D,
    /// Device memory that is charged and is in no page. It is refunded when the operation ends.
    pub(super) credit: Bytes,
    /// Released pages become credit up to this amount, instead of being refunded.
    pub(super) credit_limit: Bytes,
    /// Pages that were created ahead of their use.
    pub(super) stock: Vec<LoosePage>,
    /// If the pool may overflow to the host as it grows: the most that it may have there.
    pub(super) swap: Bytes,
    /// The bytes that this operation has moved.
    pub moved: Bytes,
}

impl<'a, D: Driver> Pager<'a, D> {
    pub fn new(pool: &'a MovablePool<D>) -> Self {
        Self {
            pool,
            driver: pool.blocks.driver(),
            credit: Bytes::ZERO,
            credit_limit: Bytes::ZERO,
            stock: Vec::new(),
            swap: Bytes::ZERO,
            moved: Bytes::ZERO,
        }
    }

    pub(super) fn context(&self) -> D::Context {
        self.pool.blocks.context.value()
    }

    /// Charges what is needed to have `bytes` of credit.
    pub fn raise_credit(&mut self, bytes: Bytes) -> Result<(), D::Error> {
        let missing = bytes - self.credit;
        if missing > Bytes::ZERO {
            self.driver.charge(self.context(), missing, Place::Device)?;
            self.credit = bytes;
        }
        Ok(())
    }

    pub(super) fn create(&mut self, at: Granules, place: Place) -> Result<LoosePage, D::Error> {
        let fits = |it: &LoosePage| (&it.page.granules, it.page.place) == (&at, place);
        if let Some(index) = self.stock.iter().position(fits) {
            return Ok(self.stock.swap_remove(index));
        }
        let len = bytes_of(&at);
        let handle = if place == Place::Device {
            self.raise_credit(len)?;
            let created = self.driver.create(self.context(), len, place);
            created.inspect(|_| self.credit.debit(len))?
        } else {
            self.driver.charge(self.context(), len, place)?;
            let created = self.driver.create(self.context(), len, place);
            created.inspect_err(|_| self.driver.refund(self.context(), len, place))?
        };
        let page = Page {
            handle,
            granules: at,
            place,
            granted: place == Place::Buffer,
        };
        let mapped_at = None;
        Ok(LoosePage { page, mapped_at })
    }

    pub(super) fn map(&self, loose: &mut LoosePage, at: DeviceAddr) -> Result<(), D::Error> {
        if loose.page.place != Place::Buffer && loose.mapped_at.is_none() {
            self.driver.map(at, loose.page.size(), loose.page.handle)?;
            loose.mapped_at = Some(at);
        }
        Ok(())
    }

    /// Maps a page, and gives the pool's devices access to it.
    pub(super) fn open(&self, loose: &mut LoosePage, at: DeviceAddr) -> Result<(), D::Error> {
        self.map(loose, at)?;
        if !loose.page.granted {
            self.grant(at, loose.page.size())?;
            loose.page.granted = true;
        }
        Ok(())
    }

    pub(super) fn grant(&self, at: DeviceAddr, len: Bytes) -> Result<(), D::Error> {
        self.driver.set_access(at, len, &self.pool.devices(), true)
    }

    pub(super) fn unmap(&self, loose: &mut LoosePage) -> Result<(), D::Error> {
        if let Some(at) = loose.mapped_at {
            self.driver.unmap(at, loose.page.size())?;
            (loose.mapped_at, loose.page.granted) = (None, false);
        }
        Ok(())
    }

    /// Unmaps a page that has been taken out of the table, or else puts it back.
    pub(super) fn unmap_or_insert(&self, page: Page) -> Result<LoosePage, D::Error> {
        let mut loose = self.pool.loose(page);
        if let Err(error) = self.unmap(&mut loose) {
            self.pool.insert([loose]);
            return Err(error);
        }
        Ok(loose)
    }

    /// Gives pages back, and leaves pending those that the driver will not take. Returns the device
    /// memory that was freed.
    pub(super) fn release(&mut self, pages: impl IntoIterator<Item = LoosePage>) -> Bytes {
        let mut freed = Bytes::ZERO;
        for mut loose in pages {
            let (handle, len, place) = (loose.page.handle, loose.page.size(), loose.page.place);
            let release = |()| self.driver.release(self.context(), handle, len, place);
            if self.unmap(&mut loose).and_then(release).is_err() {
                self.pool.pending.lock().push(loose);
                continue;
            }
            let kept = loose.page.on_device().min(self.credit_limit - self.credit);
            self.credit += kept;
            self.driver.refund(self.context(), len - kept, place);
            freed += loose.page.on_device();
        }
        freed
    }

    /// Tries the pool's pending releases again. The device is idle.
    pub fn release_pending(&mut self) -> Bytes {
        let pending = std::mem::take(&mut *self.pool.pending.lock());
        self.release(pending)
    }
}

impl<D: Driver> Drop for Pager<'_, D> {
    fn drop(&mut self) {
        let unused = std::mem::take(&mut self.stock);
        self.release(unused);
        if self.credit > Bytes::ZERO {
            self.driver
                .refund(self.context(), self.credit, Place::Device);
        }
    }
}
