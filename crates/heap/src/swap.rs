//! Pages outside the table: on their way in, on their way out, or changing places.
//! Each remembers how far it has come, so that any step can be retried after a failure.

use crate::gate::{Thread, Trouble};
use crate::pause::{Patience, Pause};
use crate::pool::{Pool, PoolSet};
use crate::relocate::Copied;
use crate::{Context, Driver, Heap};
use cuota_policy::alloc::Movable;
use cuota_policy::alloc::movable::{Granules, Page, Place};
use cuota_policy::{Bytes, DeviceAddr};
use std::time::Instant;

#[derive(Debug)]
pub(crate) struct Piece {
    pub page: Page,
    mapped_at: Option<DeviceAddr>,
}

impl Piece {
    pub fn loose(handle: u64, granules: Granules, place: Place) -> Self {
        let page = Page {
            handle,
            granules,
            place,
            granted: place == Place::Stash,
        };
        Self {
            page,
            mapped_at: None,
        }
    }

    fn mapped(page: Page, at: DeviceAddr) -> Self {
        let mapped_at = (page.place != Place::Stash).then_some(at);
        Self { page, mapped_at }
    }
}

/// Two sets of pages that hold the same bytes.
#[derive(Debug)]
pub(crate) struct Swap {
    sources: Vec<Piece>,
    targets: Vec<Piece>,
}

/// Something of the driver's that is no longer wanted and could not be given back at once.
#[derive(Debug)]
pub(crate) enum Litter {
    Page(Context, Piece),
    Addresses(Context, DeviceAddr, Bytes),
}

impl Litter {
    fn device(&self) -> u32 {
        let (Self::Page(context, _) | Self::Addresses(context, ..)) = self;
        context.device
    }

    fn on_device(&self) -> Bytes {
        match self {
            Self::Page(_, piece) if piece.page.place == Place::Device => piece.page.size(),
            _ => Bytes::ZERO,
        }
    }
}

impl<D: Driver> Heap<D> {
    /// A page that has just been taken out of the table.
    pub(crate) fn in_place(&self, pool: &Pool, page: Page) -> Piece {
        let at = self.address_of(pool, page.granules.start);
        Piece::mapped(page, at)
    }

    /// Enters pages in the table. They are mapped at their own addresses.
    pub(crate) fn install(&self, pool: &Pool, pieces: impl IntoIterator<Item = Piece>) {
        pool.movable(|movable| {
            pieces
                .into_iter()
                .for_each(|piece| movable.insert(piece.page, self.now_ms()))
        });
    }

    pub(crate) fn mount(
        &self,
        pool: &Pool,
        piece: &mut Piece,
        at: DeviceAddr,
    ) -> Result<(), D::Error> {
        if piece.page.place != Place::Stash && piece.mapped_at.is_none() {
            self.driver.map(at, piece.page.size(), piece.page.handle)?;
            piece.mapped_at = Some(at);
        }
        if !piece.page.granted {
            self.driver
                .set_access(at, piece.page.size(), &self.devices_using(pool), true)?;
            piece.page.granted = true;
        }
        Ok(())
    }

    pub(crate) fn unmount(&self, piece: &mut Piece) -> Result<(), D::Error> {
        if let Some(at) = piece.mapped_at {
            self.driver.unmap(at, piece.page.size())?;
            (piece.mapped_at, piece.page.granted) = (None, false);
        }
        Ok(())
    }

    /// Gives a page back, or keeps it as litter. Returns the device memory freed.
    pub(crate) fn discard(&self, context: Context, mut piece: Piece) -> Bytes {
        let (len, place) = (piece.page.size(), piece.page.place);
        let released = self
            .unmount(&mut piece)
            .and_then(|()| self.driver.release(context, piece.page.handle, len, place));
        if released.is_err() {
            self.litter.lock().push(Litter::Page(context, piece));
            return Bytes::ZERO;
        }
        self.driver.refund(context, len, place);
        if place == Place::Device {
            len
        } else {
            Bytes::ZERO
        }
    }

    /// Puts the copies in place of their sources. There is no atomic remap, so a failure goes back to the
    /// sources; if that fails too, both are kept and no work passes the gate until `mend` succeeds.
    pub(crate) fn swap(
        &self,
        pause: &Pause,
        pool: &Pool,
        sources: Vec<Piece>,
        copied: Copied,
    ) -> Result<(), D::Error> {
        let mut swap = Swap {
            sources,
            targets: copied.into_pieces(),
        };
        if let Err(error) = self.switch(pool, &mut swap.sources, &mut swap.targets) {
            let _stranded = self.go_back(pause, pool, swap);
            return Err(error);
        }
        self.conclude(pool, swap.targets, swap.sources);
        Ok(())
    }

    /// Tries again to undo the relocations that are stranded.
    pub fn mend(&self, thread: &Thread, patience: Patience) -> Result<(), D::Error> {
        let Some(closed) = self.gate.close(thread, Instant::now() + patience.limit) else {
            return Ok(());
        };
        if !self.gate.has(Trouble::Stranded) {
            return Ok(());
        }
        // The program has submitted nothing since the pause that stranded them, but a copy may be running.
        self.wait_for(thread, PoolSet::MAX)?;
        let pause = Pause::of_idle(closed);
        for pool in self.live_pools() {
            let stranded = pool.plumbing.lock().stranded.take();
            stranded.map_or(Ok(()), |swap| self.go_back(&pause, pool, swap))?;
        }
        pause.closed.set_trouble(Trouble::Stranded, false);
        Ok(())
    }

    fn go_back(&self, pause: &Pause, pool: &Pool, mut swap: Swap) -> Result<(), D::Error> {
        if let Err(error) = self.switch(pool, &mut swap.targets, &mut swap.sources) {
            pool.plumbing.lock().stranded = Some(swap);
            pause.closed.set_trouble(Trouble::Stranded, true);
            return Err(error);
        }
        self.conclude(pool, swap.sources, swap.targets);
        Ok(())
    }

    fn switch(&self, pool: &Pool, from: &mut [Piece], to: &mut [Piece]) -> Result<(), D::Error> {
        from.iter_mut().try_for_each(|piece| self.unmount(piece))?;
        to.iter_mut().try_for_each(|piece| {
            self.mount(
                pool,
                piece,
                self.address_of(pool, piece.page.granules.start),
            )
        })
    }

    fn conclude(&self, pool: &Pool, kept: Vec<Piece>, dropped: Vec<Piece>) {
        self.install(pool, kept);
        for piece in dropped {
            self.discard(pool.context(), piece);
        }
    }

    /// Turns all that a dead context's pool had into litter: other contexts may be busy just now.
    pub(crate) fn abandon(
        &self,
        context: Context,
        movable: &Movable,
        stranded: Option<Swap>,
        addresses: Option<(DeviceAddr, Bytes)>,
    ) {
        let in_table = movable
            .pages()
            .map(|page| Piece::mapped(page.clone(), movable.address_of(page.granules.start)));
        let stranded = stranded
            .into_iter()
            .flat_map(|swap| swap.sources.into_iter().chain(swap.targets));
        self.leave_as_litter(context, in_table.chain(stranded));
        self.litter
            .lock()
            .extend(addresses.map(|(base, len)| Litter::Addresses(context, base, len)));
    }

    pub(crate) fn leave_as_litter(
        &self,
        context: Context,
        pieces: impl IntoIterator<Item = Piece>,
    ) {
        self.litter
            .lock()
            .extend(pieces.into_iter().map(|piece| Litter::Page(context, piece)));
    }

    pub fn has_litter(&self, device: u32) -> bool {
        self.litter
            .lock()
            .iter()
            .any(|litter| litter.device() == device)
    }

    pub(crate) fn litter_on(&self, device: u32) -> Bytes {
        let litter = self.litter.lock();
        litter
            .iter()
            .filter(|litter| litter.device() == device)
            .map(Litter::on_device)
            .sum()
    }

    /// Gives back the litter of `device`. Returns the device memory freed, if any of it was tried.
    pub(crate) fn sweep(&self, pause: &mut Pause, device: u32) -> Option<Bytes> {
        (self.has_litter(device) && self.await_idle(pause, self.sharing(device))).then_some(())?;
        let swept: Vec<Litter> = self
            .litter
            .lock()
            .extract_if(.., |litter| litter.device() == device)
            .collect();
        let mut freed = Bytes::ZERO;
        for litter in swept {
            match litter {
                Litter::Page(context, piece) => freed += self.discard(context, piece),
                Litter::Addresses(_, base, len) => {
                    // Addresses come after their pages, and stay reserved while any of those is left.
                    if self.has_litter(device) || self.driver.unreserve(base, len).is_err() {
                        self.litter.lock().push(litter);
                    }
                }
            }
        }
        Some(freed)
    }
}
