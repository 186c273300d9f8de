//! Reads a log once, from a file or a pipe, and sorts its events by device.

use super::device_log::{Block, DeviceLog, Writer};
use super::snapshot;
use super::syntax::{Action, Allocator, Row, Syntax};
use crate::error::{Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::time::Duration;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A program's other output can have long lines, such as a Java class path.
const LONGEST_LINE: usize = 1 << 24;
/// Without a line end, this much cannot be a row that was cut short.
const LONGEST_ROW: usize = 1 << 16;
/// How many lines of titles, notes and other output may stand above the header or the first row.
const LONGEST_PREAMBLE: u64 = 1_000_000;
/// Further down, a line such as `a 5` is more likely to be other output than the first event.
const LONGEST_LETTERED_PREAMBLE: u64 = 100;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Threads write their rows a little out of order.
const JITTER: Duration = Duration::from_secs(1);

pub struct Log {
    pub devices: Vec<DeviceLog>,
    /// Whether it records contexts and every allocator, as RMM's logs and cuota's older ones do not.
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
        let mut recorder = Recorder {
            duration: Some(Duration::ZERO),
            ..Recorder::default()
        };
        if bytes.fill_buf().is_ok_and(snapshot::is_pickle) {
            for row in snapshot::read(bytes)? {
                recorder
                    .record(row)
                    .map_err(Error::at(&std::env::temp_dir()))?;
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
        if buffer.is_empty() {
            if line.len() >= LONGEST_ROW {
                break;
            }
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

/// Something odd that does not stop the replay: how often, and on which line first.
#[derive(Default)]
struct Oddity(Option<(u64, u64)>);

impl Oddity {
    fn note(&mut self, line: u64) {
        self.0.get_or_insert((line, 0)).1 += 1;
    }

    fn warning(&self, what: &str) -> Option<String> {
        self.0
            .map(|(line, count)| format!("line {line}: {what} ({count} in all)"))
    }
}

#[derive(Default)]
struct Recorder {
    devices: BTreeMap<Option<u8>, Writer>,
    line: u64,
    /// Live blocks, by their device and the log's name for them. `None` takes no memory.
    blocks: HashMap<(Option<u8>, u64), Option<Block>>,
    has_every_allocator: bool,
    latest: Option<Duration>,
    duration: Option<Duration>,
    cut_short: Option<String>,
    other_output: Oddity,
    unknown_frees: Oddity,
    missing_frees: Oddity,
    backward_times: Oddity,
}

impl Recorder {
    fn read(&mut self, mut text: impl BufRead) -> Result {
        let (mut bytes, mut syntax, mut preamble) = (Vec::new(), None, 0);
        loop {
            self.line += 1;
            let whole = match read_line(&mut text, &mut bytes) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return self
                        .cut_short("the compressed data ends early, so the rest is left out");
                }
                read => read.map_err(|error| self.error(error))?,
            };
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_matches(['\0', '\u{1a}', '\u{feff}']);
            syntax = syntax.or_else(|| {
                Syntax::of(line).filter(|syntax| {
                    *syntax != Syntax::Letters || preamble <= LONGEST_LETTERED_PREAMBLE
                })
            });
            preamble += u64::from(syntax.is_none() && !line.starts_with('#'));
            match syntax.map(|syntax| (syntax.read(line), syntax.ends_in_a_figure())) {
                None if whole && preamble <= LONGEST_PREAMBLE => {}
                None => {
                    return Err(Error::new(
                        "found neither a header with Action, Pointer and Size, nor a row of RMM's, nor a line `a ID BYTES`",
                    ));
                }
                Some((Ok(None), _)) => {}
                Some((Ok(Some(row)), fragile)) => {
                    self.record(row).map_err(Error::at(&std::env::temp_dir()))?;
                    if fragile && !whole {
                        return self
                            .cut_short("the last line has no end; it is taken as it stands");
                    }
                }
                Some((Err(_), _))
                    if whole && syntax.is_some_and(|syntax| syntax.is_other_output(line)) =>
                {
                    self.other_output.note(self.line);
                }
                Some((Err(cause), _)) if whole => return Err(self.error(cause)),
                Some((Err(cause), _)) => {
                    return self.cut_short(&format!("the last line is left out: {cause}"));
                }
            }
            if !whole {
                return Ok(());
            }
        }
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(format_args!("line {}: {cause}", self.line))
    }

    fn cut_short(&mut self, how: &str) -> Result {
        let warning = format!("line {}: the log looks cut short: {how}", self.line);
        self.cut_short = Some(warning);
        Ok(())
    }

    fn record(&mut self, row: Row) -> io::Result<()> {
        self.advance_clock(row.time);
        self.has_every_allocator = row.allocator.is_some();
        let time = self.duration.unwrap_or_default();
        let writer = match self.devices.entry(row.device) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Writer::new()?),
        };
        let mut free =
            |block: Option<Block>| block.map_or(Ok(()), |block| writer.free(block, time));
        match row.action {
            Action::Failure => writer.fail(),
            Action::Free(name) => match self.blocks.remove(&(row.device, name)) {
                Some(block) => free(block)?,
                None => self.unknown_frees.note(self.line),
            },
            Action::Allocate(name, size) => {
                if let Some(block) = self.blocks.remove(&(row.device, name)) {
                    self.missing_frees.note(self.line);
                    free(block)?;
                }
                let allocator = row.allocator.unwrap_or(Allocator::Pooled);
                let block = writer.allocate(size, allocator, time)?;
                self.blocks.insert((row.device, name), block);
            }
        }
        Ok(())
    }

    fn advance_clock(&mut self, time: Option<Duration>) {
        let Some(time) = time else {
            self.duration = None;
            return;
        };
        let latest = self.latest.unwrap_or(time);
        // Times have no date, so take the nearer way round the clock.
        let ahead = (time + DAY).saturating_sub(latest).as_micros() % DAY.as_micros();
        let ahead = Duration::from_micros(ahead as u64);
        if DAY - ahead <= JITTER {
            return;
        }
        self.latest = Some(time);
        self.duration = self.duration.map(|so_far| so_far + ahead);
        if ahead > DAY / 2 {
            self.backward_times.note(self.line);
            self.duration = None;
        }
    }

    fn finish(self) -> Result<Log> {
        let duration = self.duration.filter(|duration| !duration.is_zero());
        let devices = self.devices.into_iter();
        let devices: Vec<DeviceLog> = devices
            .map(|(device, writer)| writer.finish(device, duration))
            .collect::<io::Result<_>>()?;
        if devices.iter().all(|device| device.facts.events == 0) {
            return Err(Error::new("the log holds no allocation"));
        }
        let is_cut_short = self.cut_short.is_some();
        let warnings = [
            self.cut_short,
            self.other_output
                .warning("a line that is not a row is left out"),
            self.backward_times.warning(
                "time runs backwards, or skips half a day; sorted rows give a wrong result",
            ),
            self.unknown_frees
                .warning("a free of a block that is not live is left out"),
            self.missing_frees
                .warning("a live block is allocated again, and taken to have been freed"),
        ];
        Ok(Log {
            devices,
            has_every_allocator: self.has_every_allocator,
            is_cut_short,
            warnings: warnings.into_iter().flatten().collect(),
        })
    }
}
