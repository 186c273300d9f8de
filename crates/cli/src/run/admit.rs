//! Gets a job its devices and its reservation, waiting for them if it may.

use super::ending::neighbours;
use super::request::{Patience, Request};
use super::rooms::Rooms;
use crate::devices::{Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::{output, words};
use cuota_ledger::{Job, Refusal, Share, Waiter};
use cuota_policy::admission::{self, Verdict};
use cuota_policy::{Bytes, DeviceId};
use std::time::{Duration, Instant};

/// How long to sleep between looks at the head of the queue, and further back.
const POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_millis(400);
/// A job that is starting or ending shows twice for a moment, so no single look refuses.
const LOOKS_BEFORE_REFUSAL: u32 = 5;
/// How long other jobs may take over reserving before their half-done work counts against this one.
const RACE_PATIENCE: Duration = Duration::from_secs(10);
const CACHE_PATIENCE: Duration = Duration::from_secs(1);
/// How often a waiter asks for caches again.
const CACHE_PERIOD: Duration = Duration::from_secs(3);

struct Admission<'a, 'd> {
    job: &'a Job,
    devices: &'d Devices,
    request: &'a Request<'d>,
}

/// The chosen devices, in the order of the request.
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
        // Even a job that will not wait, so that jobs which start together see each other.
        job.queue(request.wish(request.slack))?;
    }
    let (start, mut looks, mut shown_place) = (Instant::now(), 0_u32, None);
    let mut last_asked = start;
    loop {
        let Some(rooms) = Rooms::look(job, devices) else {
            return Err(Error::new(
                "the job is missing from the ledger; see `cuota doctor`",
            ));
        };
        let ahead = rooms.ahead();
        let (verdict, shortfall) = admission.decide(&rooms, &ahead);
        if let Verdict::Start(chosen) = &verdict
            && let Some(shares) = admission.take(chosen, shortfall)?
        {
            if shown_place.is_some() {
                let names: Vec<_> = shares
                    .iter()
                    .map(|(device, _)| device.to_string())
                    .collect();
                output::say(format_args!(
                    "starting on {} after {}",
                    names.join(", "),
                    words::span(start.elapsed())
                ));
            }
            return Ok(shares);
        }
        let is_race = matches!(verdict, Verdict::Start(_)) || rooms.is_changing();
        if is_race && start.elapsed() < RACE_PATIENCE {
            job.wait(POLL);
            continue;
        }
        looks = looks.saturating_add(1);
        if looks == 2 {
            admission.ask_for_caches(&rooms, |refusal| refusal.used);
        } else if last_asked.elapsed() > CACHE_PERIOD {
            // It slows the neighbours, so from now on only if that would be enough.
            admission.ask_for_caches(&rooms, |refusal| rooms.cached(refusal));
            last_asked = Instant::now();
        }
        if looks >= LOOKS_BEFORE_REFUSAL {
            let (amount, place) = (request.amount(), ahead.len() + 1);
            let obstacles = || admission.obstacles(&rooms, &verdict, &ahead);
            match request.patience {
                Patience::None => {
                    let message = format!(
                        "{amount} does not fit yet; --wait queues for it{}",
                        obstacles()
                    );
                    return Err(Error::with(Exit::NotYet, message));
                }
                Patience::For(timeout) if start.elapsed() >= timeout => {
                    let message = format!(
                        "timed out after {} of waiting for {amount}{}",
                        words::span(start.elapsed()),
                        obstacles()
                    );
                    return Err(Error::with(Exit::TimedOut, message));
                }
                Patience::For(_) => match shown_place.replace(place) {
                    None => output::say(format_args!(
                        "waiting for {amount}, number {place} in the queue{}",
                        obstacles()
                    )),
                    Some(shown) if shown != place => {
                        output::say(format_args!("number {place} in the queue"))
                    }
                    Some(_) => {}
                },
            }
            // A limit may have been lowered meanwhile.
            admission.check_possible()?;
        }
        let places_back = if looks < LOOKS_BEFORE_REFUSAL {
            0
        } else {
            ahead.len() as u32
        };
        job.wait((POLL * (1 + places_back)).min(SLOWEST_POLL));
    }
}

impl<'d> Admission<'_, 'd> {
    fn check_possible(&self) -> Result {
        let Request { needs, count, .. } = self.request;
        let never = |reason: String| {
            Err(Error::with(
                Exit::NeverFits,
                format_args!("this job can never fit: {reason}"),
            ))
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
                let cause = self
                    .job
                    .never_fits(device.info(), *need)
                    .filter(|_| *capacity < device.total);
                let cause = cause.map_or_else(String::new, |refusal| {
                    format!(", because {}", standing_cause(&refusal))
                });
                format!("\n{device} can give at most {capacity}{cause}")
            };
            let lines: String = needs.iter().zip(&capacities).map(line).collect();
            return never(format!("it needs {}{lines}", self.request.amount()));
        }
        let mut amounts: Vec<_> = needs.iter().map(|(_, need)| *need).collect();
        amounts.sort();
        let least: Bytes = amounts.into_iter().take(*count).sum();
        let rooms = (*count > 1)
            .then(|| Rooms::look(self.job, self.devices))
            .flatten();
        match rooms.as_ref().and_then(Rooms::tightest_total) {
            Some((group, total)) if total < least => never(format!(
                "it needs {least} in all, and {} is limited to {total} over all devices",
                group.key
            )),
            _ => Ok(()),
        }
    }

    /// With the least shortfall that lets the job start.
    fn decide(&self, rooms: &Rooms, ahead: &[&Waiter]) -> (Verdict, Bytes) {
        let applicant = |waiter: &&Waiter| rooms.applicant(&waiter.job, &waiter.wish);
        let ahead: Vec<_> = ahead.iter().map(applicant).collect();
        let decide = |shortfall| {
            let own = rooms.own_applicant(&self.request.wish(shortfall));
            let verdict = admission::decide(&own, &ahead, self.request.placement);
            (verdict, shortfall)
        };
        let starts = |(verdict, _): &(Verdict, Bytes)| matches!(verdict, Verdict::Start(_));
        match decide(self.request.slack) {
            least if starts(&least) => self
                .request
                .shortfalls()
                .map(decide)
                .find(starts)
                .unwrap_or(least),
            refused => refused,
        }
    }

    /// `None` if somebody else got there first.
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

    fn refusals(&self, rooms: &Rooms) -> Vec<(&'d Device, Refusal)> {
        let refusal =
            |(device, need): (&'d Device, Bytes)| Some((device, rooms.refusal(device.id, need)?));
        let least = self.request.short_by(self.request.slack);
        least.filter_map(refusal).collect()
    }

    fn ask_for_caches(&self, rooms: &Rooms, at_most: impl Fn(&Refusal) -> Bytes) {
        let deadline = Instant::now() + CACHE_PATIENCE;
        for (_, refusal) in self.refusals(rooms) {
            if refusal.room + at_most(&refusal) >= refusal.asked {
                self.job.ask_neighbours(&refusal, deadline);
            }
        }
    }

    /// Lines that say who is in the way, each after a line break.
    fn obstacles(&self, rooms: &Rooms, verdict: &Verdict, ahead: &[&Waiter]) -> String {
        let mut lines = String::new();
        for (device, refusal) in self.refusals(rooms) {
            let others = neighbours(self.job, self.devices, device.info());
            lines += &format!("\n{device} has room for {}: {refusal}", refusal.room);
            lines.extend(others.iter().map(|other| format!("\n  {other}")));
        }
        if let Verdict::Behind(place) = verdict {
            let Waiter { job, wish, .. } = ahead[*place];
            lines += &format!(
                "\nwhat room there is goes first to {}, which waits for {}",
                words::process(&job.command, job.pid, Some(job.user)),
                words::wish(
                    wish.count as usize,
                    wish.candidates.iter().map(|(_, need)| *need)
                )
            );
        }
        lines
    }
}

/// A refusal on the empty machine, where nothing is held.
fn standing_cause(refusal: &Refusal) -> String {
    match refusal.promised {
        Bytes::ZERO if refusal.limit == refusal.device.total => {
            "other groups' limits and guarantees leave no more".into()
        }
        Bytes::ZERO => format!("{} is limited to {}", refusal.group, refusal.limit),
        promised => format!("{promised} is guaranteed to other groups"),
    }
}
