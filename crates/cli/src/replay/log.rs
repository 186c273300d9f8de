//! Reads a log once, from a file or a pipe, and sorts its events by device.

use super::device_log::{Block, DeviceLog};
use super::snapshot;
use super::syntax::{Action, Allocator, Row, Syntax};
use crate::error::{Error, Result};
use cuota_policy::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use std::collections::{BTreeMap, HashMap, btree_map::Entry};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::time::Duration;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A program's other output can have long lines, such as a Java class path.
const LONGEST_LINE: usize = 1 << 24;
/// An unfinished last line this long cannot be a row that was cut short.
const LONGEST_ROW: usize = 1 << 16;
/// This many lines of titles, notes and other output may stand above the header or the first row.
const LONGEST_PREAMBLE: u64 = 1_000_000;
/// Further down, a line such as `a 5` is more likely to be other output than the first event.
const LONGEST_SIMPLE_PREAMBLE: u64 = 100;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Threads write their rows a little out of order.
const JITTER: Duration = Duration::from_secs(1);

pub struct Log {
    pub devices: Vec<DeviceLog>,
    /// Whether the log records contexts and every allocator, as RMM's logs and cuota's older ones do not.
    pub has_every_allocator: bool,
    pub is_cut_short: bool,
    pub warnings: Vec<String>,
}

impl Log {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut input = BufReader::new(input);
        let bytes: Box<dyn Read> = match input.fill_buf()?.starts_with(&GZIP_MAGIC) {
            true => Box::new(MultiGzDecoder::new(input)),
            false => Box::new(input),
        };
        let mut bytes = BufReader::new(bytes);
        let mut recorder = Recorder::default();
        if bytes.fill_buf().is_ok_and(snapshot::is_pickle) {
            for row in snapshot::read(bytes)? {
                recorder.record(row)?;
            }
        } else {
            let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
            recorder.read(BufReader::new(text))?;
        }
        recorder.finish()
    }
}

/// Reads up to any kind of line end, and returns whether there was one. CR LF counts once.
fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    while line.len() < LONGEST_LINE {
        let buffer = text.fill_buf()?;
        if buffer.is_empty() && line.len() >= LONGEST_ROW {
            break;
        } else if buffer.is_empty() {
            return Ok(false);
        }
        let end = buffer.iter().position(|byte| b"\r\n".contains(byte));
        let (len, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
        line.extend_from_slice(&buffer[..len]);
        text.consume(len + usize::from(ending.is_some()));
        if ending == Some(b'\r') && text.fill_buf().is_ok_and(|rest| rest.starts_with(b"\n")) {
            text.consume(1);
        }
        if ending.is_some() {
            return Ok(true);
        }
    }
    Err(io::Error::other("too long for a line of a log"))
}

/// Flaws in a log that get a warning and do not stop the replay. Warnings come in this order.
const FLAWS: [&str; 4] = [OTHER_OUTPUT, BACKWARD_TIME, UNKNOWN_FREE, MISSING_FREE];
const OTHER_OUTPUT: &str = "a line that is not a row is left out";
const BACKWARD_TIME: &str =
    "time runs backwards, or skips half a day; sorted rows give a wrong result";
const UNKNOWN_FREE: &str = "a free of a block that is not live is left out";
const MISSING_FREE: &str = "a live block is allocated again, and taken to have been freed";

#[derive(Default)]
struct Recorder {
    devices: BTreeMap<Option<u8>, DeviceLog>,
    line: u64,
    /// Live blocks are keyed by device and pointer. One that takes no memory of its own is `None`.
    blocks: HashMap<(Option<u8>, u64), Option<Block>>,
    has_every_allocator: bool,
    time_of_day: Option<Duration>,
    elapsed: Duration,
    has_bad_times: bool,
    cut_short: Option<String>,
    /// Maps each flaw to its first line and its count.
    flaws: HashMap<&'static str, (u64, u64)>,
}

impl Recorder {
    fn read(&mut self, mut text: impl BufRead) -> Result {
        let (mut bytes, mut found, mut preamble) = (Vec::new(), None, 0);
        let mut has_end = true;
        while has_end {
            self.line += 1;
            has_end = match read_line(&mut text, &mut bytes) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.cut_short("the compressed data ends early, so the rest is left out");
                    break;
                }
                read => read.map_err(|error| self.error(error))?,
            };
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_matches(['\0', '\u{1a}', '\u{feff}']);
            let is_likely = |it: &_| *it != Syntax::Simple || preamble <= LONGEST_SIMPLE_PREAMBLE;
            found = found.or_else(|| Syntax::of(line).filter(is_likely));
            let Some(syntax) = found else {
                preamble += u64::from(!line.starts_with('#'));
                if has_end && preamble <= LONGEST_PREAMBLE {
                    continue;
                }
                return Err(Error::new(
                    "found neither a header with Action, Pointer and Size, nor a row of RMM's, nor a line `a ID BYTES`",
                ));
            };
            match syntax.read(line) {
                Ok(None) => {}
                Ok(Some(row)) => {
                    self.record(row)?;
                    if !has_end && syntax.may_be_cut(line) {
                        self.cut_short("the last line has no end; it is taken as it stands");
                    }
                }
                Err(cause) if !has_end => {
                    self.cut_short(&format!("the last line is left out: {cause}"))
                }
                Err(_) if syntax.is_other_output(line) => self.note(OTHER_OUTPUT),
                Err(cause) => return Err(self.error(cause)),
            }
        }
        Ok(())
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(format_args!("line {}: {cause}", self.line))
    }

    fn note(&mut self, flaw: &'static str) {
        self.flaws.entry(flaw).or_insert((self.line, 0)).1 += 1;
    }

    fn cut_short(&mut self, how: &str) {
        let line = self.line;
        self.cut_short = Some(format!("line {line}: the log looks cut short: {how}"));
    }

    fn record(&mut self, row: Row) -> Result {
        self.advance_clock(row.time);
        self.has_every_allocator = row.allocator.is_some();
        let written = self.write(row);
        written.map_err(|error| Error::at(&std::env::temp_dir())(error))
    }

    fn write(&mut self, row: Row) -> io::Result<()> {
        let log = match self.devices.entry(row.device) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(DeviceLog::new(row.device)?),
        };
        let (Action::Allocate(pointer, _) | Action::Free(pointer)) = row.action else {
            log.stats.failures.push(log.stats.events);
            return Ok(());
        };
        let live = self.blocks.remove(&(row.device, pointer));
        if let Some(Some(block)) = live {
            log.free(block, self.elapsed)?;
        }
        if let Action::Allocate(_, size) = row.action {
            let takes_memory =
                size > Bytes::ZERO && row.allocator != Some(Allocator::WithinReserve);
            let is_pooled = row.allocator != Some(Allocator::Unpooled);
            let block = takes_memory.then(|| log.allocate(size, is_pooled, self.elapsed));
            self.blocks
                .insert((row.device, pointer), block.transpose()?);
        }
        match (row.action, live) {
            (Action::Allocate(..), Some(_)) => self.note(MISSING_FREE),
            (Action::Free(_), None) => self.note(UNKNOWN_FREE),
            _ => {}
        }
        Ok(())
    }

    fn advance_clock(&mut self, time: Option<Duration>) {
        self.has_bad_times |= time.is_none();
        let Some(time) = time else { return };
        // Times have no date, so a step is measured forwards round the clock.
        let step = (time + DAY).saturating_sub(self.time_of_day.unwrap_or(time));
        let step = Duration::from_micros((step.as_micros() % DAY.as_micros()) as u64);
        if step < DAY - JITTER {
            (self.time_of_day, self.elapsed) = (Some(time), self.elapsed + step);
            if step > DAY / 2 {
                self.note(BACKWARD_TIME);
                self.has_bad_times = true;
            }
        }
    }

    fn finish(self) -> Result<Log> {
        if self.devices.values().all(|log| log.stats.events == 0) {
            return Err(Error::new("the log holds no allocation"));
        }
        let duration = Some(self.elapsed).filter(|it| !it.is_zero() && !self.has_bad_times);
        let devices = self.devices.into_values().map(|log| log.finish(duration));
        let flaws = FLAWS.into_iter().filter_map(|flaw| {
            let (line, count) = self.flaws.get(flaw)?;
            Some(format!("line {line}: {flaw} ({count} in all)"))
        });
        Ok(Log {
            devices: devices.collect::<io::Result<_>>()?,
            has_every_allocator: self.has_every_allocator,
            is_cut_short: self.cut_short.is_some(),
            warnings: self.cut_short.into_iter().chain(flaws).collect(),
        })
    }
}
