//! A simulated CUDA process: it uses the ledger as the library does, and knows what it really holds.

use crate::os::{self, fake};
use crate::{AccountId, Member, Request, Usage};
use cuota_config::{DeviceInfo, Places, Settings};
use cuota_policy::{Bytes, DeviceId};
use std::cell::{Cell, OnceCell};
use std::time::Duration;

pub const DEVICE: DeviceInfo = DeviceInfo {
    id: DeviceId([1; 16]),
    ordinal: Some(0),
    total: Bytes(1000),
};

/// `variables` are written `NAME=value NAME=value`.
pub fn settings(variables: &str) -> Settings {
    let pairs = variables
        .split(' ')
        .chain(["CUOTA_STATE_DIR=/state"])
        .filter_map(|pair| pair.split_once('='));
    let pairs: Vec<_> = pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    Settings::resolve(Places::under("/nonexistent".as_ref()), &pairs, &[]).unwrap()
}

pub fn sleep_ms(ms: u64) {
    fake::sleep(Duration::from_millis(ms));
}

/// What the simulated driver and admission have really given to a process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truth {
    pub live: u64,
    pub cached: u64,
    pub borrowed: u64,
    pub reserved: u64,
}

impl Truth {
    pub fn on_device(&self) -> u64 {
        self.live + self.cached + self.borrowed
    }
}

pub struct Process {
    pub settings: Settings,
    pub joined: OnceCell<(Member, AccountId)>,
    pub id: Cell<Option<u64>>,
    pub truth: Cell<Truth>,
    /// The sum of the stops that it has been given.
    pub stopped_for: Cell<Duration>,
}

impl Process {
    pub fn new(variables: &str) -> Self {
        Self {
            settings: settings(variables),
            joined: OnceCell::new(),
            id: Cell::default(),
            truth: Cell::default(),
            stopped_for: Cell::default(),
        }
    }

    pub fn join(&self) {
        let member = Member::join(&self.settings).unwrap();
        let account = member.account(DEVICE).unwrap();
        self.id
            .set(Some(member.lock().unwrap().replica.own.member.id));
        _ = self.joined.set((member, account));
    }

    fn member(&self) -> (&Member, AccountId) {
        let (member, account) = self.joined.get().unwrap();
        (member, *account)
    }

    /// Changes what the driver holds. Memory that left is then refunded, and the usage published.
    pub fn change(&self, change: impl FnOnce(&mut Truth)) {
        let ((member, account), mut truth) = (self.member(), self.truth.get());
        change(&mut truth);
        let before = self.truth.replace(truth);
        member.refund(
            account,
            Bytes(before.on_device()) - Bytes(truth.on_device()),
        );
        let truth = self.truth.get();
        let usage = Usage {
            pool: self.settings.pool,
            cached: Bytes(truth.cached),
            evictable: Bytes(truth.borrowed),
            last_active: Some(os::wall_clock()),
            ..Usage::default()
        };
        member.publish(account, &usage);
    }

    /// Fails the test if `work` takes longer than `bound_ms`, not counting this process's own stops.
    fn within<T>(&self, bound_ms: u64, work: impl FnOnce() -> T) -> T {
        let (start, stopped) = (fake::uptime(), self.stopped_for.get());
        let result = work();
        let taken = (fake::uptime() - start).saturating_sub(self.stopped_for.get() - stopped);
        assert!(
            taken <= Duration::from_millis(bound_ms),
            "it waited {taken:?}"
        );
        result
    }

    fn charge(&self, bytes: u64) -> Result<(), crate::Refusal> {
        let (member, account) = self.member();
        self.within(600, || member.charge(account, Bytes(bytes), None))
    }

    pub fn allocate(&self, bytes: u64) -> bool {
        self.charge(bytes)
            .map(|()| self.change(|truth| truth.live += bytes))
            .is_ok()
    }

    pub fn borrow(&self, bytes: u64) -> bool {
        let (member, account) = self.member();
        let verdict = self.within(600, || member.borrow(account, Bytes(bytes), None));
        verdict
            .map(|()| self.change(|truth| truth.borrowed += bytes))
            .is_ok()
    }

    /// Allocates, first asking the neighbours for their caches and for evictions if need be.
    pub fn allocate_with_reclaim(&self, bytes: u64) -> bool {
        let (member, account) = self.member();
        let Err(refusal) = self.charge(bytes) else {
            self.change(|truth| truth.live += bytes);
            return true;
        };
        let deadline = os::now() + Duration::from_secs(120);
        self.within(1400, || {
            member.ask_neighbours(account, Some(&refusal), Bytes::ZERO, deadline)
        });
        member.evict_for(account, Some(&refusal), Bytes(bytes), deadline);
        self.allocate(bytes)
    }

    pub fn keep_house(&self) {
        while self.joined.get().is_none() {
            sleep_ms(20);
        }
        loop {
            let mut requests = self.member().0.wait(Duration::from_secs(60));
            requests.serve(|request| {
                self.change(|truth| match request {
                    Request::Trim => truth.cached = 0,
                    Request::Evict { bytes, .. } => truth.borrowed -= bytes.0.min(truth.borrowed),
                    _ => {}
                });
                true
            });
            self.member().0.answer(requests);
        }
    }
}
