//! Asking the neighbours for room: their caches, then their gaps, then what they have borrowed.

use super::{AccountId, Inner, Member};
use crate::format::{Audience, MemberId, Request};
use crate::os::{self, Backoff};
use crate::replica::{OtherAccount, Refusal, Sweep, UsageReader};
use crate::request::{Address, OpenRequest};
use cuota_config::{DeviceInfo, GroupKey, PoolMode};
use cuota_policy::Bytes;
use cuota_policy::groups::Cause;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long a neighbour may show no progress. With the wait for a stalled claim, it is under two seconds.
const REPLY_TIMEOUT: Duration = Duration::from_millis(1300);

/// How long a neighbour that shows progress may take over its frameworks' caches.
const FRAMEWORK_TIMEOUT: Duration = Duration::from_secs(5);

/// How far neighbours that keep giving memory back can put off a deadline.
const LONGEST_EXTENSION: Duration = Duration::from_secs(60);

type Amounts = BTreeMap<MemberId, Bytes>;

/// One attempt to get memory back from the neighbours.
struct Reclaim<'a> {
    member: &'a Member,
    device: DeviceInfo,
    /// `None` if the device is full.
    refusal: Option<&'a Refusal>,
    group: GroupKey,
    /// The least that each neighbour who could help has been seen to hold.
    lowest: Amounts,
    was_helped: bool,
    /// How much more is worth putting off the deadline for.
    missing: Bytes,
    deadline: Instant,
    /// What `deadline` can be put off to.
    last_deadline: Instant,
}

/// A neighbour whose reply is awaited.
struct Awaited {
    /// The index of the request that it should reply to.
    request: usize,
    address: Address,
    /// The serial number of its replies.
    serial: u64,
    /// When that number last changed, or the neighbour last gave memory back.
    last_progress: Instant,
}

impl Awaited {
    fn new(request: usize, other: &OtherAccount) -> Self {
        Self {
            request,
            address: Address::of(other),
            serial: 0,
            last_progress: os::now(),
        }
    }

    /// Returns whether the reply is still to come.
    fn poll(&mut self, requests: &mut [OpenRequest]) -> bool {
        let (reply, serial) = requests[self.request].poll(&self.address);
        if serial != self.serial {
            (self.serial, self.last_progress) = (serial, os::now());
        }
        reply.is_none()
    }
}

impl Member {
    /// Asks the members inside the group that refused, or all on the device if `refusal` is `None`,
    /// to drop their caches and then to compact. `true` if any of them has given something back.
    ///
    /// Returns when all have replied, when the refused charge would fit, or at the deadline, which
    /// is at most 1.3 s away, or 5 s where a framework has to be asked. Until `wanted` has come back,
    /// each step towards it grants 1.3 s again.
    /// A member that lets the deadline pass is not waited for again until it shows that it is running.
    pub fn ask_neighbours(
        &self,
        id: AccountId,
        refusal: Option<&Refusal>,
        wanted: Bytes,
        deadline: Instant,
    ) -> bool {
        let deadline = deadline.min(os::now() + REPLY_TIMEOUT);
        Reclaim::new(self, id, refusal, wanted, deadline).is_some_and(|mut reclaim| {
            if reclaim.involves_a_framework() {
                reclaim.deadline = os::now() + FRAMEWORK_TIMEOUT;
            }
            // What a member last published of its cache may be out of date, so all with memory are asked.
            reclaim.ask_all(Request::Trim, |_| true);
            let mut reader = UsageReader::default();
            reclaim.ask_all(Request::Compact, |it| {
                reader.of(it).usage.pool == PoolMode::Movable
            });
            reclaim.was_helped
        })
    }

    /// The last resort: has others move live memory to the host, if `bytes`, which must not be
    /// charged yet, lies inside this process's reservation. `true` if anything was given back.
    ///
    /// A member is waited for until the deadline, as long as it shows progress every 1.3 s.
    pub fn evict_for(
        &self,
        id: AccountId,
        refusal: Option<&Refusal>,
        bytes: Bytes,
        deadline: Instant,
    ) -> bool {
        Reclaim::new(self, id, refusal, Bytes::MAX, deadline).is_some_and(|mut reclaim| {
            // No member is asked twice, so this ends.
            let mut asked = Vec::new();
            while os::now() < reclaim.deadline && reclaim.evict(id, bytes, &mut asked).is_some() {}
            reclaim.was_helped
        })
    }
}

impl<'a> Reclaim<'a> {
    fn new(
        member: &'a Member,
        id: AccountId,
        refusal: Option<&'a Refusal>,
        missing: Bytes,
        deadline: Instant,
    ) -> Option<Self> {
        member.with(id, |inner, device| {
            inner.stay_attached();
            inner.replica.refresh(Sweep::Now);
            let mut reclaim = Self {
                member,
                device: *device,
                refusal,
                group: refusal.map(|it| it.group.clone()).unwrap_or_default(),
                lowest: Amounts::new(),
                was_helped: false,
                missing,
                deadline,
                last_deadline: deadline + LONGEST_EXTENSION,
            };
            (reclaim.lowest, reclaim.was_helped) = (reclaim.holdings(inner), reclaim.fits(inner));
            reclaim
        })
    }

    fn can_help(&self, other: &OtherAccount) -> bool {
        let is_total = self.refusal.is_some_and(|it| it.cause == Cause::TotalMax);
        let counts = is_total || other.device == Some(self.device.id);
        counts
            && !other.member.is_job
            && other.account.held > Bytes::ZERO
            && other.is_in(&self.group)
    }

    fn involves_a_framework(&self) -> bool {
        let mut reader = UsageReader::default();
        self.member.lock().is_some_and(|inner| {
            let mut helpers = inner.replica.others().filter(|it| self.can_help(it));
            helpers.any(|other| reader.of(&other).usage.framework.is_some())
        })
    }

    fn holdings(&self, inner: &Inner) -> Amounts {
        let mut holdings = Amounts::new();
        for other in inner.replica.others().filter(|other| self.can_help(other)) {
            *holdings.entry(other.member.id).or_default() += other.account.held;
        }
        holdings
    }

    /// Whether a charge that a limit refused would fit now. Only the driver can tell for a full device.
    fn fits(&self, Inner { replica, .. }: &mut Inner) -> bool {
        let by_limit = self
            .refusal
            .filter(|it| it.cause.is_ceiling() && it.unrecorded.is_none());
        by_limit.is_some_and(|refusal| {
            let tree = replica.tree_of(&self.device, false, |account| account.held + account.claim);
            replica
                .refusal(&tree, &self.device, refusal.asked, None)
                .is_none()
        })
    }

    fn post(&self, inner: &Inner, audience: Audience, request: Request) -> Option<OpenRequest> {
        let (state, dir) = (&inner.registration.state, &inner.registration.dir);
        OpenRequest::post(state, dir, self.member.id, audience, request).ok()
    }

    fn ask_all(
        &mut self,
        request: Request,
        mut is_worth_asking: impl FnMut(&OtherAccount) -> bool,
    ) -> Option<()> {
        let mut inner = self.member.lock()?;
        if self.fits(&mut inner) {
            return None;
        }
        let helpers = inner
            .replica
            .others()
            .filter(|it| self.can_help(it) && is_worth_asking(it));
        let awaited: Vec<_> = helpers.map(|other| Awaited::new(0, &other)).collect();
        awaited.first()?;
        let request = self.post(&inner, Audience::Group(self.group.clone()), request)?;
        drop(inner);
        self.wait(&mut [request], awaited)
    }

    /// One round of evictions. `None` if there is nothing more to do.
    fn evict(&mut self, id: AccountId, bytes: Bytes, asked: &mut Vec<MemberId>) -> Option<()> {
        let mut inner = self.member.lock()?;
        let (outside, replica, device) =
            (inner.figures[id.0].outside, &mut inner.replica, self.device);
        let (tree, leaf) = (replica.tree(&device), replica.layout.leaf);
        let bound = match self.refusal {
            _ if tree.guaranteed(leaf) < bytes => return None,
            Some(_) => *replica
                .bounds(&tree, &device, None)
                .iter()
                .find(|it| it.room < bytes)?,
            None => tree.device_bounds(leaf, outside).0,
        };
        let needed = match bytes - bound.room {
            // The driver has refused, so if the accounts show room, they are missing something.
            Bytes::ZERO if asked.is_empty() => bytes,
            needed => needed,
        };
        let (mut requests, mut awaited, device) = (Vec::new(), Vec::new(), device.id);
        for (victim, bytes) in replica.victims(&self.device, bound.group, needed, asked) {
            asked.push(victim);
            let other = inner.replica.others().find(|it| it.member.id == victim)?;
            awaited.push(Awaited::new(requests.len(), &other));
            let request = Request::Evict { device, bytes };
            requests.push(self.post(&inner, Audience::Member(victim), request)?);
        }
        drop(inner);
        awaited.first()?;
        self.wait(&mut requests, awaited)
    }

    /// Polls until every neighbour has replied or gone silent, the charge fits, or the time is up.
    fn wait(&mut self, requests: &mut [OpenRequest], mut awaited: Vec<Awaited>) -> Option<()> {
        let mut backoff = Backoff::default();
        loop {
            // Replies are read first, so that the accounts show whatever a reply reports.
            awaited.retain_mut(|neighbour| neighbour.poll(requests));
            let mut inner = self.member.lock()?;
            inner.replica.refresh(Sweep::IfDue);
            self.note_progress(&self.holdings(&inner), &mut awaited);
            let is_late = os::now() >= self.deadline;
            inner.give_up_on_silent(&mut awaited, is_late);
            if is_late || awaited.is_empty() || self.was_helped && self.fits(&mut inner) {
                return Some(());
            }
            drop(inner);
            backoff.pause();
        }
    }

    /// Notes what has been given back, and stops awaiting neighbours that have nothing left.
    fn note_progress(&mut self, holdings: &Amounts, awaited: &mut Vec<Awaited>) {
        for (id, lowest) in &mut self.lowest {
            let given = *lowest - holdings.get(id).copied().unwrap_or_default();
            if given == Bytes::ZERO {
                continue;
            }
            (*lowest, self.was_helped) = (*lowest - given, true);
            for neighbour in awaited.iter_mut().filter(|it| it.address.member == *id) {
                neighbour.last_progress = os::now();
            }
            if self.missing > Bytes::ZERO {
                self.missing -= given;
                self.deadline =
                    (os::now() + REPLY_TIMEOUT).clamp(self.deadline, self.last_deadline);
            }
        }
        awaited.retain(|neighbour| holdings.contains_key(&neighbour.address.member));
    }
}

impl Inner {
    /// Stops awaiting neighbours that have shown no progress for too long, now or in an earlier wait.
    fn give_up_on_silent(&mut self, awaited: &mut Vec<Awaited>, is_late: bool) {
        // A wait that a short deadline ended does not show that a neighbour is stopped.
        let timeout = REPLY_TIMEOUT / if is_late { 2 } else { 1 };
        for neighbour in awaited
            .iter()
            .filter(|it| os::now() >= it.last_progress + timeout)
        {
            self.silent
                .retain(|id, _| self.replica.others().any(|it| it.member.id == *id));
            self.silent
                .insert(neighbour.address.member, neighbour.serial);
        }
        awaited.retain(|it| self.silent.get(&it.address.member) != Some(&it.serial));
    }
}
