//! Sums what a process holds over time, and keeps the history's record of one that is in no job.
//!
//! Errors are ignored throughout, because no limit depends on any of this.

use super::{AccountId, Inner, Member};
use crate::format::{Ending, RunRecord};
use crate::os;
use crate::runs::Recorder;
use crate::snapshot::History;
use cuota_policy::Bytes;
use std::time::{Duration, Instant};

/// A kill loses what was held since the last checkpoint. They are a sixteenth of the process's age
/// apart, and at most this far.
const LONGEST_CHECKPOINT_PERIOD: Duration = Duration::from_secs(60);

/// What a process has held on one device.
#[derive(Default)]
pub(super) struct Holding {
    /// What it holds now, and since when.
    current: Option<(Bytes, Instant)>,
    byte_micros: u128,
    peak: Bytes,
    /// The part of the sum that has been added to its group's history.
    reported_mib_ms: u64,
}

impl Holding {
    pub fn set(&mut self, held: Bytes) {
        let now = os::now();
        if let Some((was, since)) = self.current.replace((held, now)) {
            self.byte_micros += u128::from(was.0) * (now - since).as_micros();
        }
        self.peak = self.peak.max(held);
    }

    fn mib_ms(&mut self) -> u64 {
        self.set(self.current.map_or(Bytes::ZERO, |(held, _)| held));
        u64::try_from((self.byte_micros >> 20) / 1000).unwrap_or(u64::MAX)
    }
}

pub(super) struct OwnRun {
    joined: Instant,
    next_checkpoint: Instant,
    /// `None` if the process has not used a device, or is part of a job.
    record: Option<RunRecord>,
    recorder: Option<Recorder<false>>,
}

impl OwnRun {
    /// This is out of line because its caller is on the deepest path of the program's stack.
    #[inline(never)]
    pub fn new(joined: Instant) -> Box<Self> {
        Box::new(Self {
            joined,
            next_checkpoint: joined,
            record: None,
            recorder: None,
        })
    }
}

impl Member {
    /// Call as the process exits.
    pub fn record_exit(&self, status: u8) {
        if let Some(mut inner) = self.lock() {
            inner.checkpoint();
            if let Some(record) = &mut inner.run.record {
                record.ending = Some(Ending::Exited(status));
            }
            inner.write_run();
        }
    }
}

impl Inner {
    /// Call when the process first uses a device.
    pub(super) fn begin_run(&mut self) {
        let (replica, own) = (&self.replica, &self.replica.own.member);
        let mut jobs = replica.others().filter(|other| other.member.is_job);
        if !own.is_job
            && !jobs
                .any(|job| job.dir.owner == replica.uid && job.member.group.contains(&own.group))
        {
            let mut record = RunRecord {
                group: own.group.clone(),
                submitted_ms: own.started_ms,
                started_ms: Some(own.started_ms),
                ..RunRecord::default()
            };
            record.set_command(&own.command);
            self.run.record = Some(record);
        }
    }

    pub(super) fn checkpoint_if_due(&mut self) {
        if os::now() >= self.run.next_checkpoint {
            self.checkpoint();
        }
    }

    fn checkpoint(&mut self) {
        let now = os::now();
        self.run.next_checkpoint =
            now + LONGEST_CHECKPOINT_PERIOD.min((now - self.run.joined) / 16);
        for figures in &mut self.figures {
            let total = figures.holding.mib_ms();
            let added = total - std::mem::replace(&mut figures.holding.reported_mib_ms, total);
            if let Some(history) = &mut figures.history {
                history.count_time(&self.registration, added);
            }
        }
        self.save_run();
    }

    /// Saves the record if the process holds more on the device than the record shows.
    pub(super) fn note_own_peak(&mut self, id: AccountId) {
        let recorded = |record: &RunRecord| record.devices.get(id.0).map(|device| device.peak);
        let peak = Some(self.figures[id.0].holding.peak);
        if self
            .run
            .record
            .as_ref()
            .is_some_and(|record| recorded(record) < peak)
        {
            self.save_run();
        }
    }

    /// Brings the record up to date, unless the process has already said how it ends.
    pub(super) fn save_run(&mut self) {
        let Some(record) = self.run.record.as_mut().filter(|it| it.ending.is_none()) else {
            return;
        };
        record.updated_ms = os::now_ms();
        for (figures, info) in self
            .figures
            .iter_mut()
            .zip(self.replica.own.devices.clone())
        {
            let of_groups = self.replica.tree(&info).tightest(self.replica.layout.leaf);
            let limits = of_groups.map(|(_, limit)| limit).into_iter();
            let device = record.device(info.id);
            device.limit = limits.chain(self.settings.max.for_device(&info)).min();
            device.mib_ms = figures.holding.mib_ms();
            device.peak = figures.holding.peak;
            let (peak, usage) = (device.peak, figures.published.usage);
            // What it has grown by since it last published counts as needed.
            let mut need = usage.need;
            need.rest += peak - usage.peak;
            device.needed = History {
                peak,
                need,
                ..History::default()
            }
            .sufficient_limit();
            device.refusals = figures.published.refusals;
            device.would_refuse = figures.would_refuse;
        }
        self.write_run();
    }

    fn write_run(&mut self) {
        let OwnRun {
            record, recorder, ..
        } = &mut *self.run;
        let Some(record) = record else { return };
        if let Some(attached) = recorder.as_ref().filter(|it| it.is_attached()) {
            _ = attached.save(record);
        } else if self.registration.open_dir().is_ok() {
            // The old lock goes first, so that the record can keep its slot.
            *recorder = None;
            *recorder = Recorder::open(&self.registration.dir, record)
                .ok()
                .flatten();
        }
    }
}
