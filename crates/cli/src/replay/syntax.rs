//! The lines of a log: RMM's CSV or cuota's, also as a spreadsheet saves it, or `a ID BYTES` and `f ID`.
//!
//! Lines are split one by one, and not by a CSV reader, because a log may be mixed with a program's other
//! output, where one stray quote would make such a reader swallow the rows after it.

use cuota_policy::Bytes;
use std::time::Duration;

/// No GPU comes near this size, and the model's address space holds several such blocks.
const LARGEST_REQUEST: Bytes = Bytes::gib(1024);

/// A block is identified by the log's own number for it, a pointer or an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate(u64, Bytes),
    Free(u64),
    Failure,
}

/// How a block takes part in a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    /// The block goes through the pool that is being tried.
    Pooled,
    /// The block counts against the limit at its recorded size, as a context or `cuMemCreate` does.
    Unpooled,
    /// The block lies in a stream-ordered pool, whose whole reserve has rows of its own.
    WithinReserve,
}

/// A field is `None` in a log that lacks its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub action: Action,
    /// The time is counted from midnight.
    pub time: Option<Duration>,
    pub device: Option<u8>,
    pub allocator: Option<Allocator>,
}

impl Row {
    pub fn untimed(action: Action, device: Option<u8>) -> Self {
        Self {
            action,
            time: None,
            device,
            allocator: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    /// Whether the columns were inferred from a row, because no header came before it.
    is_inferred: bool,
    delimiter: char,
    count: usize,
    time: Option<usize>,
    action: usize,
    pointer: usize,
    size: usize,
    device: Option<usize>,
    allocator: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Csv(Columns),
    /// Each line is `a ID BYTES` or `f ID`.
    Simple,
}

const ACTIONS: [&str; 3] = ["allocate", "free", "allocate failure"];
const RMM_HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream";
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

impl Syntax {
    /// Recognises the syntax of a log whose header, or first event, is `line`.
    pub fn of(line: &str) -> Option<Self> {
        let header = DELIMITERS.iter().find_map(|it| Columns::of(line, *it));
        let mut words = words(line);
        let is_simple = matches!(words.next(), Some("a" | "f" | "A" | "F"))
            && words.next().is_some_and(|id| id.parse::<u64>().is_ok());
        let columns = header.or_else(|| Columns::of_row(line));
        columns.map(Self::Csv).or(is_simple.then_some(Self::Simple))
    }

    /// Returns `Ok(None)` for a line with no event in it. An error is a message for the user.
    pub fn read(&self, line: &str) -> Result<Option<Row>, String> {
        let row = match self {
            Self::Csv(columns) => columns.read(line),
            Self::Simple => simple_event(line).map(|action| Some(Row::untimed(action, None))),
        };
        // The line is tried as a row first, since a spreadsheet may have put `#N/A` in its first cell.
        let is_comment = || words(line).next().is_none_or(|word| word.starts_with('#'));
        row.or_else(|cause| if is_comment() { Ok(None) } else { Err(cause) })
    }

    /// Whether a line that cannot be read is a program's other output, rather than a damaged row.
    pub fn is_other_output(&self, line: &str) -> bool {
        matches!(self, Self::Csv(columns) if !columns.resembles_row(line))
    }

    /// Whether a line that parses could still have lost an end that matters: the last digits of a
    /// number, or the `-block` of `async-block`.
    pub fn may_be_cut(&self, line: &str) -> bool {
        let Self::Csv(columns) = self else {
            return true;
        };
        let numbers = [Some(columns.size), Some(columns.pointer), columns.device];
        numbers.contains(&Some(columns.count - 1)) || line.ends_with("async")
    }
}

impl Columns {
    fn of(line: &str, delimiter: char) -> Option<Self> {
        let names: Vec<&str> = fields(line, delimiter).collect();
        let column = |name| names.iter().position(|it| it.eq_ignore_ascii_case(name));
        Some(Self {
            is_inferred: false,
            delimiter,
            count: names.iter().rposition(|name| !name.is_empty())? + 1,
            time: column("time"),
            action: column("action")?,
            pointer: column("pointer")?,
            size: column("size")?,
            device: column("device"),
            allocator: column("allocator"),
        })
    }

    /// Infers the columns from a row, for a log that has lost its header.
    fn of_row(line: &str) -> Option<Self> {
        let mut columns = match fields(from_time_on(line)?, ',').count() {
            8 => Self::of(&format!("{RMM_HEADER},Device,Allocator"), ','),
            _ => Self::of(RMM_HEADER, ','),
        }?;
        columns.is_inferred = true;
        Some(columns)
    }

    fn resembles_row(&self, line: &str) -> bool {
        let fields: Vec<&str> = fields(line, self.delimiter).collect();
        let is_action = |field: &&str| ACTIONS.iter().any(|it| it.eq_ignore_ascii_case(field));
        let is_address = |field: &&str| field.starts_with("0x") && pointer(field).is_ok();
        let in_place = fields.len() == self.count
            && (is_action(&fields[self.action]) || is_address(&fields[self.pointer]));
        in_place || (fields.iter().any(is_action) && fields.iter().any(is_address))
    }

    fn read(&self, line: &str) -> Result<Option<Row>, String> {
        let is_rmm_order = (self.delimiter, self.time, self.action) == (',', Some(1), 2)
            && self.pointer.min(self.size) > 2
            && ![self.device, self.allocator].contains(&Some(0));
        let unprefixed = is_rmm_order.then(|| from_time_on(line)).flatten();
        let fields: Vec<&str> = fields(unprefixed.unwrap_or(line), self.delimiter).collect();
        let (found, count) = (fields.len(), self.count);
        if found < count || fields[count..].iter().any(|field| !field.is_empty()) {
            let source = match self.is_inferred {
                true => "no header names Action, Pointer and Size; the usual layout",
                false => "the header",
            };
            return Err(format!("{source} has {count} fields, and this row {found}"));
        }
        let pointer = || pointer(fields[self.pointer]);
        let action = match fields[self.action].to_ascii_lowercase().as_str() {
            "allocate" => Action::Allocate(pointer()?, size(fields[self.size], self.delimiter)?),
            "free" => Action::Free(pointer()?),
            "allocate failure" => Action::Failure,
            // Logs that were joined repeat the header.
            "action" => return Ok(None),
            other => {
                let actions = "allocate, free or allocate failure";
                return Err(format!("the action {other:?} is not {actions}"));
            }
        };
        // RMM logs requests for no bytes, which get the null pointer.
        if matches!(action, Action::Allocate(0, Bytes::ZERO) | Action::Free(0)) {
            return Ok(None);
        }
        let field = |column: Option<usize>| Some(fields[column?]);
        Ok(Some(Row {
            action,
            time: field(self.time).and_then(time_of_day),
            device: field(self.device).map(device).transpose()?,
            allocator: field(self.allocator).map(allocator).transpose()?,
        }))
    }
}

/// Finds a row as RMM writes it, and returns it from the comma before its time. That leaves out the
/// thread, and with it whatever a logger or the program has put at the start of the line.
fn from_time_on(line: &str) -> Option<&str> {
    let mut tails = line.match_indices(',').map(|(comma, _)| &line[comma..]);
    tails.find(|tail| {
        let mut fields = tail.split(',').skip(1);
        fields.next().and_then(time_of_day).is_some()
            && fields.next().is_some_and(|it| ACTIONS.contains(&it))
    })
}

fn fields(line: &str, delimiter: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let split = line.split(move |character| {
        quoted ^= character == '"';
        character == delimiter && !quoted
    });
    let unquoted = split.map(|field| field.trim().trim_matches('"'));
    // A spreadsheet marks a cell as text with a leading apostrophe.
    unquoted.map(|field| field.trim_start_matches('\'').trim())
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    let is_separator = |it: char| it.is_whitespace() || it == '"' || DELIMITERS.contains(&it);
    line.split(is_separator).filter(|word| !word.is_empty())
}

fn simple_event(line: &str) -> Result<Action, String> {
    let event = line.split_once('#').map_or(line, |(event, _comment)| event);
    let id = |id: &str| {
        id.parse()
            .map_err(|_| format!("the id {id:?} is not a whole number"))
    };
    match words(event).collect::<Vec<_>>()[..] {
        ["a" | "A", block, bytes] => Ok(Action::Allocate(id(block)?, size(bytes, ' ')?)),
        ["f" | "F", block] => Ok(Action::Free(id(block)?)),
        _ => Err("expected `a ID BYTES` or `f ID`".into()),
    }
}

fn device(text: &str) -> Result<u8, String> {
    let number = text.parse().or_else(|_| formatted_number(text, ' '));
    let ordinal = number.ok().and_then(|number| number.try_into().ok());
    ordinal.ok_or_else(|| format!("the device {text:?} is not a number from 0 to 255"))
}

fn allocator(text: &str) -> Result<Allocator, String> {
    match text.to_ascii_lowercase().as_str() {
        "linear" => Ok(Allocator::Pooled),
        "context" | "vmm" | "async" | "graph" | "ipc" => Ok(Allocator::Unpooled),
        "async-block" => Ok(Allocator::WithinReserve),
        _ => Err(format!(
            "the allocator {text:?} is not linear, context, vmm, async, async-block, graph or ipc"
        )),
    }
}

fn pointer(text: &str) -> Result<u64, String> {
    let number = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None if text == "(nil)" => Ok(0),
        None => text.parse(),
    };
    number.map_err(|_| format!("the pointer {text:?} is not an address such as 0x7f3a00000000"))
}

fn size(text: &str, delimiter: char) -> Result<Bytes, String> {
    let size = text.parse().or_else(|_| formatted_number(text, delimiter));
    checked_size(size.map_err(|cause| format!("the size {text:?} {cause}"))?)
}

pub fn checked_size(size: u64) -> Result<Bytes, String> {
    match Bytes(size) > LARGEST_REQUEST {
        true => Err(format!(
            "the size {size} is above the {LARGEST_REQUEST} that can be replayed"
        )),
        false => Ok(Bytes(size)),
    }
}

/// Reads a whole number that a spreadsheet has given thousands separators or decimals.
fn formatted_number(text: &str, delimiter: char) -> Result<u64, &'static str> {
    if text.to_ascii_lowercase().contains("e+") {
        return Err("has been rounded by a spreadsheet; format the column as a plain number");
    }
    let is_mark = |character: char| ".,'’_".contains(character) || character.is_whitespace();
    let mut groups: Vec<&str> = text.split(is_mark).collect();
    let marks: Vec<&str> = text.matches(is_mark).collect();
    if let [.., mark @ ("." | ",")] = marks[..]
        && let [first, .., last] = groups[..]
        && last.bytes().all(|digit| digit == b'0')
        && marks.iter().filter(|other| **other == mark).count() == 1
    {
        if last.len() != 3 || first.len() > 3 || marks.len() > 1 {
            groups.pop();
        } else if (mark, delimiter) != (",", ',') {
            return Err("could have thousands or decimals; format the column as a plain number");
        }
    }
    let grouped = groups.len() == 1
        || (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    let number = groups.concat().parse().ok().filter(|_| grouped);
    number.ok_or("is not a whole number of bytes")
}

/// Returns `None` for what a spreadsheet leaves of a time, such as `07:21.5`.
fn time_of_day(text: &str) -> Option<Duration> {
    let (hours, rest) = text.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':')?;
    let number = |text: &str| text.parse::<u8>().ok().map(u64::from);
    let whole = Duration::from_secs(number(hours)? * 3600 + number(minutes)? * 60);
    let seconds = seconds.replace(',', ".").parse().ok()?;
    let is_valid = (0.0..61.0).contains(&seconds);
    is_valid.then(|| whole + Duration::from_secs_f64(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formatted_size_is_read_only_where_it_can_mean_one_thing() {
        for text in [
            "1048576",
            "1,048,576",
            "1.048.576",
            "1\u{a0}048\u{a0}576",
            "1048576.0",
            "1.048.576,00",
        ] {
            assert_eq!(size(text, ';'), Ok(Bytes::mib(1)), "{text}");
        }
        assert_eq!(size("1.024", ';'), Ok(Bytes(1024)));
        assert_eq!(size("512,000", ','), Ok(Bytes(512_000)));
        assert_eq!(size("4096.000", ','), Ok(Bytes(4096)));
        for text in [
            "512.000",
            "512,000",
            "1.07E+09",
            "1.5",
            "-4",
            "",
            ".",
            "12,34",
            "99999999999999",
        ] {
            assert!(size(text, ';').is_err(), "{text}");
        }
    }
}
