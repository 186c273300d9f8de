//! The history of jobs and processes, and the backlog of the queue.
//!
//! Each table is a ring: the run with id N has slot N of it, counted round, and holds the lock on that
//! slot for as long as it lives. So a run that was killed is told from one that goes on with no help
//! from either, and the oldest ended run makes way for the newest.

mod recorder;
pub(crate) mod ticket;

pub use recorder::JobRecorder;
pub(crate) use recorder::Recorder;
pub use ticket::{Predecessor, Ticket};

use crate::error::{LedgerError, Result};
use crate::format::{Cancellation, LATEST_ID_AT, RUNS_HEADER, Record, RunRecord, StoredRun};
use crate::os::process::{Pids, boot_id};
use crate::os::{self, File};
use crate::storage::table::{self, Slot};
use crate::storage::{UserDir, lock};
use cuota_config::Uid;
use std::time::Duration;

/// A user's history holds this many jobs, and as many processes.
pub const KEPT_RUNS: u32 = 8192;

/// How long a writer may be preempted in the middle of a record.
const TORN_TIMEOUT: Duration = Duration::from_secs(2);

fn slot_of(id: u64) -> u32 {
    (id.wrapping_sub(1) % u64::from(KEPT_RUNS)) as u32 + 1
}

/// The latest id that the header knows of, or zero. Fails if a later cuota has taken the file over.
fn read_header(file: &File, dir: &UserDir, name: &str) -> Result<u64> {
    let mut raw = [0; LATEST_ID_AT + 8];
    file.read_at(&mut raw, 0)
        .map_err(|error| dir.error(name, error))?;
    let [signature @ .., a, b, c, d] = raw.first_chunk().copied().unwrap_or(*RUNS_HEADER);
    match u32::from_le_bytes([a, b, c, d]) {
        _ if !RUNS_HEADER.starts_with(&signature) => Ok(0),
        version @ 2.. => Err(LedgerError::about(
            &dir.path.join(name),
            &format!(
                "has the newer format {version}, and this cuota reads format 1; upgrade cuota"
            ),
        )),
        _ => Ok(raw.last_chunk().map_or(0, |id| u64::from_le_bytes(*id))),
    }
}

/// A job, or a process that ran outside any job. Its text is as the user gave it.
#[derive(Clone)]
pub struct Run {
    pub user: Uid,
    pub is_job: bool,
    pub record: RunRecord,
    /// Whether the process that writes the record still exists.
    pub is_alive: bool,
    /// That process, in this one's namespace, if it lives and can be seen from there.
    pub pid: Option<u32>,
    /// Whether the machine has been restarted since the run began.
    pub is_of_earlier_boot: bool,
    pub cancelled_ms: Option<u64>,
    dir: UserDir,
}

/// Reads one user's table of one kind.
struct Reader<'a, const IS_JOB: bool> {
    dir: &'a UserDir,
    file: File,
    cancellations: Option<File>,
    boot: u64,
    pids: Pids,
}

impl<'a, const IS_JOB: bool> Reader<'a, IS_JOB> {
    fn open(dir: &'a UserDir) -> Result<Option<Self>> {
        let name = StoredRun::<IS_JOB>::FILE;
        let Some(file) = dir.open()?.read(name)? else {
            return Ok(None);
        };
        read_header(&file, dir, name)?;
        Ok(Some(Self {
            dir,
            file,
            cancellations: dir.read(Cancellation::FILE).filter(|_| IS_JOB),
            boot: boot_id(),
            pids: Pids::default(),
        }))
    }

    fn record(&self, slot: u32, deadline: std::time::Instant) -> Option<RunRecord> {
        let is_being_written = lock::is_held(&self.file, slot);
        let deadline = if is_being_written {
            deadline
        } else {
            os::now()
        };
        let stored = table::read::<StoredRun<IS_JOB>>(&self.file, slot, deadline);
        Some(stored.valid()?.0)
    }

    fn run(&self, mut record: RunRecord) -> Run {
        let slot = slot_of(record.id);
        let is_alive = record.ending.is_none() && lock::is_held(&self.file, slot);
        if record.ending.is_none() && !is_alive {
            // It may have written its ending, and gone, since the record was read.
            let last = table::try_read::<StoredRun<IS_JOB>>(&self.file, slot).map(|it| it.0);
            record = last.filter(|it| it.id == record.id).unwrap_or(record);
        }
        let cancellation = self.cancellations.as_ref();
        Run {
            user: self.dir.owner,
            is_job: IS_JOB,
            is_alive,
            pid: is_alive.then(|| self.pids.of(record.process)).flatten(),
            is_of_earlier_boot: record.boot != self.boot && record.boot != 0 && self.boot != 0,
            cancelled_ms: cancellation.and_then(|file| cancelled_ms(file, &record)),
            record,
            dir: self.dir.clone(),
        }
    }

    fn all(&self) -> Vec<Run> {
        let (mut raw, size) = (Vec::new(), StoredRun::<IS_JOB>::SIZE);
        let most = u64::from(KEPT_RUNS + 1) * size as u64;
        let len = self.file.status().map_or(0, |status| status.len.min(most));
        _ = table::read_raw::<StoredRun<IS_JOB>>(&self.file, len, &mut raw);
        let deadline = os::now() + TORN_TIMEOUT;
        let decode = |(slot, raw): (u32, &[u8])| {
            let record = match table::decode::<StoredRun<IS_JOB>>(raw) {
                Slot::Torn => self.record(slot, deadline)?,
                found => found.valid()?.0,
            };
            (slot_of(record.id) == slot).then(|| self.run(record))
        };
        (0..)
            .zip(raw.chunks(size))
            .skip(1)
            .filter_map(decode)
            .collect()
    }

    fn one(&self, id: u64) -> Option<Run> {
        let record = self.record(slot_of(id), os::now() + TORN_TIMEOUT);
        Some(self.run(record.filter(|record| record.id == id)?))
    }
}

fn cancelled_ms(cancellations: &File, record: &RunRecord) -> Option<u64> {
    let found = table::try_read::<Cancellation>(cancellations, slot_of(record.id))?;
    ((found.id, found.submitted_ms) == (record.id, record.submitted_ms)).then_some(found.at_ms)
}

/// Every run on record, in the order of submission, and what could not be read.
pub(crate) fn read(dirs: &[UserDir]) -> (Vec<Run>, Vec<LedgerError>) {
    let (mut runs, mut problems) = (Vec::new(), Vec::new());
    for dir in dirs {
        let jobs = Reader::<true>::open(dir).map(|it| it.map(|reader| reader.all()));
        let processes = Reader::<false>::open(dir).map(|it| it.map(|reader| reader.all()));
        for table in [jobs, processes] {
            let mut table = table
                .map_err(|error| problems.push(error))
                .ok()
                .flatten()
                .unwrap_or_default();
            // One user's runs stay in the order of their ids, even if the clock was set back.
            table.sort_by_key(|run| run.record.id);
            let mut latest = 0;
            runs.extend(table.into_iter().map(|run| {
                latest = run.record.submitted_ms.max(latest);
                (latest, run)
            }));
        }
    }
    runs.sort_by_key(|(order, _)| *order);
    (runs.into_iter().map(|(_, run)| run).collect(), problems)
}

impl Run {
    /// The same job as it is now. `None` if it has left the history.
    pub fn reread(&self) -> Option<Self> {
        let found = Reader::<true>::open(&self.dir).ok()??.one(self.record.id);
        found.filter(|it| self.is_job && it.record.group == self.record.group)
    }

    /// Blocks until the job's `cuota run` has gone. It may return sooner.
    pub fn wait_for_exit(&self) {
        if let Some(file) = self.dir.read(StoredRun::<true>::FILE) {
            lock::wait_until_free(&file, slot_of(self.record.id));
        }
    }

    /// Marks the job as cancelled. A job that is then read as not started will never start.
    pub fn mark_cancelled(&self) -> Result<()> {
        let cancellation = Cancellation {
            id: self.record.id,
            submitted_ms: self.record.submitted_ms,
            at_ms: os::now_ms(),
        };
        let file = self.dir.open()?.write(Cancellation::FILE)?;
        table::write(&file, slot_of(cancellation.id), &cancellation)
            .map_err(|error| self.dir.error(Cancellation::FILE, error))
    }
}
