//! Receiving requests and answering them.

use super::{Core, Member, locked};
use crate::call::Request;
use crate::roster::Sweep;
use crate::state::folder::Desk;
use crate::state::records::{Answers, Ask, Audience};
use crate::state::table::{self, Record};
use crate::sys::lock;
use crate::users::{ROOT, Uid};
use std::time::{Duration, Instant};

/// Borrowing back at once what an owner frees for a moment would only bring the next eviction.
const LOAN_PAUSE: Duration = Duration::from_secs(5);

/// What a member has been asked to do. Hand it to [`Member::answer`] when that is done.
#[derive(Debug, Default)]
#[must_use = "those who asked are waiting for the answer"]
pub struct Requests(Vec<Asked>);

#[derive(Debug)]
struct Asked {
    id: u64,
    request: Request,
    succeeded: bool,
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Calls `carry_out` for each request, and answers with its result. A request that it never
    /// reaches or returns from answers "failed". Equal requests are served once, except that each
    /// eviction makes room for somebody else.
    pub fn serve(&mut self, mut carry_out: impl FnMut(Request) -> bool) {
        for index in 0..self.0.len() {
            let request = self.0[index].request;
            let is_same = |earlier: &&Asked| {
                earlier.request == request && !matches!(request, Request::Evict { .. })
            };
            let earlier = self.0[..index]
                .iter()
                .find(is_same)
                .map(|earlier| earlier.succeeded);
            self.0[index].succeeded = earlier.unwrap_or_else(|| carry_out(request));
        }
    }

    /// The old way to serve, with [`Requests::fail`]. It goes with `compat.rs`.
    pub fn kinds(&mut self) -> impl Iterator<Item = Request> + use<> {
        let mut kinds = Vec::new();
        self.serve(|request| {
            kinds.push(request);
            true
        });
        kinds.into_iter()
    }

    pub fn fail(&mut self, kind: Request) {
        for asked in self.0.iter_mut().filter(|asked| asked.request == kind) {
            asked.succeeded = false;
        }
    }
}

impl Member {
    /// Sleeps until there is a request, [`Member::wake`] is called, or the time is up. One thread
    /// should spend its spare time here, because this also keeps the membership in repair.
    pub fn wait(&self, timeout: Duration) -> Requests {
        if !self.generation.is_current() {
            return Requests::default();
        }
        let start = Instant::now();
        let mut was_rung = false;
        loop {
            let next_upkeep = locked(&self.clock).tick(self);
            let requests = self
                .core()
                .map(|mut core| core.requests(was_rung))
                .unwrap_or_default();
            let left = timeout.saturating_sub(start.elapsed());
            if !requests.is_empty() || self.alarm.take_wake() || left.is_zero() {
                return requests;
            }
            was_rung = self.alarm.sleep(left.min(next_upkeep));
        }
    }

    pub fn answer(&self, requests: Requests) {
        if let Some(mut core) = self.core().filter(|_| !requests.is_empty()) {
            core.next_loan.get_or_insert(Instant::now() + LOAN_PAUSE);
            core.answers
                .done
                .extend(requests.0.iter().map(|asked| (asked.id, asked.succeeded)));
            core.publish_answers();
        }
    }

    /// Shows those who are waiting for an answer that this member is still at work on it.
    pub fn show_life(&self) {
        if let Some(mut core) = self.core() {
            core.publish_answers();
        }
    }

    /// Ends the present or the next [`Member::wait`].
    pub fn wake(&self) {
        if self.generation.is_current() {
            self.alarm.wake();
        }
    }
}

impl Core {
    pub(super) fn publish_answers(&mut self) {
        self.answers.serial += 1;
        let surplus = self.answers.done.len().saturating_sub(Answers::MAX_DONE);
        let latest = Answers {
            done: self.answers.done[surplus..].to_vec(),
            ..self.answers
        };
        _ = self.presence.write_beside(0, &latest);
    }

    fn requests(&mut self, was_rung: bool) -> Requests {
        let state = &self.presence.state;
        // Every user's folder is too many to read for nothing, and those who ask keep ringing.
        if state.is_shared && !was_rung {
            return Requests::default();
        }
        let mut standing = Vec::new();
        let desks = if state.is_shared {
            state.desks().unwrap_or_default()
        } else {
            vec![self.presence.desk.clone()]
        };
        for desk in desks {
            standing.extend(
                self.asks_in(&desk)
                    .into_iter()
                    .flatten()
                    .map(|ask| (desk.owner, ask)),
            );
        }
        self.answers
            .done
            .retain(|(id, _)| standing.iter().any(|(_, ask)| ask.id == *id));
        standing.retain(|(user, ask)| {
            self.answers.done.iter().all(|(id, _)| *id != ask.id) && self.allows(*user, ask)
        });
        if standing
            .iter()
            .any(|(_, ask)| matches!(ask.request, Request::Evict { .. }))
        {
            self.next_loan = None;
            // It may take long, so show the asker that it has begun.
            self.publish_answers();
        }
        Requests(
            standing
                .into_iter()
                .map(|(_, ask)| Asked {
                    id: ask.id,
                    request: ask.request,
                    succeeded: false,
                })
                .collect(),
        )
    }

    fn allows(&mut self, user: Uid, ask: &Ask) -> bool {
        match ask.request {
            _ if [self.roster.rules.uid, ROOT].contains(&user) => true,
            Request::Evict { device, bytes } => {
                self.roster.refresh(Sweep::Never);
                let device = self
                    .roster
                    .own
                    .devices
                    .iter()
                    .copied()
                    .find(|known| known.id == device);
                device.is_some_and(|device| self.roster.is_owed(user, ask.asker, &device, bytes))
            }
            request => !request.is_privileged(),
        }
    }

    fn asks_in(&self, desk: &Desk) -> Option<Vec<Ask>> {
        let file = desk
            .open()
            .ok()?
            .read(Ask::FILE)
            .ok()?
            .filter(lock::any_held)?;
        let (uid, card) = (self.roster.rules.uid, &self.roster.own.card);
        let is_for_us = |(slot, ask): &(u32, Ask)| {
            // In a private state there is one user, whatever number a container knows them by.
            let user = match &ask.audience {
                Audience::Group(group) if !self.presence.state.is_shared => {
                    group.owner.unwrap_or(uid)
                }
                _ => uid,
            };
            ask.audience.includes(user, card)
                && ask.asker != card.token
                && lock::is_held_by(&file, *slot, ask.id)
        };
        Some(
            table::read_all(&file)
                .into_iter()
                .filter(is_for_us)
                .map(|(_, ask)| ask)
                .collect(),
        )
    }
}
