//! Gets a job its devices and its reservation, waiting for them if it may.
//!
//! Only the first job of a lane looks for room. It looks when a job ends or leaves the queue, which
//! rings it, and when a glance at the ledger shows a change. The others sleep outside the ledger.

use super::admit::{Admission, Shares};
use super::headroom::Headroom;
use super::lane;
use super::record::Record;
use super::request::Request;
use crate::devices::Devices;
use crate::error::{Error, Exit, Result};
use crate::{output, words};
use cuota_config::{GroupPath, Settings};
use cuota_ledger::Job;
use cuota_policy::admission::Verdict;
use std::time::{Duration, Instant};

/// Nothing rings when a process is killed or frees memory, so a waiter also glances this often.
const POLL: Duration = Duration::from_millis(50);
/// A glance does not show caches, or that a waiter in front has been stopped.
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A job that is starting or ending is counted twice for a moment, so one look is not enough to refuse.
const LOOKS_BEFORE_REFUSAL: u32 = 5;
/// A job behind one that is just starting says nothing for this long.
const QUIET_TIME: Duration = Duration::from_millis(250);
/// How long other jobs may take over reserving before their half-done work counts against this one.
const RACE_TIMEOUT: Duration = Duration::from_secs(10);
/// A waiter asks its neighbours to trim their caches this often.
const TRIM_PERIOD: Duration = Duration::from_secs(3);

struct Waiting<'a, 'd> {
    record: &'a mut Record,
    devices: &'d Devices,
    request: &'a Request<'d>,
    start: Instant,
    /// A detached job's log holds no messages about the queue, since `cuota jobs` tells of that.
    is_quiet: bool,
    shown_place: Option<usize>,
}

/// The job that is returned has the same group, but may have joined the ledger anew.
pub fn admit<'d>(
    mut job: Job,
    settings: &Settings,
    record: &mut Record,
    devices: &'d Devices,
    request: &Request<'d>,
) -> Result<(Job, Shares<'d>)> {
    let is_detached = record.facts().is_detached;
    let mut waiting = Waiting {
        record,
        devices,
        request,
        start: Instant::now(),
        is_quiet: is_detached,
        shown_place: None,
    };
    waiting.admission(&job).check_possible()?;
    let (group, arrival_us) = (job.group().clone(), job.arrival_us());
    let wanted = request
        .reserves()
        .then(|| request.reservation(request.slack));
    let waits = request.reserves() && request.timeout.is_some();
    let place = waits.then(|| (lane::of(&group, request, is_detached), arrival_us));
    waiting
        .record
        .open(settings, &group, wanted.clone(), place)?;
    let mut has_slept = false;
    loop {
        while let Some(predecessor) = waiting.record.predecessor() {
            let until = waiting.before_sleep(&job, predecessor.place + 2)?;
            close(job);
            lane::sleep(waiting.record, until)?;
            (job, has_slept) = (waiting.rejoin(settings, &group)?, true);
        }
        if request.lends {
            job.lend()?;
        }
        if let Some(wanted) = &wanted {
            // Even a job that will not wait joins the queue, so that jobs which start together see each other.
            job.queue_since(wanted.clone(), arrival_us)?;
        }
        if let Some(shares) = waiting.look_for_room(&job, has_slept)? {
            return Ok((job, shares));
        }
    }
}

/// Takes the job out of the ledger, and has the waiters look at the room that it leaves.
pub fn close(job: Job) {
    let wake_queue = job.waker_of_queue();
    drop(job);
    wake_queue();
}

impl<'a, 'd> Waiting<'a, 'd> {
    fn admission<'j>(&self, job: &'j Job) -> Admission<'j, 'd>
    where
        'a: 'j,
    {
        Admission {
            job,
            devices: self.devices,
            request: self.request,
        }
    }

    fn read(&self, job: &Job) -> Result<Headroom> {
        let missing = || Error::new("the job is missing from the ledger; see `cuota doctor`");
        Headroom::read(job, self.devices).ok_or_else(missing)
    }

    fn deadline(&self) -> Instant {
        self.start + self.request.timeout.unwrap_or_default()
    }

    /// A full disk may have no room for the job's records now. It keeps its place until there is.
    fn rejoin(&mut self, settings: &Settings, group: &GroupPath) -> Result<Job> {
        loop {
            match Job::reopen(settings, group.clone()) {
                Err(error) if Instant::now() < self.deadline() => {
                    self.record.keep_waiting();
                    self.record.set_obstacle(&error.to_string());
                    std::thread::sleep(LOOK_PERIOD);
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Says that the job waits, if that is due. Returns when it must wake even if it is not the first.
    fn before_sleep(&mut self, job: &Job, place_in_lane: usize) -> Result<Instant> {
        if self.start.elapsed() < QUIET_TIME
            && (!self.is_quiet || self.deadline() < self.start + QUIET_TIME)
        {
            return Ok(self.start + QUIET_TIME);
        }
        if Instant::now() >= self.deadline() || !self.is_quiet && self.shown_place.is_none() {
            let (admission, headroom) = (self.admission(job), self.read(job)?);
            let ahead = headroom.ahead();
            let (verdict, _) = admission.decide(&headroom, &ahead);
            let place = place_in_lane.max(ahead.len() + 1);
            self.report(place, || admission.obstacles(&headroom, &verdict, &ahead))?;
        }
        Ok(self.deadline())
    }

    /// Returns `None` if a job has come in front of this one in its lane.
    fn look_for_room(&mut self, job: &Job, has_slept: bool) -> Result<Option<Shares<'d>>> {
        let admission = self.admission(job);
        let (start, mut looks) = (Instant::now(), 0_u32);
        let mut last_asked = start;
        while self.record.predecessor().is_none() {
            let (glance, headroom) = (admission.glance(), self.read(job)?);
            let ahead = headroom.ahead();
            let (verdict, shortfall) = admission.decide(&headroom, &ahead);
            if let Verdict::Start(chosen) = &verdict
                && let Some(shares) = admission.take(chosen, shortfall)?
            {
                self.say_started(&shares);
                return Ok(Some(shares));
            }
            let is_race = matches!(verdict, Verdict::Start(_)) || headroom.is_changing();
            if is_race && start.elapsed() < RACE_TIMEOUT {
                job.wait_for_change(POLL);
                continue;
            }
            looks = looks.saturating_add(1);
            if looks == 2 && !has_slept {
                admission.ask_for_caches(&headroom, |account| account.held);
            } else if looks == 2 || last_asked.elapsed() > TRIM_PERIOD {
                // Trimming slows the neighbours, so they are asked again only if their caches would be enough.
                admission.ask_for_caches(&headroom, |account| account.usage.all_cached());
                last_asked = Instant::now();
            }
            self.record.keep_waiting();
            self.record
                .set_obstacle(&admission.obstacle(&headroom, &verdict, &ahead));
            if looks < LOOKS_BEFORE_REFUSAL || is_race {
                match self.request.timeout {
                    Some(_) => job.wait_for_change(POLL),
                    None => job.wait(POLL),
                }
            }
            if looks >= LOOKS_BEFORE_REFUSAL {
                self.report(ahead.len() + 1, || {
                    admission.obstacles(&headroom, &verdict, &ahead)
                })?;
                // A limit may have been lowered meanwhile.
                admission.check_possible()?;
                let next_look = self.deadline().min(Instant::now() + LOOK_PERIOD);
                while !is_race && Instant::now() < next_look && admission.glance() == glance {
                    job.wait_for_change(POLL);
                }
            }
        }
        Ok(None)
    }

    /// Fails if the job may wait no longer, and otherwise tells of a new place in the queue.
    fn report(&mut self, place: usize, obstacles: impl Fn() -> String) -> Result {
        let amount = self.request.amount();
        let refuse = |exit, message: String| Err(Error::with(exit, message + &obstacles()));
        if self.request.timeout.is_none() {
            return refuse(
                Exit::NotYet,
                format!("{amount} does not fit yet; --wait queues for it"),
            );
        }
        if Instant::now() >= self.deadline() {
            let waited = words::duration(self.start.elapsed());
            return refuse(
                Exit::TimedOut,
                format!("timed out after {waited} of waiting for {amount}"),
            );
        }
        if !self.is_quiet {
            let position = format!("number {place} in the queue");
            match self.shown_place.replace(place) {
                None => output::say(format!("waiting for {amount}, {position}{}", obstacles())),
                Some(shown) if shown != place => output::say(position),
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn say_started(&self, shares: &Shares) {
        if self.shown_place.is_some() {
            let names = Vec::from_iter(shares.iter().map(|(device, _)| device.to_string()));
            let waited = words::duration(self.start.elapsed());
            output::say(format_args!(
                "starting on {} after {waited}",
                names.join(", ")
            ));
        }
    }
}
