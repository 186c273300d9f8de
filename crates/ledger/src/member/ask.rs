//! Asking the neighbours for room: their caches, then their gaps, then what they have borrowed.

use super::{Core, Member, Seat};
use crate::call::{Address, Call, Reply, Request};
use crate::roster::{Other, Refusal, Reports, Sweep};
use crate::state::records::{Audience, Token};
use crate::sys::Backoff;
use crate::{Cause, DeviceInfo, GroupKey, PoolMode};
use cuota_policy::Bytes;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// With the wait for a stopped member's claim, still under two seconds.
const LONGEST_WAIT: Duration = Duration::from_millis(1300);

/// How far helpers that keep giving memory back can put off a deadline.
const LONGEST_EXTENSION: Duration = Duration::from_secs(60);

/// One attempt to make room.
struct Shortage<'a> {
    member: &'a Member,
    device: DeviceInfo,
    /// `None` if the device is full.
    refusal: Option<&'a Refusal>,
    group: GroupKey,
    /// What each member who could help held at the start.
    before: HashMap<Token, Bytes>,
    was_helped: bool,
    /// How much more is worth putting off the deadline for.
    missing: Bytes,
    deadline: Instant,
    /// What `deadline` can be put off to.
    last_deadline: Instant,
}

/// A member whose answer is awaited.
struct Pending {
    call: usize,
    address: Address,
    /// The serial number of its answers and what it holds, and since when neither has changed.
    signs: (u64, Bytes),
    quiet_since: Instant,
    /// The least that it has been seen to hold.
    least: Option<Bytes>,
}

impl Member {
    /// Asks the members inside the group that refused, or all on the device if `refusal` is `None`,
    /// to drop their caches and then to compact. `true` if any of them has given something back.
    ///
    /// Returns when all have answered, when the refused charge would fit, or at the deadline, which
    /// is at most 1.3 s away. Until `wanted` has come back, each step towards it grants that long again.
    /// A member that lets the deadline pass is not waited for again until it stirs.
    pub fn ask_neighbours(
        &self,
        seat: Seat,
        refusal: Option<&Refusal>,
        wanted: Bytes,
        deadline: Instant,
    ) -> bool {
        let deadline = deadline.min(Instant::now() + LONGEST_WAIT);
        let Some(mut shortage) = Shortage::new(self, seat, refusal, wanted, deadline) else {
            return false;
        };
        // What a member last published of its cache may be out of date, so all with memory are asked.
        shortage.ask_all(Request::Trim, |_| true);
        let mut reports = Reports::default();
        shortage.ask_all(Request::Compact, |other| {
            reports.of(other).usage.pool == PoolMode::Movable
        });
        shortage.was_helped
    }

    /// The last resort: has others move live memory to the host, if `bytes`, which must not be
    /// charged yet, lies inside this process's reservation. `true` if anything was given back.
    ///
    /// A member is waited for until the deadline, as long as it shows progress every 1.3 s.
    pub fn evict_for(
        &self,
        seat: Seat,
        refusal: Option<&Refusal>,
        bytes: Bytes,
        deadline: Instant,
    ) -> bool {
        let Some(mut shortage) = Shortage::new(self, seat, refusal, Bytes::MAX, deadline) else {
            return false;
        };
        // Whoever has been asked is not asked again, so this ends.
        let mut asked = Vec::new();
        while Instant::now() < shortage.deadline
            && shortage.evict(seat, bytes, &mut asked).is_some()
        {}
        shortage.was_helped
    }
}

impl<'a> Shortage<'a> {
    fn new(
        member: &'a Member,
        seat: Seat,
        refusal: Option<&'a Refusal>,
        wanted: Bytes,
        deadline: Instant,
    ) -> Option<Self> {
        let (mut core, device) = member.core_at(seat)?;
        core.stay_attached();
        core.roster.refresh(Sweep::Now);
        let group = refusal
            .map(|refusal| refusal.group.clone())
            .unwrap_or_default();
        let mut shortage = Self {
            member,
            device,
            refusal,
            group,
            before: HashMap::new(),
            was_helped: false,
            missing: wanted,
            deadline,
            last_deadline: deadline + LONGEST_EXTENSION,
        };
        shortage.before = shortage.holdings(&core);
        shortage.was_helped = shortage.is_over(&mut core);
        Some(shortage)
    }

    fn can_help(&self, other: &Other) -> bool {
        let is_total = self
            .refusal
            .is_some_and(|refusal| refusal.cause == Cause::TotalMax);
        let counts = is_total || other.device == Some(self.device.id);
        counts && !other.card.is_job && other.account.held > Bytes::ZERO && other.is_in(&self.group)
    }

    fn holdings(&self, core: &Core) -> HashMap<Token, Bytes> {
        let mut holdings = HashMap::new();
        for other in core.roster.others().filter(|other| self.can_help(other)) {
            *holdings.entry(other.account.token).or_default() += other.account.held;
        }
        holdings
    }

    /// Whether the refused charge would fit now. Only the driver could say that of the device.
    fn is_over(&self, core: &mut Core) -> bool {
        let by_ceiling = self.refusal.filter(|refusal| {
            matches!(refusal.cause, Cause::Max | Cause::TotalMax) && refusal.unrecorded.is_none()
        });
        by_ceiling.is_some_and(|refusal| {
            let tree = core.roster.tree(&self.device, |_| true);
            core.roster
                .refusal(&tree, &self.device, refusal.asked, None)
                .is_none()
        })
    }

    fn post(&self, core: &Core, audience: Audience, request: Request) -> Option<Call> {
        Call::post(
            &core.presence.state,
            &core.presence.desk,
            self.member.token,
            audience,
            request,
        )
        .ok()
    }

    fn ask_all(
        &mut self,
        request: Request,
        mut is_worth_asking: impl FnMut(&Other) -> bool,
    ) -> Option<()> {
        let mut core = self.member.core()?;
        if self.is_over(&mut core) {
            return None;
        }
        let helpers = core
            .roster
            .others()
            .filter(|other| self.can_help(other) && is_worth_asking(other));
        let helpers: Vec<_> = helpers.map(|other| (0, Address::of(&other))).collect();
        helpers.first()?;
        let call = self.post(&core, Audience::Group(self.group.clone()), request)?;
        drop(core);
        self.wait(&mut [call], helpers)
    }

    /// One round. `None` if there is nothing more to do.
    fn evict(&mut self, seat: Seat, bytes: Bytes, asked: &mut Vec<Token>) -> Option<()> {
        let mut core = self.member.core()?;
        let tree = core.roster.tree(&self.device, |_| false);
        let (roster, leaf) = (&core.roster, core.roster.layout.leaf);
        if tree.guaranteed(leaf) < bytes {
            return None;
        }
        let (scope, needed) = match self.refusal {
            Some(_) => roster
                .bounds(&tree, &self.device, None)
                .into_iter()
                .find(|bound| bound.room < bytes),
            None => Some(tree.device_bounds(leaf, core.seats[seat.0].outside).0),
        }
        .map(|bound| (bound.group, bytes - bound.room))?;
        // The driver has refused, so if the accounts show room, they lack something.
        let needed = if needed == Bytes::ZERO && asked.is_empty() {
            bytes
        } else {
            needed
        };
        let victims = roster.victims(&tree, &self.device, scope, needed, asked);
        victims.first()?;
        let (mut calls, mut helpers) = (Vec::new(), Vec::new());
        for (token, bytes) in victims {
            asked.push(token);
            helpers.push((
                calls.len(),
                Address::of(&roster.others().find(|other| other.account.token == token)?),
            ));
            calls.push(self.post(
                &core,
                Audience::Member(token),
                Request::Evict {
                    device: self.device.id,
                    bytes,
                },
            )?);
        }
        drop(core);
        self.wait(&mut calls, helpers)
    }

    /// Each helper comes with the index of the call that it should answer.
    fn wait(&mut self, calls: &mut [Call], helpers: Vec<(usize, Address)>) -> Option<()> {
        let mut backoff = Backoff::new();
        let silent = self.member.core()?.silent.clone();
        let pending = |(call, address)| Pending {
            call,
            address,
            signs: (0, Bytes::ZERO),
            quiet_since: Instant::now(),
            least: None,
        };
        let mut pending: Vec<_> = helpers.into_iter().map(pending).collect();
        loop {
            let replies: Vec<_> = pending
                .iter()
                .map(|helper| calls[helper.call].poll(&helper.address))
                .collect();
            let mut core = self.member.core()?;
            core.roster.refresh(Sweep::IfDue);
            let now = self.holdings(&core);
            self.was_helped |= self
                .before
                .iter()
                .any(|(token, held)| now.get(token).is_none_or(|now| now < held));

            for helper in &mut pending {
                let held = now.get(&helper.address.token).copied().unwrap_or_default();
                let given = *helper.least.get_or_insert(held) - held;
                if given.min(self.missing) > Bytes::ZERO {
                    helper.least = Some(held);
                    self.missing -= given;
                    self.deadline =
                        (Instant::now() + LONGEST_WAIT).clamp(self.deadline, self.last_deadline);
                }
            }
            let is_late = Instant::now() >= self.deadline;
            // A short deadline proves nothing about them.
            let patience = if is_late {
                LONGEST_WAIT / 2
            } else {
                LONGEST_WAIT
            };
            let mut replies = replies.into_iter();
            pending.retain_mut(|helper| {
                let token = helper.address.token;
                let (
                    Some(Reply {
                        succeeded: None,
                        serial,
                    }),
                    Some(held),
                ) = (replies.next(), now.get(&token))
                else {
                    return false;
                };
                if std::mem::replace(&mut helper.signs, (serial, *held)) != (serial, *held) {
                    helper.quiet_since = Instant::now();
                }
                let has_gone_quiet = helper.quiet_since.elapsed() >= patience;
                if has_gone_quiet {
                    core.note_silence(token, serial);
                }
                !has_gone_quiet && !silent.contains(&(token, serial))
            });
            if is_late || pending.is_empty() || self.was_helped && self.is_over(&mut core) {
                return Some(());
            }
            drop(core);
            backoff.pause();
        }
    }
}

impl Core {
    fn note_silence(&mut self, member: Token, serial: u64) {
        let is_alive = |token: Token| {
            self.roster
                .others()
                .any(|other| other.account.token == token)
        };
        self.silent
            .retain(|(token, _)| *token != member && is_alive(*token));
        self.silent.push((member, serial));
    }
}
