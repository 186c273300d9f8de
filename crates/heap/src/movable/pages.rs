//! Physical pages outside a pool's table: creating them, mapping them and releasing them.

use crate::driver::Driver;
use crate::pause::Pause;
use cuota_policy::alloc::movable::{Granules, Page, Place, bytes_of};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;

/// A page that is in no table. It records each step, so that any step can be retried after a failure.
pub struct LoosePage {
    pub page: Page,
    mapped_at: Option<DeviceAddr>,
}

impl LoosePage {
    pub fn mapped(at: DeviceAddr, page: Page) -> Self {
        let mapped_at = (page.place != Place::Buffer).then_some(at);
        Self { page, mapped_at }
    }

    pub fn map<D: Driver>(&mut self, driver: &D, at: DeviceAddr) -> Result<(), D::Error> {
        if self.page.place != Place::Buffer && self.mapped_at.is_none() {
            driver.map(at, self.page.size(), self.page.handle)?;
            self.mapped_at = Some(at);
        }
        Ok(())
    }

    pub fn map_and_grant<D: Driver>(
        &mut self,
        driver: &D,
        at: DeviceAddr,
        devices: &[u32],
    ) -> Result<(), D::Error> {
        self.map(driver, at)?;
        if !self.page.granted {
            driver.set_access(at, self.page.size(), devices, true)?;
            self.page.granted = true;
        }
        Ok(())
    }

    pub fn unmap<D: Driver>(&mut self, driver: &D) -> Result<(), D::Error> {
        if let Some(at) = self.mapped_at {
            driver.unmap(at, self.page.size())?;
            (self.mapped_at, self.page.granted) = (None, false);
        }
        Ok(())
    }

    fn device_bytes(&self) -> Bytes {
        let on_device = self.page.place == Place::Device;
        if on_device {
            self.page.size()
        } else {
            Bytes::ZERO
        }
    }
}

/// Creates and releases one context's pages during one operation. A charge for device memory can wait
/// on another process, so an operation that closes the gate charges beforehand, and holds *credit*.
pub struct PageAllocator<'a, D: Driver> {
    driver: &'a D,
    pending: &'a PendingReleases<D>,
    context: D::Context,
    /// Device memory that is charged and is in no page. It is refunded when the operation ends.
    pub(super) credit: Bytes,
    /// Released pages become credit up to this amount, instead of being refunded.
    pub(super) credit_limit: Bytes,
    /// Pages that were created ahead of their use.
    pub(super) stock: Vec<LoosePage>,
}

impl<'a, D: Driver> PageAllocator<'a, D> {
    pub(super) fn new(driver: &'a D, pending: &'a PendingReleases<D>, context: D::Context) -> Self {
        let (credit, credit_limit, stock) = Default::default();
        Self {
            driver,
            pending,
            context,
            credit,
            credit_limit,
            stock,
        }
    }

    /// Charges what is needed to have `bytes` of credit.
    pub fn raise_credit(&mut self, bytes: Bytes) -> Result<(), D::Error> {
        if bytes > self.credit {
            self.driver
                .charge(self.context.clone(), bytes - self.credit, Place::Device)?;
            self.credit = bytes;
        }
        Ok(())
    }

    pub(super) fn create(
        &mut self,
        granules: Granules,
        place: Place,
    ) -> Result<LoosePage, D::Error> {
        let fits = |it: &LoosePage| (&it.page.granules, it.page.place) == (&granules, place);
        if let Some(index) = self.stock.iter().position(fits) {
            return Ok(self.stock.swap_remove(index));
        }
        let (len, context) = (bytes_of(&granules), self.context.clone());
        let handle = if place == Place::Device {
            self.raise_credit(len)?;
            let created = self.driver.create(context, len, place);
            created.inspect(|_| self.credit.debit(len))?
        } else {
            self.driver.charge(context.clone(), len, place)?;
            let created = self.driver.create(context.clone(), len, place);
            created.inspect_err(|_| self.driver.refund(context, len, place))?
        };
        let (granted, mapped_at) = (place == Place::Buffer, None);
        let page = Page {
            handle,
            granules,
            place,
            granted,
        };
        Ok(LoosePage { page, mapped_at })
    }

    /// Gives a page back, or else leaves it pending. Returns the device memory that was freed.
    pub(super) fn release(&mut self, mut page: LoosePage) -> Bytes {
        let (len, Page { handle, place, .. }) = (page.page.size(), page.page.clone());
        let release = |()| {
            self.driver
                .release(self.context.clone(), handle, len, place)
        };
        if page.unmap(self.driver).and_then(release).is_err() {
            self.pending.add(self.context.clone(), vec![page], None);
            return Bytes::ZERO;
        }
        let kept = page.device_bytes().min(self.credit_limit - self.credit);
        self.credit += kept;
        self.driver.refund(self.context.clone(), len - kept, place);
        page.device_bytes()
    }
}

impl<D: Driver> Drop for PageAllocator<'_, D> {
    fn drop(&mut self) {
        while let Some(page) = self.stock.pop() {
            self.release(page);
        }
        if self.credit > Bytes::ZERO {
            self.driver
                .refund(self.context.clone(), self.credit, Place::Device);
        }
    }
}

/// Pages, and a closed pool's addresses, that are no longer wanted and could not be given back at once.
struct PendingRelease<D: Driver> {
    context: D::Context,
    pages: Vec<LoosePage>,
    addresses: Option<(DeviceAddr, Bytes)>,
}

pub struct PendingReleases<D: Driver>(Mutex<Vec<PendingRelease<D>>>);

impl<D: Driver> Default for PendingReleases<D> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<D: Driver> PendingReleases<D> {
    pub(super) fn add(
        &self,
        context: D::Context,
        pages: Vec<LoosePage>,
        addresses: Option<(DeviceAddr, Bytes)>,
    ) {
        self.0.lock().push(PendingRelease {
            context,
            pages,
            addresses,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// The memory of `device` that pending releases hold, or `None` if it has none pending.
    pub fn held_on(&self, device: u32) -> Option<Bytes> {
        let all = self.0.lock();
        let mut on_device = all
            .iter()
            .filter(|it| it.context.as_ref().device == device)
            .peekable();
        on_device.peek()?;
        Some(
            on_device
                .flat_map(|it| &it.pages)
                .map(LoosePage::device_bytes)
                .sum(),
        )
    }

    /// Tries the releases of `device` again, if it has any and is idle. Returns the device memory freed.
    pub fn retry(&self, driver: &D, pause: &mut Pause<D>, device: u32) -> Option<Bytes> {
        self.held_on(device)
            .filter(|_| pause.await_device(device))?;
        let on_device = |it: &mut PendingRelease<D>| it.context.as_ref().device == device;
        let due: Vec<_> = self.0.lock().extract_if(.., on_device).collect();
        let mut freed = Bytes::ZERO;
        for PendingRelease {
            context,
            pages,
            addresses,
        } in due
        {
            let mut allocator = PageAllocator::new(driver, self, context.clone());
            freed += pages.into_iter().map(|page| allocator.release(page)).sum();
            // Addresses stay reserved while a page may still be mapped in them.
            if let Some((base, len)) = addresses
                && (self.held_on(device).is_some() || driver.unreserve(base, len).is_err())
            {
                self.add(context, Vec::new(), addresses);
            }
        }
        Some(freed)
    }
}
