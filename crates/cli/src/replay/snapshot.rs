//! PyTorch's memory snapshots, from `torch.cuda.memory._dump_snapshot`. The pickle is read as plain data:
//! nothing in it is imported or called.

use super::syntax::{self, Action, Row};
use crate::error::{Error, Exit};
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use std::collections::{BTreeMap, HashSet};
use std::io::Read;

#[derive(Deserialize)]
struct Snapshot {
    /// The allocator held these segments when the snapshot was taken.
    segments: Vec<Segment>,
    /// Each device's trace lists its most recent events before that.
    #[serde(default)]
    device_traces: Vec<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Segment {
    #[serde(default)]
    device: u8,
    address: u64,
    /// The blocks are in order of address, with no gaps.
    blocks: Vec<Block>,
}

#[derive(Deserialize)]
struct Block {
    size: u64,
    requested_size: Option<u64>,
    state: String,
    #[serde(default, rename = "frames")]
    _frames: SkippedList,
}

#[derive(Deserialize)]
struct Entry {
    action: String,
    #[serde(default)]
    addr: u64,
    #[serde(default)]
    size: u64,
    #[serde(default, rename = "frames")]
    _frames: SkippedList,
}

/// Stack traces are most of a snapshot. Serde's own way to ignore a field would visit every frame.
#[derive(Default)]
struct SkippedList;

impl<'de> Deserialize<'de> for SkippedList {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self)
    }
}

impl<'de> Visitor<'de> for SkippedList {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<Self, A::Error> {
        Ok(self)
    }
}

/// Pickles of protocol 2 and later start by naming it.
pub fn is_pickle(start: &[u8]) -> bool {
    matches!(start, [0x80, 2..=5, ..])
}

/// Returns each device's rows: first the blocks that were live before its trace began, and then the trace.
pub fn read(input: impl Read) -> Result<Vec<Row>, Error> {
    let options = serde_pickle::DeOptions::new().replace_unresolved_globals();
    let parsed = exit_on_stack_overflow(|| serde_pickle::from_reader(input, options));
    let snapshot: Snapshot = parsed.map_err(|error| {
        Error::new(format_args!(
            "this pickle is not a whole PyTorch memory snapshot: {error}"
        ))
    })?;
    let mut rows = Vec::new();
    for device in 0..=u8::MAX {
        let trace = snapshot.device_traces.get(usize::from(device));
        let segments = snapshot.segments.iter().filter(|it| it.device == device);
        let actions = actions(trace.map_or(&[], Vec::as_slice), segments).map_err(Error::new)?;
        rows.extend(actions.into_iter().map(|it| Row::untimed(it, Some(device))));
    }
    Ok(rows)
}

/// Ends the command with a message if `parse` runs out of stack. `serde_pickle` has no depth limit, and
/// it also recurses when it copies or drops its own values, where no visitor could count the depth.
fn exit_on_stack_overflow<T>(parse: impl FnOnce() -> T) -> T {
    extern "C" fn refuse(_: libc::c_int) {
        let line = "cuota: this pickle is nested too deeply to be a PyTorch memory snapshot\n";
        _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
        signal_hook::low_level::exit(Exit::Failure as i32);
    }
    // SAFETY: all zeros is a valid `sigaction`.
    let [mut action, mut previous]: [libc::sigaction; 2] = unsafe { std::mem::zeroed() };
    // The handler runs on the alternate stack that Rust's runtime gives the main thread.
    (action.sa_sigaction, action.sa_flags) = (refuse as *const () as usize, libc::SA_ONSTACK);
    // SAFETY: the handler calls only `write` and `_exit`, which are async-signal-safe.
    unsafe { libc::sigaction(libc::SIGSEGV, &action, &mut previous) };
    let parsed = parse();
    // SAFETY: this restores the action that was in place before.
    unsafe { libc::sigaction(libc::SIGSEGV, &previous, &mut action) };
    parsed
}

fn actions<'a>(
    trace: &[Entry],
    segments: impl Iterator<Item = &'a Segment>,
) -> Result<Vec<Action>, String> {
    let allocate = |addr, size| syntax::checked_size(size).map(|size| Action::Allocate(addr, size));
    // A block was there before the trace if it is freed, or live at the end, without having been allocated.
    let (mut earlier, mut live, mut traced) = (BTreeMap::new(), HashSet::new(), Vec::new());
    for entry in trace {
        match entry.action.as_str() {
            "alloc" => {
                live.insert(entry.addr);
                traced.push(allocate(entry.addr, entry.size)?);
            }
            // Until then, another stream may be using a block whose free has been requested.
            "free_completed" => {
                if !live.remove(&entry.addr) {
                    earlier.insert(entry.addr, entry.size);
                }
                traced.push(Action::Free(entry.addr));
            }
            "oom" => traced.push(Action::Failure),
            _ => {}
        }
    }
    for segment in segments {
        let mut addr = segment.address;
        for block in &segment.blocks {
            if block.state != "inactive" && !live.contains(&addr) {
                earlier.insert(addr, block.requested_size.unwrap_or(block.size));
            }
            addr = addr.saturating_add(block.size);
        }
    }
    let earlier = earlier.into_iter().map(|(addr, size)| allocate(addr, size));
    earlier.chain(traced.into_iter().map(Ok)).collect()
}
