//! This process's account on one device. Memory is charged before the driver gives it and refunded
//! after the driver has taken it back, so the charge is never below the truth.

use super::activity::Activity;
use super::{Accounts, NvmlScope, Shortage, Totals, identity, meter, reserves};
use crate::process::message;
use cudarc::driver::sys::CUdevice_attribute::*;
use cuota_config::DeviceInfo;
use cuota_driver::abi::{CuContext, NvmlDevice, Outcome, Status, ask};
use cuota_driver::{cuda, nvml, real};
use cuota_ledger::{AccountId, Member};
use cuota_policy::Bytes;
use cuota_policy::floor::Floor;
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChargeKind {
    Normal,
    /// For pages that can be evicted, which may use reservations that are lent.
    Evictable,
    /// The floor does not stop a context: without one, a program cannot even ask what is free.
    Context,
}

pub struct Device {
    pub accounts: &'static Accounts,
    pub ordinal: u32,
    pub info: DeviceInfo,
    pub limit: Option<Bytes>,
    /// The process's account for this device in the ledger.
    pub ledger: Option<(&'static Member, AccountId)>,
    /// Written while a context of the device is destroyed or the primary one is retained. Read to
    /// borrow a context that another thread might destroy.
    pub lifecycle: RwLock<()>,
    /// In observe-only mode, whether the last request that was judged would have been refused.
    pub would_be_over: AtomicBool,
    pub activity: Activity,
    pub(super) overdrawn: AtomicBool,
    /// What may overflow to the host, once the driver has been asked whether anything can.
    pub swap: OnceCell<Bytes>,
    pub(super) floor: OnceCell<Bytes>,
    nvml: OnceCell<Option<NvmlDevice>>,
    totals: Mutex<Totals>,
    /// What the ledger was last told that the driver has really given.
    confirmed: Mutex<Bytes>,
    /// Set when the process borrows a lent reservation, until it is warned that its memory cannot move.
    pub(super) has_borrowed: AtomicBool,
    pub(super) entry: identity::NvmlEntry,
    pub(super) meter: meter::Meter,
    pub(super) reserves: reserves::Reserves,
}

impl Device {
    pub fn new(accounts: &'static Accounts, ordinal: u32, has_nvml: bool) -> Outcome<Self> {
        let info = DeviceInfo {
            id: cuda::uuid(ordinal as i32)?,
            ordinal: Some(ordinal),
            total: Bytes(ask(|out| real::cuDeviceTotalMem_v2(out, ordinal as i32))?),
        };
        let (settings, limit) = (accounts.settings, accounts.settings.max.for_device(&info));
        let opened = accounts
            .member
            .map(|member| member.account(info).map(|account| (member, account)));
        let opened = opened
            .transpose()
            .inspect_err(|error| message!("device {ordinal} has no shared account: {error}"));
        if opened.is_err() && cuota_ledger::needs_ledger(settings) {
            return Err(Status::OPERATING_SYSTEM);
        }
        Ok(Self {
            accounts,
            ordinal,
            info,
            limit: limit.filter(|_| !settings.observe_only),
            ledger: opened.ok().flatten(),
            lifecycle: RwLock::default(),
            would_be_over: AtomicBool::new(false),
            activity: Activity::default(),
            overdrawn: AtomicBool::new(false),
            swap: OnceCell::new(),
            floor: OnceCell::new(),
            nvml: match has_nvml {
                true => OnceCell::new(),
                false => OnceCell::with_value(None),
            },
            totals: Mutex::default(),
            confirmed: Mutex::default(),
            has_borrowed: AtomicBool::new(false),
            entry: identity::NvmlEntry::default(),
            meter: meter::Meter::default(),
            reserves: reserves::Reserves::default(),
        })
    }

    pub fn totals(&self) -> Totals {
        *self.totals.lock()
    }

    pub fn charge(&self, bytes: Bytes, kind: ChargeKind) -> Result<(), Shortage> {
        let settings = &self.accounts.settings;
        if settings.observe_only || bytes == Bytes::ZERO {
            self.adjust_charge(bytes, Bytes::ZERO);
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
        let shared = self.charge_shared(bytes, under_way, kind);
        shared.inspect_err(|_| {
            self.totals
                .lock()
                .update(|totals| totals.charged.debit(bytes))
        })
    }

    fn charge_shared(
        &self,
        bytes: Bytes,
        under_way: Bytes,
        kind: ChargeKind,
    ) -> Result<(), Shortage> {
        let has_floor =
            kind != ChargeKind::Context && self.accounts.settings.floor != Floor::default();
        let wanted = has_floor
            || self
                .ledger
                .is_some_and(|(member, _)| member.needs_device_free());
        let free = wanted.then(|| self.free_on_device()).flatten();
        if let Some(free) = free.filter(|_| has_floor) {
            let floor = self.floor(free);
            if floor > Bytes::ZERO && free < floor + under_way + bytes {
                return Err(Shortage::Floor { floor, free });
            }
        }
        let Some((member, account)) = self.ledger else {
            return Ok(());
        };
        let charged = match member.charge(account, bytes, free) {
            Err(refusal) if kind == ChargeKind::Evictable && self.may_borrow(&refusal) => member
                .borrow(account, bytes, free)
                .inspect(|()| self.has_borrowed.store(true, Relaxed)),
            charged => charged,
        };
        charged.map_err(|refusal| Shortage::Group(Box::new(refusal)))?;
        if self.hinders_a_restore(under_way + bytes) {
            member.refund(account, bytes);
            return Err(Shortage::Device);
        }
        Ok(())
    }

    pub fn refund(&self, bytes: Bytes) {
        self.adjust_charge(Bytes::ZERO, bytes);
    }

    /// Charges `added` whatever the limits, in place of `removed`.
    pub fn adjust_charge(&self, added: Bytes, removed: Bytes) {
        if added == removed {
            return;
        }
        // In the ledger first, so that the room is really there when another thread takes it.
        match self.ledger {
            Some((member, account)) if added > removed => member.force(account, added - removed),
            Some((member, account)) => member.refund(account, removed - added),
            None => {}
        }
        self.totals.lock().update(|totals| {
            totals.charged += added;
            totals.charged.debit(removed);
        });
    }

    /// Records what the driver has given and taken back. Memory that NVML includes changes only within `changing`.
    pub fn record(&self, scope: NvmlScope, given: Bytes, taken_back: Bytes) {
        self.update(|totals| totals.record(scope, given, taken_back));
    }

    /// Records a `change` that the driver has made unasked, and charges `added` in place of `removed`.
    /// The order keeps the charge from falling below what is held.
    pub(super) fn settle(&self, added: Bytes, removed: Bytes, change: impl FnOnce(&mut Totals)) {
        self.adjust_charge(added.max(removed), removed);
        self.update(change);
        self.refund(removed - added);
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Totals)) {
        self.totals.lock().update(change);
        // A group's peak counts what its members were given, not what they claimed.
        let mut confirmed = self.confirmed.lock();
        let taken = self.totals().taken();
        if let Some((member, account)) = self.ledger.filter(|_| *confirmed != taken) {
            member.confirm(account, taken);
            *confirmed = taken;
        }
    }

    /// Asks through a context if the device has one, and NVML otherwise. It never creates one.
    pub fn free_on_device(&self) -> Option<Bytes> {
        let memory = self
            .accounts
            .contexts
            .borrow_any(self, cuda::memory)
            .or_else(|| nvml::memory(self.nvml()?));
        memory.map(|(free, _)| free)
    }

    pub fn nvml(&self) -> Option<NvmlDevice> {
        *self.nvml.get_or_init(|| nvml::device(self.info.id))
    }

    /// The primary context's handle if it is active. Hold `lifecycle`, or this could create it.
    pub fn primary_handle(&self) -> Outcome<Option<CuContext>> {
        if !cuda::primary_is_active(self.ordinal)? {
            return Ok(None);
        }
        let handle = ask(|out| real::cuDevicePrimaryCtxRetain(out, self.ordinal as i32))?;
        // SAFETY: this gives back the reference that was just taken, and the program holds another.
        unsafe { real::cuDevicePrimaryCtxRelease_v2(self.ordinal as i32) }.ok()?;
        Ok(Some(handle))
    }

    pub fn resident_threads(&self) -> u64 {
        let attribute = |name| cuda::attribute(self.ordinal, name);
        attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
            * attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
    }

    pub fn is_integrated(&self) -> bool {
        cuda::attribute(self.ordinal, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0
    }
}
