//! This process's account on one device. Memory is charged before the driver gives it and refunded
//! after the driver has taken it back, so the charge is never below the truth.

mod borrowing;
mod bounds;
mod failure;
mod holding;
mod identity;
mod meter;
mod reserves;

pub use bounds::shared_bounds;
pub use failure::{Failure, Shortage};
pub use holding::{Claim, Holding};
pub use meter::Look;
pub use reserves::Source;

use crate::abi::{Handle, Outcome, Status};
use crate::shim::Shim;
use crate::table::real;
use crate::{cuda, nvml, say, usage};
use cudarc::driver::sys::CUdevice_attribute::*;
use cuota_ledger::{DeviceInfo, Member, Seat};
use cuota_policy::Bytes;
use cuota_policy::floor::Floor;
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};
use std::sync::atomic::AtomicBool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    Usual,
    /// For pages that can be evicted, which may use reservations that are lent.
    Evictable,
    /// The floor does not stop a context: without one, a program cannot even ask what is free.
    Context,
}

/// Whether NVML's figure for the process includes a kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Listed,
    Unlisted,
}

/// What is charged beyond the three parts is claimed, for a driver call that is under way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub charged: Bytes,
    listed: Bytes,
    unlisted: Bytes,
    /// Contexts, code, stacks and arrays: whatever has to be measured.
    pub overhead: Bytes,
    pub peak: Bytes,
}

impl Totals {
    pub fn taken(&self) -> Bytes {
        self.listed + self.unlisted + self.overhead
    }

    fn part(&mut self, listing: Listing) -> &mut Bytes {
        match listing {
            Listing::Listed => &mut self.listed,
            Listing::Unlisted => &mut self.unlisted,
        }
    }
}

pub struct Device {
    pub shim: &'static Shim,
    pub ordinal: u32,
    pub info: DeviceInfo,
    pub limit: Option<Bytes>,
    pub seat: Option<(&'static Member, Seat)>,
    /// Written while a context of the device is destroyed or the primary one is retained. Read to
    /// borrow a context that another thread might destroy.
    pub lifecycle: RwLock<()>,
    pub activity: usage::Activity,
    overdrawn: AtomicBool,
    floor: OnceCell<Bytes>,
    nvml: OnceCell<Option<Handle>>,
    totals: Mutex<Totals>,
    /// What the ledger was last told that the driver has really given.
    confirmed: Mutex<Bytes>,
    loan: borrowing::Loan,
    entry: identity::Entry,
    meter: meter::Meter,
    reserves: reserves::Reserves,
}

impl Device {
    pub fn new(shim: &'static Shim, ordinal: u32, has_nvml: bool) -> Outcome<Self> {
        let info = DeviceInfo {
            id: cuda::uuid(ordinal as i32)?,
            ordinal: Some(ordinal),
            total: Bytes(cuda::ask(|out| {
                real::cuDeviceTotalMem_v2(out, ordinal as i32)
            })?),
        };
        let seat = shim
            .member
            .as_ref()
            .map(|member| member.seat(info).map(|seat| (member, seat)));
        let seat = match seat.transpose() {
            Ok(seat) => seat,
            Err(error) => {
                say::line(format_args!(
                    "device {ordinal} has no shared account: {error}"
                ));
                (!cuota_ledger::needs_ledger(&shim.settings))
                    .then_some(None)
                    .ok_or(Status::OPERATING_SYSTEM)?
            }
        };
        Ok(Self {
            shim,
            ordinal,
            info,
            limit: shim
                .settings
                .max
                .for_device(&info)
                .filter(|_| !shim.settings.observe_only),
            seat,
            lifecycle: RwLock::default(),
            activity: usage::Activity::default(),
            overdrawn: AtomicBool::new(false),
            floor: OnceCell::new(),
            nvml: match has_nvml {
                true => OnceCell::new(),
                false => OnceCell::with_value(None),
            },
            totals: Mutex::default(),
            confirmed: Mutex::default(),
            loan: borrowing::Loan::default(),
            entry: identity::Entry::default(),
            meter: meter::Meter::default(),
            reserves: reserves::Reserves::default(),
        })
    }

    pub fn totals(&self) -> Totals {
        *self.totals.lock()
    }

    pub fn charge(&self, bytes: Bytes, terms: Terms) -> Result<(), Shortage> {
        let settings = &self.shim.settings;
        if settings.observe_only || bytes == Bytes::ZERO {
            self.rebook(bytes, Bytes::ZERO);
            return Ok(());
        }
        self.refresh_if_limited();
        let under_way = {
            let mut totals = self.totals.lock();
            if let Some(limit) = self.limit.filter(|limit| totals.charged + bytes > *limit) {
                return Err(Shortage::Limit { limit });
            }
            // No device is this large, and the sum must not saturate.
            if bytes > Bytes(1 << 56) {
                return Err(Shortage::Device);
            }
            let under_way = totals.charged - totals.taken();
            totals.charged += bytes;
            under_way
        };
        let shared = self.charge_shared(bytes, under_way, terms);
        shared.inspect_err(|_| self.totals.lock().charged.debit(bytes))
    }

    fn charge_shared(&self, bytes: Bytes, under_way: Bytes, terms: Terms) -> Result<(), Shortage> {
        let has_floor = terms != Terms::Context && self.shim.settings.floor != Floor::default();
        let wanted = has_floor
            || self
                .seat
                .is_some_and(|(member, _)| member.needs_device_free());
        let free = wanted.then(|| self.free_on_device()).flatten();
        if let Some(free) = free.filter(|_| has_floor) {
            let floor = self.floor(free);
            if floor > Bytes::ZERO && free < floor + under_way + bytes {
                return Err(Shortage::Floor { floor, free });
            }
        }
        let Some((member, seat)) = self.seat else {
            return Ok(());
        };
        let charged = match member.charge(seat, bytes, free) {
            Err(refusal) if terms == Terms::Evictable && self.may_borrow(&refusal) => member
                .borrow(seat, bytes, free)
                .inspect(|()| self.loan.take()),
            charged => charged,
        };
        charged.map_err(|refusal| Shortage::Group(Box::new(refusal)))
    }

    pub fn refund(&self, bytes: Bytes) {
        self.rebook(Bytes::ZERO, bytes);
    }

    /// Charges `added` whatever the limits, in place of `removed`.
    pub fn rebook(&self, added: Bytes, removed: Bytes) {
        if added == removed {
            return;
        }
        // In the ledger first, so that the room is really there when another thread takes it.
        match self.seat {
            Some((member, seat)) if added > removed => member.force(seat, added - removed),
            Some((member, seat)) => member.refund(seat, removed - added),
            None => {}
        }
        let mut totals = self.totals.lock();
        totals.charged += added;
        totals.charged.debit(removed);
    }

    /// Notes what the driver has given and taken back. Listed memory changes only within `changing`.
    pub fn record(&self, listing: Listing, given: Bytes, taken_back: Bytes) {
        let mut totals = self.totals.lock();
        let part = totals.part(listing);
        *part += given;
        part.debit(taken_back);
        totals.peak = totals.peak.max(totals.taken());
        drop(totals);
        self.confirm();
    }

    /// A group's peak counts what its members were given, not what they claimed.
    fn confirm(&self) {
        let mut confirmed = self.confirmed.lock();
        let taken = self.totals().taken();
        if let Some((member, seat)) = self.seat.filter(|_| *confirmed != taken) {
            member.confirm(seat, taken);
            *confirmed = taken;
        }
    }

    /// Asks through a context if the device has one, and NVML otherwise. It never creates one.
    pub fn free_on_device(&self) -> Option<Bytes> {
        let memory = self
            .shim
            .contexts
            .borrow_any(self, cuda::memory)
            .or_else(|| nvml::memory(self.nvml()?));
        memory.map(|(free, _)| free)
    }

    pub fn nvml(&self) -> Option<Handle> {
        *self.nvml.get_or_init(|| nvml::device(self.info.id))
    }

    pub fn resident_threads(&self) -> u64 {
        cuda::attribute(self.ordinal, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
            * cuda::attribute(
                self.ordinal,
                CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
            )
    }

    pub fn is_integrated(&self) -> bool {
        cuda::attribute(self.ordinal, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0
    }
}
