//! Writes one run's record.

use super::{KEPT_RUNS, Ticket, cancelled_ms, read_header, slot_of};
use crate::error::{LedgerError, Result};
use crate::format::{Cancellation, LATEST_ID_AT, RUNS_HEADER, Record, RunRecord, StoredRun};
use crate::os::process::{ProcessId, boot_id};
use crate::os::{self, File};
use crate::storage::lock::{self, SlotLock};
use crate::storage::{StateDir, UserDir, table};
use cuota_config::Settings;

/// A larger id in a file is damage, and counting on from it could overflow.
const MAX_ID: u64 = 1 << 48;

pub(crate) struct Recorder<const IS_JOB: bool> {
    dir: UserDir,
    lock: SlotLock,
}

impl<const IS_JOB: bool> Recorder<IS_JOB> {
    const FILE: &str = StoredRun::<IS_JOB>::FILE;

    /// Gives `record` the next id, or the one that it has if that is free, and writes it. `None` if
    /// every slot is a live run's.
    pub fn open(dir: &UserDir, record: &mut RunRecord) -> Result<Option<Self>> {
        let open = dir.open()?;
        let file = open.write(Self::FILE)?;
        let latest = read_header(&file, dir, Self::FILE)? % MAX_ID;
        let mut id = if record.id == 0 {
            latest + 1
        } else {
            record.id
        };
        (record.process, record.boot) = (ProcessId::own(), boot_id());
        loop {
            let slots = (id..id + u64::from(KEPT_RUNS)).map(slot_of);
            let lock = match SlotLock::take::<StoredRun<IS_JOB>>(&open, 0, slots) {
                Err(_) if (1..=KEPT_RUNS).all(|slot| lock::is_held(&file, slot)) => {
                    return Ok(None);
                }
                taken => taken?,
            };
            id += u64::from((lock.slot + KEPT_RUNS - slot_of(id)) % KEPT_RUNS);
            // Another run may have taken this id, and ended, since the header was written.
            if let Some(StoredRun(last)) = table::try_read::<StoredRun<IS_JOB>>(&file, lock.slot)
                && (id..MAX_ID).contains(&last.id)
                && (last.id, last.submitted_ms) != (record.id, record.submitted_ms)
            {
                id = last.id + 1;
                continue;
            }
            record.id = id;
            let recorder = Self {
                dir: dir.clone(),
                lock,
            };
            write_header(&file, id.max(latest)).map_err(|error| dir.error(Self::FILE, error))?;
            return recorder.save(record).map(|()| Some(recorder));
        }
    }

    /// A record that is too large loses its text, and then its last devices.
    pub fn save(&self, record: &RunRecord) -> Result<()> {
        let mut stored = StoredRun::<IS_JOB>(record.clone());
        if table::encode(&stored).is_err() {
            stored.0.obstacle.clear();
            stored.0.command = cuota_config::text::shortened(&record.command, 100);
            while table::encode(&stored).is_err() && stored.0.devices.pop().is_some() {}
        }
        self.lock.write(&self.dir.open()?, &stored)
    }

    /// False once the file has been deleted, or the lock lost.
    pub fn is_attached(&self) -> bool {
        let file = self.dir.status_of(Self::FILE).map(|status| status.id);
        file == Some(self.lock.file) && self.lock.is_in_force()
    }
}

fn write_header(file: &File, latest_id: u64) -> std::io::Result<()> {
    let mut header = [0; LATEST_ID_AT + 8];
    header[..RUNS_HEADER.len()].copy_from_slice(RUNS_HEADER);
    header[LATEST_ID_AT..].copy_from_slice(&latest_id.to_le_bytes());
    file.write_at(&header, 0)
}

/// A job's entry in the history. The job reads as alive until this is dropped or the process ends.
pub struct JobRecorder {
    settings: Settings,
    state: StateDir,
    recorder: Recorder<true>,
}

impl JobRecorder {
    /// Gives `record` its id. `None` if the user has `KEPT_RUNS` jobs that wait or run.
    pub fn open(settings: &Settings, record: &mut RunRecord) -> Result<Option<Self>> {
        let state = StateDir::find_or_make(settings.state_path(), settings.uid(), None)?;
        record.updated_ms = os::now_ms();
        let recorder = Recorder::open(&state.own_dir()?, record)?;
        Ok(recorder.map(|recorder| Self {
            settings: settings.clone(),
            state,
            recorder,
        }))
    }

    /// False once the state has been deleted, or has moved.
    pub fn is_attached(&self) -> bool {
        self.state.is_at(self.settings.state_path()) && self.recorder.is_attached()
    }

    /// If the state has been deleted or has moved, the record is written in the new one, where it may
    /// get another id.
    pub fn save(&mut self, record: &mut RunRecord) -> Result<()> {
        if self.is_attached() {
            return self.recorder.save(record);
        }
        let full = || LedgerError::new("the history is full of jobs that wait or run");
        *self = Self::open(&self.settings, record)?.ok_or_else(full)?;
        Ok(())
    }

    /// Save the record as started before asking, so that whoever cancels the job later knows to stop it.
    pub fn is_cancelled(&self, record: &RunRecord) -> bool {
        let file = self.recorder.dir.read(Cancellation::FILE);
        file.is_some_and(|file| cancelled_ms(&file, record).is_some())
    }

    /// Joins the lane, or the overflow if the user has too many lanes.
    pub fn take_ticket(&self, record: &RunRecord, lane: u64, arrival_us: u64) -> Result<Ticket> {
        Ticket::take(&self.recorder.dir, record, lane, arrival_us)
    }
}
