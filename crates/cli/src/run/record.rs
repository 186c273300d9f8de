//! Keeps the job's entry in the history, its files, and its place in its lane.
//!
//! Whatever cannot be written is done without: a full disk costs the record and never the job.

use super::detach::{Keeper, Submitter};
use super::{Args, signals};
use crate::devices::{Device, Devices};
use crate::error::{Error, Result};
use crate::history::invocation::Invocation;
use crate::history::{self, Row, State, files, log};
use crate::output;
use crate::procfs::{self, Process};
use cuota_config::{GroupPath, Settings};
use cuota_ledger::{
    Ending, Job, JobRecorder, KEPT_RUNS, Predecessor, ReservationRequest, RunRecord, Ticket,
};
use cuota_policy::Bytes;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

/// Old jobs' files are pruned by one job in this many, and by each that has written more than `MUCH_OUTPUT`.
const JOBS_PER_PRUNING: u64 = 64;
const MUCH_OUTPUT: u64 = 1 << 20;

pub struct Record {
    record: RunRecord,
    settings: Option<Settings>,
    recorder: Option<JobRecorder>,
    ticket: Option<Ticket>,
    submitter: Option<Submitter>,
    folder: Option<PathBuf>,
    keeper: Option<Keeper>,
    /// The file of `--summary-json`.
    summary: Option<(PathBuf, File)>,
}

fn now_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond().max(0) as u64
}

impl Record {
    /// Nothing is in the history until [`Record::open`].
    pub fn new(args: &Args, submitter: Option<Submitter>) -> Result<Self> {
        let mut record = RunRecord {
            name: args.name.clone().unwrap_or_default(),
            is_detached: args.detach,
            priority: args.priority.unwrap_or(0),
            submitted_ms: now_ms(),
            ..RunRecord::default()
        };
        record.set_command(&args.words().join(" "));
        // The file is made now, so that a mistake in its path shows before a week's work and not after.
        let create = |path: &PathBuf| {
            Ok::<_, Error>((path.clone(), File::create(path).map_err(Error::at(path))?))
        };
        Ok(Self {
            record,
            settings: None,
            recorder: None,
            ticket: None,
            submitter,
            folder: None,
            keeper: None,
            summary: args.summary_json.as_ref().map(create).transpose()?,
        })
    }

    pub fn facts(&self) -> &RunRecord {
        &self.record
    }

    /// Enters the job in the history. With a lane and a time of arrival, it also takes its place there.
    /// Only then does a detached job's submitter return, so that jobs queue in the order of their commands.
    pub fn open(
        &mut self,
        settings: &Settings,
        group: &GroupPath,
        request: Option<ReservationRequest>,
        place: Option<(u64, u64)>,
    ) -> Result {
        (self.record.group, self.record.request) = (group.clone(), request);
        self.settings = Some(settings.clone());
        let full = format!("you have {KEPT_RUNS} jobs that wait or run, which is the most");
        match JobRecorder::open(settings, &mut self.record) {
            Ok(Some(recorder)) => self.recorder = Some(recorder),
            Ok(None) if self.record.is_detached || place.is_some() => return Err(Error::new(full)),
            Ok(None) => output::warn(format_args!("this job will not be in the history: {full}")),
            Err(error) => {
                output::warn(format_args!("this job will not be in the history: {error}"))
            }
        }
        if let (Some(recorder), Some((lane, arrival_us))) = (&self.recorder, place) {
            let ticket = recorder.take_ticket(&self.record, lane, arrival_us);
            let warn =
                |error| output::warn(format_args!("this job may start out of its turn: {error}"));
            self.ticket = ticket.map_err(warn).ok();
        }
        let log = self.make_files(settings);
        if let Some(submitter) = self.submitter.take() {
            let warn = |error: Error| {
                output::warn(format_args!(
                    "this job's output will not be kept: {}",
                    error.message
                ))
            };
            let (id, log) = (
                self.recorder.is_some().then_some(self.record.id),
                log.map_err(warn),
            );
            submitter.release(id, log.ok().flatten())?;
        }
        Ok(())
    }

    /// Returns the log, if the job has one.
    fn make_files(&mut self, settings: &Settings) -> Result<Option<File>> {
        let unrecorded = || Error::new("it is not in the history");
        self.recorder.as_ref().ok_or_else(unrecorded)?;
        let folder = self
            .folder
            .insert(files::make_folder(settings, &self.record.group)?);
        if let Err(error) = Invocation::save_own(folder)
            && self.record.is_detached
        {
            output::warn(format_args!(
                "this job cannot be rerun: {}",
                Error::at(folder)(error).message
            ));
        }
        let log = self.record.is_detached.then(|| log::append_to(folder, 0));
        log.transpose().map_err(Error::at(folder))
    }

    fn save(&mut self) {
        self.record.updated_ms = now_ms();
        if let Some(recorder) = &mut self.recorder {
            _ = recorder.save(&mut self.record);
        }
    }

    /// The job that must start before this one may look for room.
    pub fn predecessor(&self) -> Option<Predecessor> {
        self.ticket.as_ref()?.predecessor(procfs::is_stopped)
    }

    /// A waiter calls this now and then. It ends the process if the job has been cancelled from where
    /// no signal can reach it, and restores the entry if the state has been deleted.
    pub fn keep_waiting(&mut self) {
        self.exit_if_cancelled();
        if self.recorder.as_ref().is_some_and(|it| !it.is_attached()) {
            self.save();
        }
    }

    pub fn set_obstacle(&mut self, obstacle: &str) {
        let obstacle = cuota_config::text::shortened(obstacle, 300);
        if self.record.obstacle != obstacle {
            self.record.obstacle = obstacle;
            self.save();
        }
    }

    fn exit_if_cancelled(&mut self) {
        if self
            .recorder
            .as_ref()
            .is_some_and(|it| it.is_cancelled(&self.record))
        {
            self.record.started_ms = None;
            self.record.devices.clear();
            self.end(Ending::Signalled(libc::SIGTERM as u8));
            signals::exit_like(ExitStatus::from_raw(libc::SIGTERM));
        }
    }

    pub fn set_shares(&mut self, shares: &[(&Device, Bytes)]) {
        for (device, reserved) in shares {
            self.record.device(device.id).reserved = *reserved;
        }
    }

    /// Call this just before the program starts. A job that has been cancelled ends here.
    pub fn start(&mut self, job: &Job) -> Result {
        self.record.started_ms = Some(now_ms());
        self.record.request = None;
        self.record.obstacle.clear();
        self.set_limits(job);
        self.save();
        self.exit_if_cancelled();
        let folder = self.folder.as_ref().filter(|_| self.record.is_detached);
        self.keeper = folder.map(|folder| Keeper::start(folder)).transpose()?;
        Ok(())
    }

    /// Call this once the program has started. It lets the next job of the lane go.
    pub fn set_program(&mut self, pid: u32) {
        self.ticket = None;
        self.record.program = Process::of(pid).map(|program| (program.pid, program.start));
        self.save();
    }

    fn set_limits(&mut self, job: &Job) {
        let settings = self
            .settings
            .as_ref()
            .filter(|_| !self.record.devices.is_empty());
        for (id, limit) in settings.map(|it| job.limits(it)).unwrap_or_default() {
            let mut used = self.record.devices.iter_mut();
            used.find(|device| device.id == id)
                .into_iter()
                .for_each(|it| it.limit = Some(limit));
        }
    }

    pub fn update(&mut self, job: &Job) {
        history::add_totals(&mut self.record, job.totals());
        self.set_limits(job);
        self.save();
    }

    pub fn refusals(&self) -> u64 {
        self.record
            .devices
            .iter()
            .map(|device| device.refusals)
            .sum()
    }

    pub fn end(&mut self, ending: Ending) {
        self.record.ending = Some(ending);
        self.ticket = None;
        self.save();
        if let Some((path, mut file)) = self.summary.take() {
            let (state, devices) = (self.state(), Devices::find().unwrap_or_default());
            let row = Row::new(
                &self.record,
                crate::history::own_user(),
                true,
                state,
                &devices,
            );
            let text = output::json_text(&serde_json::json!({ "version": 1, "job": row }));
            if let Err(error) =
                text.and_then(|text| writeln!(file, "{text}").map_err(Error::at(&path)))
            {
                output::warn(format_args!(
                    "the summary was not written: {}",
                    error.message
                ));
            }
        }
    }

    fn state(&self) -> State {
        match self
            .recorder
            .as_ref()
            .is_some_and(|it| it.is_cancelled(&self.record))
        {
            true => State::Cancelled,
            false => State::after(self.record.ending),
        }
    }

    /// Records that cuota could not start the program.
    pub fn fail(&mut self, error: &Error) {
        if self.record.program.is_none() {
            self.record.started_ms = None;
        }
        self.set_obstacle(error.message.lines().next().unwrap_or_default());
        self.end(Ending::Exited(error.exit as u8));
    }

    /// Completes the log, and keeps all jobs' files within their bounds.
    pub fn close(mut self) {
        self.keeper.take().into_iter().for_each(Keeper::finish);
        if let (Some(settings), Some(folder)) = (&self.settings, &self.folder)
            && (self.record.id.is_multiple_of(JOBS_PER_PRUNING) || log::size(folder) > MUCH_OUTPUT)
        {
            _ = files::prune(settings);
        }
    }
}
