//! One device's events, kept in a temporary file that each replay streams through.

use super::syntax::Allocator;
use cuota_policy::Bytes;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::time::Duration;

/// Live blocks have small numbers, which are used again.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub number: usize,
    pub size: Bytes,
    pub is_pooled: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Allocate(Block),
    Free(usize),
}

#[derive(Debug, Default)]
pub struct Facts {
    pub events: u64,
    /// The events, and the allocations among them, of blocks that a pool can serve.
    pub pooled_events: u64,
    pub pooled_allocations: u64,
    pub peak_live: Bytes,
    pub peak_unpooled: Bytes,
    /// From the log's first event to its last, if every row has a time and they are in order.
    pub duration: Option<Duration>,
    /// Pooled allocations by size: each count is for sizes up to two to the power of its index.
    pub sizes: Vec<u64>,
    /// For each allocation that failed in the recorded run, how many events came before it.
    pub failures: Vec<u64>,
}

pub struct DeviceLog {
    /// `None` in a log that names no devices.
    pub device: Option<u8>,
    pub facts: Facts,
    spool: File,
}

impl DeviceLog {
    /// Each event, with the time since the log began.
    pub fn events(&self) -> io::Result<impl Iterator<Item = io::Result<(Event, Duration)>>> {
        let mut spool = BufReader::new(&self.spool);
        spool.rewind()?;
        Ok((0..self.facts.events).map(move |_| {
            let mut words = [[0; 8]; 3];
            spool.read_exact(words.as_flattened_mut())?;
            let [block, size, micros] = words.map(u64::from_le_bytes);
            let (number, is_pooled) = ((block >> 1) as usize, block & 1 == 1);
            let event = match Bytes(size) {
                Bytes::ZERO => Event::Free(number),
                size => Event::Allocate(Block {
                    number,
                    size,
                    is_pooled,
                }),
            };
            Ok((event, Duration::from_micros(micros)))
        }))
    }
}

pub struct Writer {
    facts: Facts,
    spool: BufWriter<File>,
    vacant: Vec<usize>,
    numbers: usize,
    live: Bytes,
    unpooled: Bytes,
}

impl Writer {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            facts: Facts::default(),
            spool: BufWriter::new(tempfile::tempfile()?),
            vacant: Vec::new(),
            numbers: 0,
            live: Bytes::ZERO,
            unpooled: Bytes::ZERO,
        })
    }

    pub fn fail(&mut self) {
        self.facts.failures.push(self.facts.events);
    }

    /// `None` for a block that takes no memory of its own.
    pub fn allocate(
        &mut self,
        size: Bytes,
        allocator: Allocator,
        time: Duration,
    ) -> io::Result<Option<Block>> {
        if size == Bytes::ZERO || allocator == Allocator::WithinReserve {
            return Ok(None);
        }
        let number = self.vacant.pop().unwrap_or(self.numbers);
        self.numbers = self.numbers.max(number + 1);
        self.live += size;
        let (facts, is_pooled) = (&mut self.facts, allocator == Allocator::Pooled);
        facts.peak_live = facts.peak_live.max(self.live);
        if is_pooled {
            let power = size.0.next_power_of_two().ilog2() as usize;
            facts.pooled_allocations += 1;
            facts.sizes.resize(facts.sizes.len().max(power + 1), 0);
            facts.sizes[power] += 1;
        } else {
            self.unpooled += size;
            facts.peak_unpooled = facts.peak_unpooled.max(self.unpooled);
        }
        let block = Block {
            number,
            size,
            is_pooled,
        };
        self.write(block, size, time).map(|()| Some(block))
    }

    pub fn free(&mut self, block: Block, time: Duration) -> io::Result<()> {
        self.live -= block.size;
        if !block.is_pooled {
            self.unpooled -= block.size;
        }
        self.vacant.push(block.number);
        self.write(block, Bytes::ZERO, time)
    }

    fn write(&mut self, block: Block, size: Bytes, time: Duration) -> io::Result<()> {
        self.facts.events += 1;
        self.facts.pooled_events += u64::from(block.is_pooled);
        let name = (block.number as u64) << 1 | u64::from(block.is_pooled);
        let words = [name, size.0, time.as_micros() as u64].map(u64::to_le_bytes);
        self.spool.write_all(words.as_flattened())
    }

    pub fn finish(self, device: Option<u8>, duration: Option<Duration>) -> io::Result<DeviceLog> {
        Ok(DeviceLog {
            device,
            facts: Facts {
                duration,
                ..self.facts
            },
            spool: self.spool.into_inner()?,
        })
    }
}
