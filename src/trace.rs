//! `CUOTA_TRACE`: the process's allocations of linear memory, in the CSV layout of RMM's log.

use crate::abi::{Handle, Outcome, Ptr, Status, Word};
use crate::dispatch::Call;
use crate::{lifecycle, say};
use cuota_ledger::printable;
use cuota_policy::Bytes;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write as _};
use std::path::PathBuf;
use std::time::SystemTime;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const BUFFER: usize = 64 * 1024;

#[derive(Default)]
struct Log {
    /// Chosen at the first write. Each write opens it anew, since programs close descriptors they do not know.
    file: Option<PathBuf>,
    failed: bool,
    lines: String,
    sizes: FxHashMap<u64, Bytes>,
}

pub struct Trace {
    path: PathBuf,
    log: Mutex<Log>,
}

impl Trace {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path: std::path::absolute(&path).unwrap_or(path),
            log: Mutex::default(),
        }
    }

    pub fn flush(&self) {
        self.write(&mut self.log.lock());
    }

    fn record(&self, log: &mut Log, action: &str, addr: u64, size: Bytes, stream: Handle) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (seconds, thread) = (now.as_secs(), rustix::thread::gettid().as_raw_nonzero());
        let time = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
        let _infallible = writeln!(
            log.lines,
            "{thread},{:02}:{:02}:{:02}.{:06},{action},{addr:#x},{},{stream:#x}",
            time[0],
            time[1],
            time[2],
            now.subsec_micros(),
            size.0,
        );
        if log.lines.len() >= BUFFER || lifecycle::exiting() {
            self.write(log);
        }
    }

    fn write(&self, log: &mut Log) {
        let lines = std::mem::take(&mut log.lines);
        if lines.is_empty() || log.failed {
            return;
        }
        let mut append = || {
            let path = match &log.file {
                Some(path) => path,
                None => log.file.insert(self.create()?),
            };
            File::options()
                .append(true)
                .open(path)?
                .write_all(lines.as_bytes())
        };
        if let Err(error) = append() {
            log.failed = true;
            say::line(format_args!(
                "CUOTA_TRACE: cannot write {}: {error}",
                printable(&self.path.to_string_lossy())
            ));
        }
    }

    /// Never overwrites: if the name is taken, by another process or an earlier run, the PID goes in it.
    fn create(&self) -> io::Result<PathBuf> {
        let create = |path: PathBuf| {
            File::create_new(&path)?
                .write_all(HEADER.as_bytes())
                .map(|()| path)
        };
        match create(self.path.clone()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let mut own = self.path.with_extension("").into_os_string();
                own.push(format!(".{}", std::process::id()));
                let own = PathBuf::from(own)
                    .with_added_extension(self.path.extension().unwrap_or_default());
                say::line(format_args!(
                    "CUOTA_TRACE: that file exists, so this process writes {}",
                    printable(&own.to_string_lossy())
                ));
                create(own)
            }
            created => created,
        }
    }
}

impl Call<'_> {
    /// Records the outcome of an allocation.
    pub fn traced_alloc<W: Word>(
        &self,
        outcome: Outcome,
        out: Ptr<W>,
        size: Bytes,
        stream: Handle,
    ) -> Outcome {
        if let Some(trace) = &self.shim.trace {
            let log = &mut trace.log.lock();
            match (outcome, out.get().map(W::into)) {
                (Ok(()), Some(addr @ 1..)) => {
                    log.sizes.insert(addr, size);
                    trace.record(log, "allocate", addr, size, stream);
                }
                (Err(Status::OUT_OF_MEMORY), _) => {
                    trace.record(log, "allocate failure", 0, size, stream)
                }
                _ => {}
            }
        }
        outcome
    }

    /// Records a free before it happens, since another thread may get the address at once.
    pub fn traced_free(
        &self,
        addr: u64,
        stream: Handle,
        free: impl FnOnce() -> Outcome,
    ) -> Outcome {
        let Some(trace) = &self.shim.trace else {
            return free();
        };
        let size = {
            let log = &mut trace.log.lock();
            log.sizes
                .remove(&addr)
                .inspect(|size| trace.record(log, "free", addr, *size, stream))
        };
        free().inspect_err(|_| {
            if let Some(size) = size {
                let _live_again = self.traced_alloc(Ok(()), Ptr::from(&mut { addr }), size, stream);
            }
        })
    }
}
