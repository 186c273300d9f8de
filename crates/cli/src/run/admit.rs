//! Gets a job its devices and its reservation, waiting for them if it may.

use super::headroom::Headroom;
use super::neighbours;
use super::request::Request;
use crate::devices::{Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::{output, words};
use cuota_ledger::{Job, Refusal, Share, Waiter};
use cuota_policy::admission::{self, Verdict};
use cuota_policy::{Bytes, DeviceId};
use std::time::{Duration, Instant};

/// The first waiter polls this often. Those further back poll more slowly.
const POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_millis(400);
/// A job that is starting or ending is counted twice for a moment, so one poll is not enough to refuse.
const POLLS_BEFORE_REFUSAL: u32 = 5;
/// How long other jobs may take over reserving before their half-done work counts against this one.
const RACE_TIMEOUT: Duration = Duration::from_secs(10);
const TRIM_TIMEOUT: Duration = Duration::from_secs(1);
/// A waiter asks its neighbours to trim their caches this often.
const TRIM_PERIOD: Duration = Duration::from_secs(3);

struct Admission<'a, 'd> {
    job: &'a Job,
    devices: &'d Devices,
    request: &'a Request<'d>,
}

/// Returns the chosen devices in the order of the request, each with what is reserved there.
pub fn admit<'d>(
    job: &Job,
    devices: &'d Devices,
    request: &Request<'d>,
) -> Result<Vec<(&'d Device, Bytes)>> {
    let admission = Admission {
        job,
        devices,
        request,
    };
    admission.check_possible()?;
    if request.reserves() {
        // Even a job that will not wait joins the queue, so that jobs which start together see each other.
        job.queue(request.reservation(request.slack))?;
    }
    let (start, mut polls, mut shown_place) = (Instant::now(), 0_u32, None);
    let (mut last_asked, waited) = (start, || words::duration(start.elapsed()));
    loop {
        let missing = || Error::new("the job is missing from the ledger; see `cuota doctor`");
        let headroom = Headroom::read(job, devices).ok_or_else(missing)?;
        let ahead = headroom.ahead();
        let (verdict, shortfall) = admission.decide(&headroom, &ahead);
        if let Verdict::Start(chosen) = &verdict
            && let Some(shares) = admission.take(chosen, shortfall)?
        {
            if shown_place.is_some() {
                let names = shares.iter().map(|(device, _)| device.to_string());
                let names = names.collect::<Vec<_>>().join(", ");
                output::say(format_args!("starting on {names} after {}", waited()));
            }
            return Ok(shares);
        }
        let is_race = matches!(verdict, Verdict::Start(_)) || headroom.is_changing();
        if is_race && start.elapsed() < RACE_TIMEOUT {
            job.wait(POLL);
            continue;
        }
        polls = polls.saturating_add(1);
        if polls == 2 {
            admission.ask_for_caches(&headroom, |refusal| refusal.used);
        } else if last_asked.elapsed() > TRIM_PERIOD {
            // Trimming slows the neighbours, so they are asked again only if their caches would be enough.
            admission.ask_for_caches(&headroom, |refusal| headroom.cached(refusal));
            last_asked = Instant::now();
        }
        if polls >= POLLS_BEFORE_REFUSAL {
            let (amount, place) = (request.amount(), ahead.len() + 1);
            let obstacles = || admission.obstacles(&headroom, &verdict, &ahead);
            let refuse = |exit, message: String| Err(Error::with(exit, message + &obstacles()));
            let Some(timeout) = request.timeout else {
                let message = format!("{amount} does not fit yet; --wait queues for it");
                return refuse(Exit::NotYet, message);
            };
            if start.elapsed() >= timeout {
                let message = format!("timed out after {} of waiting for {amount}", waited());
                return refuse(Exit::TimedOut, message);
            }
            let position = format!("number {place} in the queue");
            match shown_place.replace(place) {
                None => output::say(format!("waiting for {amount}, {position}{}", obstacles())),
                Some(shown) if shown != place => output::say(position),
                Some(_) => {}
            }
            // A limit may have been lowered meanwhile.
            admission.check_possible()?;
        }
        let places_back = shown_place.map_or(1, |place| place as u32);
        job.wait((POLL * places_back).min(SLOWEST_POLL));
    }
}

impl<'d> Admission<'_, 'd> {
    fn check_possible(&self) -> Result {
        let Request { needs, count, .. } = self.request;
        let never = |reason: String| {
            let message = format!("this job can never fit: {reason}");
            Err(Error::with(Exit::NeverFits, message))
        };
        if needs.len() < *count {
            return never(format!(
                "it needs {}, and can use {} of the machine's {}",
                words::count(*count as u64, "GPU"),
                needs.len(),
                self.devices.all.len()
            ));
        }
        let capacities: Vec<_> = needs
            .iter()
            .map(|(device, need)| (*need, self.job.capacity(device.info())))
            .collect();
        if !admission::ever_fits(*count, capacities.iter().copied()) {
            let line = |((device, need), (_, capacity)): (&(&Device, Bytes), &(Bytes, Bytes))| {
                let refusal = self.job.never_fits(device.info(), *need);
                let refusal = refusal.filter(|_| *capacity < device.total);
                let cause = refusal.as_ref().map(standing_cause).unwrap_or_default();
                format!("\n{device} can give at most {capacity}{cause}")
            };
            let lines: String = needs.iter().zip(&capacities).map(line).collect();
            return never(format!("it needs {}{lines}", self.request.amount()));
        }
        let mut amounts: Vec<_> = needs.iter().map(|(_, need)| *need).collect();
        amounts.sort();
        let least: Bytes = amounts.into_iter().take(*count).sum();
        let headroom = (*count > 1)
            .then(|| Headroom::read(self.job, self.devices))
            .flatten();
        match headroom.as_ref().and_then(Headroom::tightest_total) {
            Some((group, total)) if total < least => never(format!(
                "it needs {least} in all, and {} is limited to {total} over all devices",
                group.key
            )),
            _ => Ok(()),
        }
    }

    /// Also returns the least shortfall with which the job can start.
    fn decide(&self, headroom: &Headroom, ahead: &[&Waiter]) -> (Verdict, Bytes) {
        let applicant = |waiter: &&Waiter| headroom.applicant(&waiter.job, &waiter.request);
        let ahead: Vec<_> = ahead.iter().map(applicant).collect();
        let decide = |shortfall| {
            let own = headroom.own_applicant(&self.request.reservation(shortfall));
            let verdict = admission::decide(&own, &ahead, self.request.placement);
            (verdict, shortfall)
        };
        let starts = |(verdict, _): &(Verdict, Bytes)| matches!(verdict, Verdict::Start(_));
        let last_resort = decide(self.request.slack);
        let mut better = self.request.shortfalls().map(decide);
        let best = starts(&last_resort).then(|| better.find(starts));
        best.flatten().unwrap_or(last_resort)
    }

    /// Reserves on the chosen devices. Returns `None` if another job got there first.
    fn take(
        &self,
        chosen: &[DeviceId],
        shortfall: Bytes,
    ) -> Result<Option<Vec<(&'d Device, Bytes)>>> {
        let mut taken: Vec<_> = self.request.short_by(shortfall).collect();
        taken.retain(|(device, _)| chosen.contains(&device.id));
        let share = |(device, bytes): &(&Device, Bytes)| Share {
            device: device.info(),
            bytes: *bytes,
            device_free: self.devices.free(device.id),
        };
        let shares: Vec<_> = taken.iter().map(share).collect();
        let is_taken = !self.request.reserves() || self.job.reserve(&shares)?.is_ok();
        Ok(is_taken.then_some(taken))
    }

    fn refusals(&self, headroom: &Headroom) -> Vec<(&'d Device, Refusal)> {
        let refusal = |(device, need): (&'d Device, Bytes)| {
            Some((device, headroom.refusal(device.id, need)?))
        };
        let least = self.request.short_by(self.request.slack);
        least.filter_map(refusal).collect()
    }

    fn ask_for_caches(&self, headroom: &Headroom, at_most: impl Fn(&Refusal) -> Bytes) {
        let deadline = Instant::now() + TRIM_TIMEOUT;
        for (_, refusal) in self.refusals(headroom) {
            if refusal.room + at_most(&refusal) >= refusal.asked {
                self.job.ask_neighbours(&refusal, deadline);
            }
        }
    }

    /// Says who is in the way. Each line starts with a line break.
    fn obstacles(&self, headroom: &Headroom, verdict: &Verdict, ahead: &[&Waiter]) -> String {
        let mut lines = String::new();
        for (device, refusal) in self.refusals(headroom) {
            let others = neighbours::describe(self.job, self.devices, device.info());
            lines += &format!("\n{device} has room for {}: {refusal}", refusal.room);
            lines.extend(others.iter().map(|other| format!("\n  {other}")));
        }
        if let Verdict::Behind(place) = verdict {
            let Waiter { job, request, .. } = ahead[*place];
            let who = words::process(&job.command, job.pid, Some(job.user));
            let amounts = request.candidates.iter().map(|(_, need)| *need);
            let needs = words::needs(request.count as usize, amounts);
            lines += &format!("\nthe free memory goes first to {who}, which waits for {needs}");
        }
        lines
    }
}

/// Explains a refusal that would stand even on the empty machine.
fn standing_cause(refusal: &Refusal) -> String {
    let Refusal { group, limit, .. } = refusal;
    match refusal.promised {
        Bytes::ZERO if *limit == refusal.device.total => {
            ", because other groups' limits and guarantees leave no more".into()
        }
        Bytes::ZERO => format!(", because {group} is limited to {limit}"),
        promised => format!(", because {promised} is guaranteed to other groups"),
    }
}
