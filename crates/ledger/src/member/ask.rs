//! Asking the neighbours for their caches.

use super::{Core, Member, Seat};
use crate::call::{Address, Call, Request};
use crate::roster::{Other, Refusal, Sweep};
use crate::state::records::{Audience, Token};
use crate::sys::Backoff;
use crate::{Cause, DeviceInfo, GroupKey};
use cuota_policy::Bytes;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// With the wait for a stopped member's claim, still under two seconds.
const LONGEST_WAIT: Duration = Duration::from_millis(1300);

/// The members whose memory counts where the shortage is.
struct Helpers {
    group: GroupKey,
    /// `None` for a limit over all devices.
    device: Option<DeviceInfo>,
}

impl Helpers {
    fn include(&self, other: &Other) -> bool {
        let is_here = self
            .device
            .is_none_or(|device| other.device == Some(device.id));
        is_here
            && !other.card.is_job
            && other.account.held > Bytes::ZERO
            && other.is_in(&self.group)
    }

    fn holdings(&self, core: &Core) -> HashMap<Token, Bytes> {
        let mut holdings = HashMap::new();
        for other in core.roster.others().filter(|other| self.include(other)) {
            *holdings.entry(other.account.token).or_default() += other.account.held;
        }
        holdings
    }
}

impl Member {
    /// Asks the members inside the group that refused, or all on the device if `refusal` is `None`,
    /// to drop their caches. `true` if any of them has given something back.
    ///
    /// Returns when all have answered, when the refused charge would fit, or at the deadline, which
    /// is at most 1.3 s away. A member that lets it pass is not waited for again until it stirs.
    pub fn ask_neighbours(&self, seat: Seat, refusal: Option<&Refusal>, deadline: Instant) -> bool {
        self.ask(seat, refusal, deadline).unwrap_or(false)
    }

    fn ask(&self, seat: Seat, refusal: Option<&Refusal>, deadline: Instant) -> Option<bool> {
        let start = Instant::now();
        let deadline = deadline.min(start + LONGEST_WAIT);
        let (mut core, device) = self.core_at(seat)?;
        let is_total = refusal.is_some_and(|refusal| refusal.cause == Cause::TotalMax);
        let helpers = Helpers {
            group: refusal
                .map(|refusal| refusal.group.clone())
                .unwrap_or_default(),
            device: (!is_total).then_some(device),
        };
        let would_fit = |core: &mut Core| {
            refusal
                .filter(|refusal| matches!(refusal.cause, Cause::Max | Cause::TotalMax))
                .is_some_and(|refusal| {
                    let tree = core.roster.tree(&device, |_| true);
                    core.roster
                        .refusal(&tree, &device, refusal.asked, None)
                        .is_none()
                })
        };
        core.stay_attached();
        core.roster.refresh(Sweep::Now);
        if would_fit(&mut core) {
            return Some(true);
        }
        let before = helpers.holdings(&core);
        // What a member last published of its cache may be out of date, so all with memory are asked.
        let asked = core.roster.others().filter(|other| helpers.include(other));
        let mut pending: Vec<_> = asked.map(|other| Address::of(&other)).collect();
        if pending.is_empty() {
            return Some(false);
        }
        let audience = Audience::Group(helpers.group.clone());
        let mut call = Call::post(
            &core.presence.state,
            &core.presence.desk,
            self.token,
            audience,
            Request::Trim,
        )
        .ok()?;
        let silent = core.silent.clone();
        drop(core);

        let is_silent = |call: &mut Call, member: &Address| {
            silent
                .iter()
                .any(|(token, serial)| *token == member.token && *serial == call.serial_of(member))
        };
        pending.retain(|member| !is_silent(&mut call, member));
        let (mut backoff, mut helped) = (Backoff::new(), false);
        loop {
            pending.retain(|member| call.poll(member).is_none());
            let mut core = self.core()?;
            core.roster.refresh(Sweep::IfDue);
            let now = helpers.holdings(&core);
            helped |= before
                .iter()
                .any(|(token, held)| now.get(token).is_none_or(|now| now < held));
            pending.retain(|member| now.contains_key(&member.token));
            if pending.is_empty() || helped && would_fit(&mut core) {
                return Some(helped);
            }
            if Instant::now() >= deadline {
                // A short deadline proves nothing about them.
                if start.elapsed() >= LONGEST_WAIT / 2 {
                    let is_kept =
                        |token: &Token| pending.iter().all(|member| member.token != *token);
                    let alive: Vec<_> = core
                        .roster
                        .others()
                        .map(|other| other.account.token)
                        .collect();
                    core.silent
                        .retain(|(token, _)| is_kept(token) && alive.contains(token));
                    core.silent.extend(
                        pending
                            .iter()
                            .map(|member| (member.token, call.serial_of(member))),
                    );
                }
                return Some(helped);
            }
            drop(core);
            backoff.pause();
        }
    }
}
