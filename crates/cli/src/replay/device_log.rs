//! One device's events, kept in a temporary file that each replay streams through.

use cuota_policy::Bytes;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The slot is a small index that another block takes over once this one is freed.
    pub slot: usize,
    pub size: Bytes,
    pub is_pooled: bool,
}

impl Block {
    pub fn unpooled_size(self) -> Bytes {
        Bytes(if self.is_pooled { 0 } else { self.size.0 })
    }
}

pub struct Event {
    pub block: Block,
    pub is_free: bool,
    /// The time is counted from the log's first row.
    pub time: Duration,
}

#[derive(Debug, Default)]
pub struct Stats {
    pub events: u64,
    pub pooled_events: u64,
    pub slots: usize,
    pub peak_live: Bytes,
    pub peak_unpooled: Bytes,
    /// The log has a duration only if every row has a time, and the times are in order.
    pub duration: Option<Duration>,
    /// `sizes[n]` counts the pooled allocations whose size rounds up to two to the power of `n`.
    pub sizes: Vec<u64>,
    /// Each call that failed in the recorded run is listed by the number of events before it.
    pub failures: Vec<u64>,
}

pub struct DeviceLog {
    /// The device is `None` in a log that names no devices.
    pub device: Option<u8>,
    pub stats: Stats,
    file: BufWriter<File>,
    free_slots: Vec<usize>,
    live: Bytes,
    unpooled: Bytes,
}

impl DeviceLog {
    pub fn new(device: Option<u8>) -> io::Result<Self> {
        Ok(Self {
            device,
            stats: Stats::default(),
            file: BufWriter::new(tempfile::tempfile()?),
            free_slots: Vec::new(),
            live: Bytes::ZERO,
            unpooled: Bytes::ZERO,
        })
    }

    pub fn allocate(&mut self, size: Bytes, is_pooled: bool, time: Duration) -> io::Result<Block> {
        let stats = &mut self.stats;
        let slot = self.free_slots.pop().unwrap_or(stats.slots);
        let block = Block {
            slot,
            size,
            is_pooled,
        };
        self.live += size;
        self.unpooled += block.unpooled_size();
        stats.slots = stats.slots.max(slot + 1);
        stats.peak_live = stats.peak_live.max(self.live);
        stats.peak_unpooled = stats.peak_unpooled.max(self.unpooled);
        if is_pooled {
            let power = size.0.next_power_of_two().ilog2() as usize;
            stats.sizes.resize(stats.sizes.len().max(power + 1), 0);
            stats.sizes[power] += 1;
        }
        self.write(block, false, time).map(|()| block)
    }

    pub fn free(&mut self, block: Block, time: Duration) -> io::Result<()> {
        self.live -= block.size;
        self.unpooled -= block.unpooled_size();
        self.free_slots.push(block.slot);
        self.write(block, true, time)
    }

    fn write(&mut self, block: Block, is_free: bool, time: Duration) -> io::Result<()> {
        self.stats.events += 1;
        self.stats.pooled_events += u64::from(block.is_pooled);
        let tag = (block.slot as u64) << 2 | u64::from(is_free) << 1 | u64::from(block.is_pooled);
        let words = [tag, block.size.0, time.as_micros() as u64].map(u64::to_le_bytes);
        self.file.write_all(words.as_flattened())
    }

    /// Ends the writing, so that [`Self::events`] can be called.
    pub fn finish(mut self, duration: Option<Duration>) -> io::Result<Self> {
        self.stats.duration = duration;
        self.file.flush().map(|()| self)
    }

    pub fn events(&self) -> io::Result<impl Iterator<Item = io::Result<Event>>> {
        let mut file = BufReader::new(self.file.get_ref());
        file.rewind()?;
        Ok((0..self.stats.events).map(move |_| {
            let mut words = [[0; 8]; 3];
            file.read_exact(words.as_flattened_mut())?;
            let [tag, size, micros] = words.map(u64::from_le_bytes);
            let (slot, size, is_pooled) = ((tag >> 2) as usize, Bytes(size), tag & 1 != 0);
            Ok(Event {
                block: Block {
                    slot,
                    size,
                    is_pooled,
                },
                is_free: tag & 2 != 0,
                time: Duration::from_micros(micros),
            })
        }))
    }
}
