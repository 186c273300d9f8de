//! Putting physical pages under a movable pool's addresses, and mirroring peer access on them.

use crate::gate::{Pass, Thread};
use crate::pause::Patience;
use crate::pool::{Care, Pool};
use crate::swap::Piece;
use crate::{Context, Driver, Heap, PoolId};
use cuota_policy::alloc::movable::{Granules, Page, Place, bytes_of};
use cuota_policy::alloc::paging::{LARGEST_PAGE, Step};
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::alloc::{Backing, Block, Kind, Movable, Store};
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::atomic::Ordering::SeqCst;

/// Device memory that has been charged and not yet spent on pages. The rest is refunded at the end.
pub(crate) struct Credit<'a, D: Driver> {
    driver: &'a D,
    context: Context,
    left: Bytes,
    /// Device pages that were created ahead of their use. Whoever stocks them discards what is left.
    pub stock: Vec<Piece>,
}

impl<'a, D: Driver> Credit<'a, D> {
    pub fn new(driver: &'a D, context: Context) -> Self {
        Self {
            driver,
            context,
            left: Bytes::ZERO,
            stock: Vec::new(),
        }
    }

    pub fn context(&self) -> Context {
        self.context
    }

    pub fn raise_to(&mut self, bytes: Bytes) -> Result<(), D::Error> {
        if bytes > self.left {
            self.driver
                .charge(self.context, bytes - self.left, Place::Device)?;
            self.left = bytes;
        }
        Ok(())
    }

    pub fn create(&mut self, granules: Granules, place: Place) -> Result<Piece, D::Error> {
        let fits = |piece: &Piece| (&piece.page.granules, piece.page.place) == (&granules, place);
        if let Some(index) = self.stock.iter().position(fits) {
            return Ok(self.stock.swap_remove(index));
        }
        let len = bytes_of(&granules);
        let handle = if place == Place::Device {
            self.raise_to(len)?;
            self.driver
                .create(self.context, len, place)
                .inspect(|_| self.left -= len)?
        } else {
            self.driver.charge(self.context, len, place)?;
            let handle = self.driver.create(self.context, len, place);
            handle.inspect_err(|_| self.driver.refund(self.context, len, place))?
        };
        Ok(Piece::loose(handle, granules, place))
    }
}

impl<D: Driver> Drop for Credit<'_, D> {
    fn drop(&mut self) {
        if self.left > Bytes::ZERO {
            self.driver.refund(self.context, self.left, Place::Device);
        }
    }
}

impl<D: Driver> Heap<D> {
    /// Records that the context `peer` may, or may no longer, use the memory of the context `owner`.
    pub fn set_peer(
        &self,
        _inside: &Pass,
        owner: PoolId,
        peer: PoolId,
        allowed: bool,
    ) -> Result<(), D::Error> {
        let (Some(pool), Some(peer)) = (self.pool(owner.0), self.pool(peer.0)) else {
            return Ok(());
        };
        let _alone = pool.plumbing.lock();
        match allowed {
            true => pool.peers.fetch_or(peer.bit(), SeqCst),
            false => pool.peers.fetch_and(!peer.bit(), SeqCst),
        };
        pool.set(Care::Peers, pool.with_peers() != pool.bit());
        let device = peer.context().device;
        if !allowed && self.devices_using(pool).contains(&device) {
            return Ok(());
        }
        let mappings = pool.movable(|movable| {
            let mapped = movable.pages().filter(|page| page.place != Place::Stash);
            mapped
                .map(|page| (movable.address_of(page.granules.start), page.size()))
                .collect::<Vec<_>>()
        });
        let mut mappings = mappings.into_iter().flatten();
        mappings.try_for_each(|(at, len)| self.driver.set_access(at, len, &[device], allowed))
    }

    /// Keeps a marked block's pages where they are for the rest of its life. Returns each with its
    /// address, or `None` if the block is not in a movable pool.
    pub fn guard(&self, _inside: &Pass, block: Block) -> Option<Vec<(DeviceAddr, Page)>> {
        let (pool, _) = self.locate(block.start, true)?;
        pool.movable(|movable| {
            let granules = movable.guard(block.start, block.size);
            let pages = movable.pages_under(granules).into_iter();
            pages
                .map(|page| (movable.address_of(page.granules.start), page))
                .collect()
        })
    }

    /// The devices that may use the memory at `addr`, if it is in a movable pool.
    pub fn movable_access(&self, addr: DeviceAddr) -> Option<Vec<u32>> {
        let (pool, _) = self.locate(addr, false)?;
        pool.movable(|_| ())?;
        Some(self.devices_using(pool))
    }

    /// A driver that declares them can still fail to make one, as in a container that may not choose
    /// its NUMA node. A host that is full for now is no such failure.
    pub(crate) fn has_host_pages(&self, pool: &Pool) -> bool {
        let context = pool.context();
        let trial = || match Credit::new(&self.driver, context).create(0..1, Place::Host) {
            Ok(piece) => {
                pool.made_host_page.store(true, SeqCst);
                self.discard(context, piece);
                true
            }
            Err(error) => D::is_short(&error),
        };
        self.driver.maps_host_memory(context) && (pool.made_host_page.load(SeqCst) || trial())
    }

    /// Makes the pool movable if that has not been tried yet. Returns whether it is.
    pub(crate) fn choose_backing(&self, thread: &Thread, pool: &Pool) -> bool {
        let _inside = self.gate.enter(thread);
        let mut plumbing = pool.plumbing.lock();
        if !std::mem::replace(&mut plumbing.chosen, true) {
            plumbing.reservation = self.driver.reserve(pool.context());
            if let Some((base, len)) = plumbing.reservation {
                // The end of the reservation is the window through which relocation fills new pages.
                let movable = Movable::new(base, len - bytes_of(&(0..LARGEST_PAGE)));
                *pool.store.lock() = Store::new(Backing::Movable(Box::new(movable)));
            }
        }
        plumbing.reservation.is_some()
    }

    /// Puts memory behind addresses that were just taken. False if the pool cannot be changed just now.
    pub(crate) fn back(
        &self,
        thread: &Thread,
        pool: &Pool,
        start: DeviceAddr,
        len: Bytes,
        kind: Kind,
    ) -> Result<bool, D::Error> {
        let context = pool.context();
        let Some((range, may_trigger)) = pool.movable(|movable| {
            let shortage = Occasion::Growth { room: Bytes::ZERO };
            (
                movable.footprint(start, len, kind),
                movable.trigger(shortage, None).is_some() || movable.is_crowded(),
            )
        }) else {
            return Ok(false);
        };
        if may_trigger {
            let room = self.driver.room(context);
            self.relocate_pool(
                thread,
                pool,
                Occasion::Growth { room },
                Patience::IN_PASSING,
            );
        }
        let next_step = |may_unmap| {
            pool.movable(|movable| movable.next_step(&range, may_unmap))
                .flatten()
        };
        let pause = next_step(true).filter(Step::unmaps).and_then(|_| {
            let mut pause = self.pause(thread, Patience::IN_PASSING).ok()?;
            self.await_idle(&mut pause, self.sharing(context.device))
                .then_some(pause)
        });
        let _inside = self.gate.enter(thread);
        if self.gate.trouble().is_some() {
            return Ok(false);
        }
        let _alone = pool.plumbing.lock();
        let mut credit = Credit::new(&self.driver, context);
        while let Some(step) = next_step(pause.is_some()) {
            self.carry_out(pool, step, &range, &mut credit)?;
        }
        Ok(pool.context() == context)
    }

    fn carry_out(
        &self,
        pool: &Pool,
        step: Step,
        range: &Granules,
        credit: &mut Credit<D>,
    ) -> Result<(), D::Error> {
        // Another thread may have started to use the page since the step was planned.
        let take_empty = |first| {
            pool.movable(|movable| movable.remove_if_empty(first))
                .flatten()
        };
        match step {
            Step::Release(first) => {
                take_empty(first).map_or(Ok(()), |page| self.release_page(pool, page).map(drop))
            }
            Step::Remap { from, to } => take_empty(from).map_or(Ok(()), |page| {
                let granules = to..to + page.granules.len() as u32;
                let loose = self.unmap_page(pool, page)?;
                self.map_page(
                    pool,
                    Piece::loose(loose.page.handle, granules, Place::Device),
                )
            }),
            Step::Create { wanted, needed } => {
                // All or nothing, so that a request that cannot be met takes no room from others meanwhile.
                let missing = pool
                    .movable(|movable| movable.unbacked(range))
                    .unwrap_or_default();
                credit.raise_to(missing)?;
                let mut granules = wanted;
                let piece = loop {
                    match credit.create(granules.clone(), Place::Device) {
                        Err(error) if D::is_short(&error) && granules.end > needed.end => {
                            granules.end = needed.end + (granules.end - needed.end) / 2;
                        }
                        created => break created?,
                    }
                };
                self.map_page(pool, piece)
            }
            Step::Grant(granules) => {
                let at = self.address_of(pool, granules.start);
                self.driver
                    .set_access(at, bytes_of(&granules), &self.devices_using(pool), true)?;
                pool.movable(|movable| movable.set_granted(granules));
                Ok(())
            }
        }
    }

    /// Maps a loose page and enters it in the table, or else discards it.
    fn map_page(&self, pool: &Pool, piece: Piece) -> Result<(), D::Error> {
        let at = self.address_of(pool, piece.page.granules.start);
        if let Err(error) = self.driver.map(at, piece.page.size(), piece.page.handle) {
            self.discard(pool.context(), piece);
            return Err(error);
        }
        self.install(pool, [piece]);
        Ok(())
    }

    /// Unmaps a page that has been taken out of the table, or else puts it back.
    fn unmap_page(&self, pool: &Pool, page: Page) -> Result<Piece, D::Error> {
        let mut piece = self.in_place(pool, page);
        if let Err(error) = self.unmount(&mut piece) {
            self.install(pool, [piece]);
            return Err(error);
        }
        Ok(piece)
    }

    /// Gives back an empty page that has been taken out of the table. Returns the device memory freed.
    pub(crate) fn release_page(&self, pool: &Pool, page: Page) -> Result<Bytes, D::Error> {
        let piece = self.unmap_page(pool, page)?;
        Ok(self.discard(pool.context(), piece))
    }

    pub(crate) fn address_of(&self, pool: &Pool, granule: u32) -> DeviceAddr {
        pool.movable(|movable| movable.address_of(granule))
            .unwrap_or_default()
    }

    pub(crate) fn devices_using(&self, pool: &Pool) -> Vec<u32> {
        let mut devices: Vec<u32> = self
            .pools_in(pool.with_peers())
            .map(|user| user.context().device)
            .collect();
        devices.sort_unstable();
        devices.dedup();
        devices
    }
}
