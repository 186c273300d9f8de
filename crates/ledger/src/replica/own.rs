//! This process's own records. The copy in memory is the true one, and the files follow it.

use crate::error::{LedgerError, Result};
use crate::format::{Account, DeclaredLimits, MemberRecord};
use crate::os::{self, process::ProcessId};
use crate::storage::table;
use cuota_config::{DeviceInfo, Limit, Settings, command};

pub const MAX_DEVICES: usize = 32;

/// A member copies no more limits than this. A further one ends with the members that have it.
const MAX_ADOPTED: usize = 24;

#[derive(Clone, Default)]
pub struct OwnRecords {
    pub member: MemberRecord,
    /// One for each device, and one before there is any.
    pub accounts: Vec<Account>,
    pub devices: Vec<DeviceInfo>,
    /// Limits that name devices by this process's numbers, which other processes cannot interpret.
    by_ordinal: Vec<DeclaredLimits>,
    /// Whether the process lends what it reserves from now on.
    pub lends: bool,
    /// The time to put on the limits that it declares from now on.
    pub limit_ms: u64,
}

impl OwnRecords {
    pub fn new(settings: &Settings) -> Self {
        let mut own = Self::default();
        own.member.id = os::unique();
        own.member.process = ProcessId::own();
        own.member.started_ms = os::now_ms();
        own.member.group = settings.group.clone();
        own.member.command = command::own_line();
        own.member.container = settings.container_name();
        own.add_account(0);
        for (depth, max) in settings.imposed_limits() {
            own.declare(DeclaredLimits {
                depth: depth as u8,
                max,
                // No later command may replace an imposed limit.
                made_ms: u64::MAX,
                ..DeclaredLimits::default()
            });
        }
        own.declare_here(settings.group_max.clone(), Limit::default());
        own
    }

    /// Dates the limits and a job's start, once the rest of the ledger has been read.
    pub fn set_times(&mut self, limit_ms: u64, arrival_us: u64) {
        self.limit_ms = limit_ms;
        for declared in self.member.declared.iter_mut().chain(&mut self.by_ordinal) {
            declared.made_ms = declared.made_ms.max(limit_ms);
        }
        if self.member.is_job {
            self.member.started_ms = arrival_us / 1000;
        }
    }

    /// Sets limits on this process's own group.
    pub fn declare_here(&mut self, max: Limit, reserved: Limit) {
        self.declare(DeclaredLimits {
            depth: self.member.group.depth() as u8,
            max,
            reserved,
            made_ms: self.limit_ms,
            lends: self.lends,
        });
    }

    fn declare(&mut self, limits: DeclaredLimits) {
        let list = match limits.max.uses_ordinals() {
            true => &mut self.by_ordinal,
            false => &mut self.member.declared,
        };
        let is_set = limits.max.is_set() || limits.reserved.is_set();
        if is_set && !list.iter().any(|known| known.repeats(&limits)) {
            list.push(limits);
        }
    }

    fn add_account(&mut self, index: usize) {
        self.accounts.resize(index + 1, Account::default());
        let account = &mut self.accounts[index];
        (account.member, account.device_index) = (self.member.id, index as u8);
    }

    /// Returns the device's index, which is new unless it had one.
    pub fn add_device(&mut self, device: DeviceInfo) -> Result<usize> {
        let index = match self.index_of(&device) {
            Some(index) => return Ok(index),
            None => self.devices.len(),
        };
        if index == MAX_DEVICES {
            return Err(LedgerError::new(&format!(
                "a process can use at most {MAX_DEVICES} devices"
            )));
        }
        self.devices.push(device);
        self.member.devices.push((device.id, device.total));
        self.add_account(index);
        for limits in self.by_ordinal.clone() {
            let max = Limit::per_device(limits.max.for_device(&device).map(|max| (device.id, max)));
            self.declare(DeclaredLimits { max, ..limits });
        }
        Ok(index)
    }

    pub fn index_of(&self, device: &DeviceInfo) -> Option<usize> {
        self.devices.iter().position(|known| known.id == device.id)
    }

    pub fn account_on(&self, device: &DeviceInfo) -> Account {
        self.index_of(device)
            .map(|index| self.accounts[index])
            .unwrap_or_default()
    }

    /// Copies what another of the user's members declares for a group that both are in. `true` if
    /// any of it was new.
    pub fn adopt_from(&mut self, other: &MemberRecord) -> bool {
        let (own, mut is_new) = (&mut self.member, false);
        // A limit on the top group would never end for a user who always has something running.
        for theirs in other.declared.iter().filter(|theirs| theirs.depth > 0) {
            if !other
                .group
                .ancestor(theirs.depth.into())
                .contains(&own.group)
            {
                continue;
            }
            if let Some(ours) = own.declared.iter_mut().find(|ours| ours.repeats(theirs)) {
                // The same variable in a later process must not undo what the command set in between.
                if ours.made_ms < u64::MAX && own.revision == 0 {
                    ours.made_ms = ours.made_ms.min(theirs.made_ms);
                }
                continue;
            }
            own.declared.push(theirs.clone());
            if own.declared.len() > MAX_ADOPTED || table::encode(own).is_err() {
                own.declared.pop();
            } else {
                is_new = true;
            }
        }
        is_new
    }
}
