//! One look for room: whether the job can start, on which devices, and what is in its way.

use super::headroom::Headroom;
use super::neighbours;
use super::request::Request;
use crate::devices::{Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::words;
use cuota_ledger::{AccountReport, Job, Refusal, Share, Waiter};
use cuota_policy::admission::{self, Applicant, Verdict};
use cuota_policy::{Bytes, DeviceId};
use std::time::{Duration, Instant};

const TRIM_TIMEOUT: Duration = Duration::from_secs(1);

/// The chosen devices in the order of the request, each with what is reserved there.
pub type Shares<'d> = Vec<(&'d Device, Bytes)>;

pub struct Admission<'a, 'd> {
    pub job: &'a Job,
    pub devices: &'d Devices,
    pub request: &'a Request<'d>,
}

impl<'d> Admission<'_, 'd> {
    pub fn check_possible(&self) -> Result {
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
    pub fn decide(&self, headroom: &Headroom, ahead: &[&Waiter]) -> (Verdict, Bytes) {
        let applicant = |waiter: &&Waiter| Applicant {
            lane: waiter.lane,
            ..headroom.applicant(&waiter.job, &waiter.request)
        };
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
    pub fn take(&self, chosen: &[DeviceId], shortfall: Bytes) -> Result<Option<Shares<'d>>> {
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

    /// Asks only where that could be enough, taking each process's cache to be `at_most`.
    pub fn ask_for_caches(&self, headroom: &Headroom, at_most: fn(&AccountReport) -> Bytes) {
        let deadline = Instant::now() + TRIM_TIMEOUT;
        for (_, refusal) in self.refusals(headroom) {
            if refusal.room + headroom.releasable(&refusal, at_most) >= refusal.asked {
                self.job.ask_neighbours(&refusal, deadline);
            }
        }
    }

    /// Says who is in the way. Each line starts with a line break.
    pub fn obstacles(&self, headroom: &Headroom, verdict: &Verdict, ahead: &[&Waiter]) -> String {
        let mut lines = String::new();
        for (device, refusal) in self.refusals(headroom) {
            let others = neighbours::describe(self.job, self.devices, device.info());
            lines += &format!("\n{}", no_room(device, &refusal));
            lines.extend(others.iter().map(|other| format!("\n  {other}")));
        }
        lines.extend(kept_for(verdict, ahead).map(|line| format!("\n{line}")));
        lines
    }

    /// The main obstacle, in one line.
    pub fn obstacle(&self, headroom: &Headroom, verdict: &Verdict, ahead: &[&Waiter]) -> String {
        let nearest = self
            .refusals(headroom)
            .into_iter()
            .max_by_key(|(_, refusal)| refusal.room);
        let no_room = nearest.map(|(device, refusal)| no_room(device, &refusal));
        kept_for(verdict, ahead).or(no_room).unwrap_or_default()
    }

    /// Stays the same for as long as another look would come to the same verdict, or nearly so.
    pub fn glance(&self) -> (Vec<Option<Bytes>>, Vec<u64>) {
        let needs: Vec<_> = self.request.short_by(self.request.slack).collect();
        let with_free =
            |(device, _): &(&Device, Bytes)| (device.info(), self.devices.free(device.id));
        let (rooms, waiters) = self
            .job
            .glance(&Vec::from_iter(needs.iter().map(with_free)));
        let if_enough = |(room, (_, need)): (Bytes, (_, Bytes))| (room >= need).then_some(room);
        (
            Vec::from_iter(rooms.into_iter().zip(needs).map(if_enough)),
            waiters,
        )
    }
}

fn no_room(device: &Device, refusal: &Refusal) -> String {
    format!("{device} has room for {}: {refusal}", refusal.room)
}

fn kept_for(verdict: &Verdict, ahead: &[&Waiter]) -> Option<String> {
    let Verdict::Behind(place) = verdict else {
        return None;
    };
    let Waiter { job, request, .. } = ahead[*place];
    let who = words::process(&job.command, job.pid, Some(job.user));
    let amounts = request.candidates.iter().map(|(_, need)| *need);
    let needs = words::needs(request.count as usize, amounts);
    Some(format!(
        "the free memory goes first to {who}, which waits for {needs}"
    ))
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
