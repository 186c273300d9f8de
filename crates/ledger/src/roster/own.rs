//! This process's side of the accounts. Its memory is the truth, and the files are copies.

use crate::error::{LedgerError, Result};
use crate::settings::command;
use crate::state::records::{Account, Card, Declaration};
use crate::state::table;
use crate::sys::{self, process::ProcessId};
use crate::{DeviceInfo, Limit, Settings};

pub const MAX_DEVICES: usize = 32;

/// Beyond this, a limit lasts only as long as those who already carry it.
const MAX_ADOPTED: usize = 24;

#[derive(Clone)]
pub struct Own {
    pub card: Card,
    /// One for each device, and one before there is any.
    pub accounts: Vec<Account>,
    pub devices: Vec<DeviceInfo>,
    /// Declarations that name devices by this process's numbers, which others cannot read.
    by_ordinal: Vec<Declaration>,
    /// Whether it lends what it reserves from now on.
    pub lends: bool,
    /// The time to put on its declarations.
    pub limit_ms: u64,
}

impl Own {
    pub fn new(settings: &Settings) -> Self {
        let token = sys::unique();
        let mut own = Self {
            card: Card {
                token,
                process: ProcessId::own(),
                started_ms: sys::now_ms(),
                group: settings.group.clone(),
                command: command::own_line(),
                ..Card::default()
            },
            accounts: vec![Account {
                token,
                ..Account::default()
            }],
            devices: Vec::new(),
            by_ordinal: Vec::new(),
            lends: false,
            limit_ms: 0,
        };
        for (depth, max) in settings.imposed_limits() {
            // No later command may replace these.
            own.declare(Declaration {
                depth: depth as u8,
                max,
                made_ms: u64::MAX,
                ..Declaration::default()
            });
        }
        own.declare_here(settings.group_max.clone(), Limit::default());
        own
    }

    /// Dates the card, once the rest of the ledger has been read.
    pub fn stamp(&mut self, limit_ms: u64, arrival_us: u64) {
        self.limit_ms = limit_ms;
        for declared in self.card.declared.iter_mut().chain(&mut self.by_ordinal) {
            declared.made_ms = declared.made_ms.max(limit_ms);
        }
        if self.card.is_job {
            self.card.started_ms = arrival_us / 1000;
        }
    }

    /// Sets limits on this process's own group.
    pub fn declare_here(&mut self, max: Limit, reserved: Limit) {
        self.declare(Declaration {
            depth: self.card.group.depth() as u8,
            max,
            reserved,
            made_ms: self.limit_ms,
            lends: self.lends,
        });
    }

    fn declare(&mut self, declaration: Declaration) {
        let list = if declaration.max.uses_ordinals() {
            &mut self.by_ordinal
        } else {
            &mut self.card.declared
        };
        let says_something = declaration.max.is_set() || declaration.reserved.is_set();
        if says_something && !list.iter().any(|known| known.repeats(&declaration)) {
            list.push(declaration);
        }
    }

    /// The device's seat, which is new unless it had one.
    pub fn add_device(&mut self, device: DeviceInfo) -> Result<usize> {
        if let Some(seat) = self.seat_of(&device) {
            return Ok(seat);
        }
        let seat = self.devices.len();
        if seat == MAX_DEVICES {
            return Err(LedgerError::new(format_args!(
                "a process can use at most {MAX_DEVICES} devices"
            )));
        }
        self.devices.push(device);
        self.card.devices.push((device.id, device.total));
        let account = Account {
            token: self.card.token,
            seat: seat as u8,
            ..Account::default()
        };
        self.accounts.resize(seat + 1, account);
        for declaration in self.by_ordinal.clone() {
            let max = Limit::per_device(
                declaration
                    .max
                    .for_device(&device)
                    .map(|max| (device.id, max)),
            );
            self.declare(Declaration { max, ..declaration });
        }
        Ok(seat)
    }

    pub fn seat_of(&self, device: &DeviceInfo) -> Option<usize> {
        self.devices.iter().position(|known| known.id == device.id)
    }

    /// Copies what another of the user's members declares for a group that both are in. `true` if
    /// that was news.
    pub fn adopt_from(&mut self, other: &Card) -> bool {
        let mut is_news = false;
        // A limit on the top group would never end for a user who always has something running.
        for theirs in other.declared.iter().filter(|theirs| theirs.depth > 0) {
            if !other
                .group
                .ancestor(theirs.depth.into())
                .contains(&self.card.group)
            {
                continue;
            }
            match self
                .card
                .declared
                .iter_mut()
                .find(|ours| ours.repeats(theirs))
            {
                // The same variable in a later process must not undo what the command did in between.
                Some(ours)
                    if theirs.made_ms < ours.made_ms
                        && ours.made_ms < u64::MAX
                        && self.card.revision == 0 =>
                {
                    ours.made_ms = theirs.made_ms;
                }
                Some(_) => {}
                None => {
                    self.card.declared.push(theirs.clone());
                    if self.card.declared.len() > MAX_ADOPTED || table::encode(&self.card).is_err()
                    {
                        self.card.declared.pop();
                    } else {
                        is_news = true;
                    }
                }
            }
        }
        is_news
    }
}
