//! `CUOTA_TRACE`: everything that the limit counts, in the CSV layout of RMM's log with two more columns.
//!
//! A block that the program asks for has a row when it is allocated and when it is freed. What the other
//! allocators hold is recorded as one imaginary block for each allocator and device, which is freed and
//! allocated again whenever its size changes. So a reader that knows only RMM's columns counts it too.

mod sink;

use crate::process;
use crate::process::message;
use cuota_config::printable;
use cuota_driver::abi::Handle;
use cuota_policy::Bytes;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sink::Sink;
use std::fmt::Write as _;
use std::path::PathBuf;
use std::time::SystemTime;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream,Device,Allocator\n";
const BUFFER: usize = 64 * 1024;

/// Where memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    /// A block from `cuMemAlloc`, `cuMemAllocPitch` or `cuMemAllocManaged`.
    Linear,
    /// A block from a stream-ordered pool. It is part of what `Async` holds.
    AsyncBlock,
    /// Contexts, code, stacks and arrays.
    Context,
    /// `cuMemCreate`.
    Vmm,
    /// What stream-ordered pools have reserved.
    Async,
    /// What graphs have reserved.
    Graph,
    /// Memory of other processes that this one keeps alive.
    Ipc,
}

impl Allocator {
    fn name(self) -> &'static str {
        match self {
            Self::Linear => "linear",
            Self::AsyncBlock => "async-block",
            Self::Context => "context",
            Self::Vmm => "vmm",
            Self::Async => "async",
            Self::Graph => "graph",
            Self::Ipc => "ipc",
        }
    }

    /// The address of its imaginary block, which is lower than any real one.
    fn address_on(self, device: u32) -> u64 {
        u64::from(device) << 8 | self as u64
    }
}

#[derive(Clone, Copy)]
pub struct Block {
    pub size: Bytes,
    pub device: u32,
    pub allocator: Allocator,
    /// The context that the block dies with, or zero.
    pub context: Handle,
}

#[derive(Default)]
struct Log {
    /// Opened at the first write.
    sink: Option<Sink>,
    stopped: bool,
    lines: String,
    live: FxHashMap<u64, Block>,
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

    pub fn allocate(&self, addr: u64, block: Block, stream: Handle) {
        let log = &mut self.log.lock();
        log.live.insert(addr, block);
        self.record(log, "allocate", addr, block, stream);
    }

    /// Records a free if the block is live, and returns the block.
    pub fn free(&self, addr: u64, stream: Handle) -> Option<Block> {
        let log = &mut self.log.lock();
        let block = log.live.remove(&addr)?;
        self.record(log, "free", addr, block, stream);
        Some(block)
    }

    pub fn fail(&self, request: Block, stream: Handle) {
        self.record(&mut self.log.lock(), "allocate failure", 0, request, stream);
    }

    fn record(&self, log: &mut Log, action: &str, addr: u64, block: Block, stream: Handle) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (seconds, thread) = (now.as_secs(), rustix::thread::gettid().as_raw_nonzero());
        let time = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
        let _infallible = writeln!(
            log.lines,
            "{thread},{:02}:{:02}:{:02}.{:06},{action},{addr:#x},{},{stream:#x},{},{}",
            time[0],
            time[1],
            time[2],
            now.subsec_micros(),
            block.size.0,
            block.device,
            block.allocator.name(),
        );
        if log.lines.len() >= BUFFER || process::exiting() {
            self.write(log);
        }
    }

    fn write(&self, log: &mut Log) {
        let (sink, lines) = (&mut log.sink, &log.lines);
        let mut append = || match sink {
            Some(sink) => sink.write(lines),
            None => {
                let sink = sink.insert(Sink::open(&self.path)?);
                sink.write(HEADER).and_then(|()| sink.write(lines))
            }
        };
        if !log.stopped
            && !lines.is_empty()
            && let Err(error) = append()
        {
            log.stopped = true;
            message!(
                "CUOTA_TRACE: cannot write {}, so the trace stops here: {error}",
                printable(&self.path.to_string_lossy())
            );
        }
        log.lines.clear();
    }

    /// Records a change in what an allocator holds, other than one whose blocks have rows of their own.
    pub fn resize(&self, device: u32, allocator: Allocator, given: Bytes, taken_back: Bytes) {
        if given == taken_back {
            return;
        }
        let (log, addr) = (&mut self.log.lock(), allocator.address_on(device));
        let before = log.live.remove(&addr);
        before.inspect(|before| self.record(log, "free", addr, *before, 0));
        let block = Block {
            size: before.map_or(Bytes::ZERO, |before| before.size) + given - taken_back,
            device,
            allocator,
            context: 0,
        };
        if block.size > Bytes::ZERO {
            log.live.insert(addr, block);
            self.record(log, "allocate", addr, block, 0);
        }
    }

    /// Records the frees of the blocks that a context has taken with it.
    pub fn end_context(&self, context: Handle) {
        let log = &mut self.log.lock();
        let ended = log.live.extract_if(|_, block| block.context == context);
        for (addr, block) in ended.collect::<Vec<_>>() {
            self.record(log, "free", addr, block, 0);
        }
    }
}
