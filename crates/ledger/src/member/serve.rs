//! Receiving requests and replying to them.

use super::{Inner, Member};
use crate::format::{Audience, COMMAND, Record, Replies, Request, RequestRecord};
use crate::os::{self, locked};
use crate::replica::Sweep;
use crate::storage::{UserDir, lock, table};
use cuota_config::users::{ROOT, Uid};
use std::time::Duration;

/// Borrowing back at once what an owner frees for a moment would only bring the next eviction.
const LOAN_PAUSE: Duration = Duration::from_secs(5);

/// What a member has been asked to do, and whether it has succeeded. Hand it to [`Member::answer`].
#[derive(Debug, Default)]
#[must_use = "the senders are waiting for the reply"]
pub struct Requests(pub(super) Vec<(RequestRecord, bool)>);

fn is_eviction(record: &RequestRecord) -> bool {
    matches!(record.request, Request::Evict { .. })
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a person has asked, rather than only neighbours.
    pub fn includes_a_command(&self) -> bool {
        self.0.iter().any(|(record, _)| record.sender == COMMAND)
    }

    /// Calls `carry_out` for each request, and replies with its result. A request that it never
    /// reaches or returns from is reported as failed. Equal requests are served once, except that
    /// each eviction makes room for somebody else.
    pub fn serve(&mut self, mut carry_out: impl FnMut(Request) -> bool) {
        for index in 0..self.0.len() {
            let request = self.0[index].0.request;
            let earlier = self.0[..index]
                .iter()
                .find(|(it, _)| it.request == request && !is_eviction(it));
            self.0[index].1 =
                earlier.map_or_else(|| carry_out(request), |(_, succeeded)| *succeeded);
        }
    }
}

impl Member {
    /// Sleeps until there is a request, [`Member::wake`] is called, or the time is up. One thread
    /// should spend its spare time here, because this also keeps the membership in repair.
    pub fn wait(&self, timeout: Duration) -> Requests {
        self.wait_until(timeout, false)
    }

    /// With `ends_at_ring`, the doorbell ends the wait even if there is no request.
    pub(crate) fn wait_until(&self, timeout: Duration, ends_at_ring: bool) -> Requests {
        let (start, mut was_rung) = (os::now(), false);
        while self.generation.is_current() {
            let until_maintenance = locked(&self.maintenance).run(self);
            let requests = locked(&self.inner).new_requests(was_rung);
            let left = timeout.saturating_sub(os::now() - start);
            let is_over = left.is_zero() || ends_at_ring && was_rung;
            if !requests.is_empty() || self.waker.take_wake() || is_over {
                return requests;
            }
            was_rung = self.waker.sleep(left.min(until_maintenance));
        }
        Requests::default()
    }

    pub fn answer(&self, requests: Requests) {
        if let Some(mut inner) = self.lock().filter(|_| !requests.is_empty()) {
            inner.next_loan.get_or_insert(os::now() + LOAN_PAUSE);
            let done = requests
                .0
                .iter()
                .map(|(record, succeeded)| (record.id, *succeeded));
            inner.replies.done.extend(done);
            inner.publish_replies();
        }
    }

    /// Shows senders that are waiting for a reply that this member is still working on it.
    pub fn show_life(&self) {
        if let Some(mut inner) = self.lock() {
            inner.publish_replies();
        }
    }

    /// Ends the present or the next [`Member::wait`].
    pub fn wake(&self) {
        if self.generation.is_current() {
            self.waker.wake();
        }
    }
}

impl Inner {
    pub(super) fn publish_replies(&mut self) {
        self.replies.member = self.replica.own.member.id;
        self.replies.serial += 1;
        let mut latest = self.replies.clone();
        latest
            .done
            .drain(..latest.done.len().saturating_sub(Replies::MAX_DONE));
        _ = self.registration.write_beside(0, &latest);
    }

    pub(super) fn new_requests(&mut self, was_rung: bool) -> Requests {
        let dirs = match &self.registration.state {
            state if !state.is_shared => vec![self.registration.dir.clone()],
            state if was_rung => state.user_dirs().unwrap_or_default(),
            // Reading every user's folder is too slow to do for nothing, and senders keep ringing.
            _ => return Requests::default(),
        };
        let open: Vec<_> = dirs
            .iter()
            .filter_map(|dir| self.requests_in(dir))
            .flatten()
            .collect();
        self.replies
            .done
            .retain(|(id, _)| open.iter().any(|(_, record)| record.id == *id));
        let mut requests = Requests::default();
        for (user, record) in open {
            if self.replies.done.iter().all(|(id, _)| *id != record.id)
                && self.allows(user, &record)
            {
                requests.0.push((record, false));
            }
        }
        if requests.0.iter().any(|(record, _)| is_eviction(record)) {
            self.next_loan = None;
            // An eviction may take long, so show the sender that it has begun.
            self.publish_replies();
        }
        requests
    }

    fn allows(&mut self, user: Uid, record: &RequestRecord) -> bool {
        let replica = &mut self.replica;
        match record.request {
            _ if [replica.uid, ROOT].contains(&user) => true,
            Request::Evict { device, bytes } => {
                replica.refresh(Sweep::Never);
                let device = replica
                    .own
                    .devices
                    .iter()
                    .find(|known| known.id == device)
                    .copied();
                device.is_some_and(|device| replica.is_owed(user, record.sender, &device, bytes))
            }
            request => !request.is_privileged(),
        }
    }

    /// The open requests to this member from one user, each with that user.
    fn requests_in(&self, dir: &UserDir) -> Option<Vec<(Uid, RequestRecord)>> {
        let file = dir.read(RequestRecord::FILE).filter(lock::any_held)?;
        let (uid, own) = (self.replica.uid, &self.replica.own.member);
        let mut requests = Vec::new();
        for (slot, record) in table::read_all::<RequestRecord>(&file) {
            // In a private state there is one user, whatever number a container knows them by.
            let user = match &record.audience {
                Audience::Group(group) if !self.registration.state.is_shared => group.owner,
                _ => None,
            };
            let is_addressed = record.audience.includes(user.unwrap_or(uid), own);
            if is_addressed && record.sender != own.id && lock::is_held_by(&file, slot, record.id) {
                requests.push((dir.owner, record));
            }
        }
        Some(requests)
    }
}
