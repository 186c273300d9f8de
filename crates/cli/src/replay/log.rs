//! Reads a log once, from a file or a pipe, into a temporary file that each replay streams through.

use super::syntax::{Action, Row, Syntax};
use crate::error::{Error, Result};
use cuota_policy::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, Write};
use std::time::Duration;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const LONGEST_LINE: usize = 1 << 16;
/// How many lines of titles and notes may stand above the header.
const LONGEST_PREAMBLE: u64 = 100;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Threads write their rows a little out of order.
const JITTER: Duration = Duration::from_secs(1);

/// Live blocks have small numbers, which are used again.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    Allocate(usize, Bytes),
    Free(usize),
}

#[derive(Debug, Default)]
pub struct Facts {
    pub events: u64,
    pub allocations: u64,
    pub peak_live: Bytes,
    /// From the first event to the last, if every row has a time and they are in order.
    pub duration: Option<Duration>,
    /// Allocations by size: each count is for sizes up to two to the power of its index.
    pub sizes: Vec<u64>,
    /// For each allocation that failed in the recorded run, how many events came before it.
    pub failures: Vec<u64>,
    pub warnings: Vec<String>,
}

pub struct Log {
    pub facts: Facts,
    spool: File,
}

impl Log {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut input = BufReader::new(input);
        let bytes: Box<dyn Read> = match input.fill_buf()?.starts_with(&GZIP_MAGIC) {
            true => Box::new(MultiGzDecoder::new(input)),
            false => Box::new(input),
        };
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
        let mut recorder = Recorder::new()?;
        recorder.read(BufReader::new(text))?;
        recorder.finish()
    }

    /// Each event, with the time since the first.
    pub fn events(&self) -> io::Result<impl Iterator<Item = io::Result<(Event, Duration)>>> {
        let mut spool = BufReader::new(&self.spool);
        spool.rewind()?;
        Ok((0..self.facts.events).map(move |_| {
            let mut words = [[0; 8]; 3];
            spool.read_exact(words.as_flattened_mut())?;
            let [block, size, micros] = words.map(u64::from_le_bytes);
            let event = match size {
                0 => Event::Free(block as usize),
                _ => Event::Allocate(block as usize, Bytes(size)),
            };
            Ok((event, Duration::from_micros(micros)))
        }))
    }
}

/// Reads up to any kind of line end, and returns whether there was one. CR LF counts once.
fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    while line.len() < LONGEST_LINE {
        let buffer = text.fill_buf()?;
        if buffer.is_empty() {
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

struct Recorder {
    facts: Facts,
    spool: BufWriter<File>,
    line: u64,
    /// By the log's name for it, each live block's number and size. Empty blocks have no number.
    blocks: HashMap<u64, Option<(usize, Bytes)>>,
    vacant: Vec<usize>,
    numbers: usize,
    live: Bytes,
    latest: Option<Duration>,
    unknown_frees: Oddity,
    missing_frees: Oddity,
    backward_times: Oddity,
}

impl Recorder {
    fn new() -> Result<Self> {
        let spool = tempfile::tempfile().map_err(Error::at(&std::env::temp_dir()))?;
        Ok(Self {
            facts: Facts {
                duration: Some(Duration::ZERO),
                ..Facts::default()
            },
            spool: BufWriter::new(spool),
            line: 0,
            blocks: HashMap::new(),
            vacant: Vec::new(),
            numbers: 0,
            live: Bytes::ZERO,
            latest: None,
            unknown_frees: Oddity::default(),
            missing_frees: Oddity::default(),
            backward_times: Oddity::default(),
        })
    }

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
            syntax = syntax.or_else(|| Syntax::of(line));
            preamble += u64::from(syntax.is_none() && !line.starts_with('#'));
            match syntax.map(|syntax| (syntax.read(line), syntax.ends_in_a_figure())) {
                None if whole && preamble <= LONGEST_PREAMBLE => {}
                None => {
                    return Err(Error::new(
                        "found neither a header with Action, Pointer and Size nor a line `a ID BYTES`",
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
        self.facts.warnings.push(warning);
        Ok(())
    }

    fn record(&mut self, row: Row) -> io::Result<()> {
        self.advance_clock(row.time);
        match row.action {
            Action::Failure => self.facts.failures.push(self.facts.events),
            Action::Free(name) => match self.blocks.remove(&name) {
                Some(block) => self.free(block)?,
                None => self.unknown_frees.note(self.line),
            },
            Action::Allocate(name, size) => {
                if let Some(block) = self.blocks.remove(&name) {
                    self.missing_frees.note(self.line);
                    self.free(block)?;
                }
                let block = (size > Bytes::ZERO)
                    .then(|| self.allocate(size))
                    .transpose()?;
                self.blocks.insert(name, block);
            }
        }
        Ok(())
    }

    fn allocate(&mut self, size: Bytes) -> io::Result<(usize, Bytes)> {
        let number = self.vacant.pop().unwrap_or(self.numbers);
        self.numbers = self.numbers.max(number + 1);
        self.live += size;
        let (facts, power) = (&mut self.facts, size.0.next_power_of_two().ilog2() as usize);
        facts.peak_live = facts.peak_live.max(self.live);
        facts.allocations += 1;
        facts.sizes.resize(facts.sizes.len().max(power + 1), 0);
        facts.sizes[power] += 1;
        self.write(number, size).map(|()| (number, size))
    }

    fn free(&mut self, block: Option<(usize, Bytes)>) -> io::Result<()> {
        let Some((number, size)) = block else {
            return Ok(());
        };
        self.live -= size;
        self.vacant.push(number);
        self.write(number, Bytes::ZERO)
    }

    fn write(&mut self, number: usize, size: Bytes) -> io::Result<()> {
        self.facts.events += 1;
        let micros = self.facts.duration.unwrap_or_default().as_micros() as u64;
        let words = [number as u64, size.0, micros].map(u64::to_le_bytes);
        self.spool.write_all(words.as_flattened())
    }

    fn advance_clock(&mut self, time: Option<Duration>) {
        let Some(time) = time else {
            self.facts.duration = None;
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
        self.facts.duration = self.facts.duration.map(|so_far| so_far + ahead);
        if ahead > DAY / 2 {
            self.backward_times.note(self.line);
            self.facts.duration = None;
        }
    }

    fn finish(mut self) -> Result<Log> {
        if self.facts.allocations == 0 {
            return Err(Error::new("the log holds no allocation"));
        }
        let warnings = [
            self.backward_times.warning(
                "time runs backwards, or skips half a day; sorted rows give a wrong result",
            ),
            self.unknown_frees
                .warning("a free of a block that is not live is left out"),
            self.missing_frees
                .warning("a live block is allocated again, and taken to have been freed"),
        ];
        self.facts.warnings.extend(warnings.into_iter().flatten());
        self.facts.duration.take_if(|duration| duration.is_zero());
        let spool = self
            .spool
            .into_inner()
            .map_err(|error| error.into_error())?;
        Ok(Log {
            facts: self.facts,
            spool,
        })
    }
}
