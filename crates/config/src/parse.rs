//! Parsers for values as people type them. The command's flags use them too.

use cuota_policy::Bytes;
use std::path::PathBuf;
use std::time::Duration;

/// What is wrong with a value, and an example of a right one. The caller adds the value itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}; for example {example}")]
pub struct BadValue {
    pub reason: String,
    pub example: &'static str,
}

impl BadValue {
    pub(crate) fn new(reason: impl Into<String>, example: &'static str) -> Self {
        let reason = reason.into();
        Self { reason, example }
    }
}

/// `never` stands for a century, which is still safe to add to an `Instant`.
pub const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Reads `1073741824`, `1.5G` or `512 MiB`, in any letter case. Every unit is a power of 1024.
pub fn size(typed: &str) -> Result<Bytes, BadValue> {
    let bad = |reason| BadValue::new(reason, "8GiB");
    let (number, unit) = split_number(typed).ok_or_else(|| bad("not a size"))?;
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let power = match prefix {
        "" | "byte" | "bytes" => 0,
        "k" | "ki" => 1,
        "m" | "mi" => 2,
        "g" | "gi" => 3,
        "t" | "ti" => 4,
        _ => return Err(bad("not a size: the unit is K, M, G or T")),
    };
    if power == 0 && !number.digits.is_multiple_of(number.scale) {
        return Err(bad("a fraction needs a unit"));
    }
    let bytes = number.times(1 << (10 * power));
    bytes.map(Bytes).ok_or_else(|| bad("too large"))
}

/// Reads a limit over all devices together: a size, or `max`, which is `Bytes::MAX`.
pub fn total(typed: &str) -> Result<Bytes, BadValue> {
    match is_unlimited(typed) {
        true => Ok(Bytes::MAX),
        false => size(typed),
    }
}

pub(crate) fn is_unlimited(typed: &str) -> bool {
    matches!(word(typed).as_str(), "max" | "none" | "unlimited")
}

/// Reads a percentage from 0 to 100, such as `10` or `12.5%`.
pub fn percent(typed: &str) -> Result<f64, BadValue> {
    millionths(typed).map(|share| f64::from(share) / 1e4)
}

/// Reads a percentage as parts per million.
pub(crate) fn millionths(typed: &str) -> Result<u32, BadValue> {
    split_number(typed)
        .filter(|(_, unit)| matches!(unit.as_str(), "" | "%"))
        .and_then(|(number, _)| u32::try_from(number.times(10_000)?).ok())
        .filter(|share| *share <= 1_000_000)
        .ok_or_else(|| BadValue::new("not a percentage from 0 to 100", "25%"))
}

/// Reads `500ms`, `1.5s`, `10 min`, `2h` or `never`. A bare number is seconds.
pub fn duration(typed: &str) -> Result<Duration, BadValue> {
    if matches!(word(typed).as_str(), "never" | "off") {
        return Ok(NEVER);
    }
    let bad = || BadValue::new("not a time in ms, s, m, h or d", "30s");
    let (number, unit) = split_number(typed).ok_or_else(bad)?;
    let unit_ms = match unit.as_str() {
        "ms" | "msec" | "millisecond" | "milliseconds" => 1,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
        "h" | "hr" | "hour" | "hours" => 3_600_000,
        "d" | "day" | "days" => 86_400_000,
        _ => return Err(bad()),
    };
    let micros = number.times(unit_ms * 1000);
    Ok(micros.map_or(NEVER, Duration::from_micros).min(NEVER))
}

/// Reads a time, and `never` as `None`.
pub(crate) fn optional_duration(typed: &str) -> Result<Option<Duration>, BadValue> {
    Ok(Some(duration(typed)?).filter(|time| *time < NEVER))
}

/// Makes a path absolute at once, because the program may change directory later.
pub(crate) fn path(typed: &str) -> Result<PathBuf, BadValue> {
    let bad = |reason: &str| BadValue::new(reason, "/var/tmp/my-cuota");
    if typed.contains(char::REPLACEMENT_CHARACTER) {
        return Err(bad("a path must be UTF-8 text"));
    }
    let path = match typed.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => typed.into(),
    };
    let path = std::path::absolute(path).map_err(|error| bad(&error.to_string()))?;
    // This drops a trailing slash, which would make the system follow a symbolic link.
    Ok(path.components().collect())
}

pub fn switch(typed: &str) -> Result<bool, BadValue> {
    match word(typed).as_str() {
        "1" | "true" | "yes" | "y" | "on" => Ok(true),
        "0" | "false" | "no" | "n" | "off" => Ok(false),
        _ => Err(BadValue::new("not 1 or 0", "1")),
    }
}

/// Splits a list at commas, colons, semicolons and spaces.
pub(crate) fn names(typed: &str) -> Vec<String> {
    let spaced = typed.replace([',', ':', ';'], " ");
    spaced.split_whitespace().map(String::from).collect()
}

/// Reads one of `choices`, in any letter case. An error gives the last choice as its example.
pub(crate) fn choice<T: Copy>(typed: &str, choices: &[(&'static str, T)]) -> Result<T, BadValue> {
    let typed = word(typed);
    let found = choices.iter().find(|(name, _)| *name == typed);
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let example = names.last().copied().unwrap_or_default();
        BadValue::new(format!("not one of {}", names.join(", ")), example)
    })
}

pub(crate) fn word(typed: &str) -> String {
    typed.trim().to_lowercase()
}

/// A decimal number, kept exact: `digits / scale`.
struct Decimal {
    digits: u128,
    scale: u128,
}

impl Decimal {
    fn times(&self, unit: u64) -> Option<u64> {
        u64::try_from(self.digits.checked_mul(unit.into())? / self.scale).ok()
    }
}

/// Returns the number at the start of `typed`, and the rest in lower case.
fn split_number(typed: &str) -> Option<(Decimal, String)> {
    let typed = typed.trim();
    let end = typed.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = typed.split_at(end.unwrap_or(typed.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let decimal = Decimal {
        digits: format!("{whole}{fraction}").parse().ok()?,
        scale: 10u128.checked_pow(fraction.len().try_into().ok()?)?,
    };
    Some((decimal, word(unit)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_a_power_of_1024() {
        for typed in [
            "1.5G",
            "1.5gb",
            " 1.5 GiB\r\n",
            "1536Mi",
            "1536\u{a0}m",
            "1610612736",
            "1610612736 B",
        ] {
            assert_eq!(size(typed), Ok(Bytes::mib(1536)), "{typed:?}");
        }
        assert_eq!(size(".5T"), Ok(Bytes::gib(512)));
    }

    #[test]
    fn what_is_not_clearly_a_size_is_refused() {
        let huge = "9".repeat(60);
        for typed in [
            "",
            "G",
            ".",
            "-1G",
            "1,5G",
            "1.2.3G",
            "8GG",
            "1 2G",
            "8ib",
            "1e9",
            "0.5",
            "99999999T",
            &huge,
        ] {
            assert!(size(typed).is_err(), "{typed:?}");
        }
    }

    #[test]
    fn percentages_run_from_0_to_100() {
        assert_eq!(
            ["0", "12.5 %", "100%"].map(percent),
            [0.0, 12.5, 100.0].map(Ok)
        );
        assert!(
            ["100.1", "-1", "ten", "10G"]
                .map(percent)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn times_take_a_unit_or_are_seconds() {
        for typed in ["90", "90s", "1.5 min", "90000MS"] {
            assert_eq!(duration(typed), Ok(Duration::from_secs(90)), "{typed:?}");
        }
        assert_eq!(
            ["Never", "999999999999999d"].map(duration),
            [NEVER; 2].map(Ok)
        );
        assert!(duration("soon").is_err());
    }
}
