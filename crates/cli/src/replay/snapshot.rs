//! PyTorch's memory snapshots, from `torch.cuda.memory._dump_snapshot`. The pickle is read as plain data:
//! nothing in it is imported or called.

use super::syntax::{self, Action, Row};
use crate::error::{Error, Result};
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use std::collections::{BTreeMap, HashSet};
use std::io::Read;

#[derive(Deserialize)]
struct Snapshot {
    /// What the allocator held at the end.
    segments: Vec<Segment>,
    /// For each device, the most recent events before that.
    #[serde(default)]
    device_traces: Vec<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Segment {
    #[serde(default)]
    device: u8,
    address: u64,
    /// In order of address, with no gaps.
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
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_seq(Self)
    }
}

impl<'de> Visitor<'de> for SkippedList {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> std::result::Result<Self, A::Error> {
        Ok(self)
    }
}

/// Pickles of protocol 2 and later start by naming it.
pub fn is_pickle(start: &[u8]) -> bool {
    matches!(start, [0x80, 2..=5, ..])
}

/// Each device's rows: first the blocks that were live before its trace began, and then the trace.
pub fn read(input: impl Read) -> Result<Vec<Row>> {
    let options = serde_pickle::DeOptions::new().replace_unresolved_globals();
    let snapshot: Snapshot = serde_pickle::from_reader(input, options).map_err(|error| {
        Error::new(format_args!(
            "this pickle is not a whole PyTorch memory snapshot: {error}"
        ))
    })?;
    let mut rows = Vec::new();
    for device in 0..=u8::MAX {
        let trace = snapshot.device_traces.get(usize::from(device));
        let segments = snapshot
            .segments
            .iter()
            .filter(|segment| segment.device == device);
        let actions = actions(trace.map_or(&[], Vec::as_slice), segments).map_err(Error::new)?;
        rows.extend(actions.into_iter().map(|action| Row {
            action,
            time: None,
            device: Some(device),
            allocator: None,
        }));
    }
    Ok(rows)
}

fn actions<'a>(
    trace: &[Entry],
    segments: impl Iterator<Item = &'a Segment>,
) -> std::result::Result<Vec<Action>, String> {
    let allocate = |addr, size| syntax::within_reach(size).map(|size| Action::Allocate(addr, size));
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
