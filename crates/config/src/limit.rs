//! An amount of memory that may differ by device.

use crate::parse::{self, BadValue};
use cuota_policy::{Bytes, DeviceId};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// What a limit needs to know of a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceInfo {
    pub id: DeviceId,
    /// The ordinal is `None` if this program cannot see the device.
    pub ordinal: Option<u32>,
    pub total: Bytes,
}

/// `8GiB`, `25%`, `max`, or a list such as `0=8GiB,GPU-5a1f=4GiB`. The default is no limit.
///
/// Several such lists may apply at once, and then the smallest amount holds on each device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit(Vec<Vec<(Devices, Amount)>>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Devices {
    /// The entry covers the devices that no other entry of its list names.
    Others,
    Ordinal(u32),
    /// The prefix is in lower-case hexadecimal digits.
    UuidPrefix(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Amount {
    Unlimited,
    Size(Bytes),
    Millionths(u32),
}

impl Limit {
    /// Limits every device to the same size.
    pub fn of(size: Bytes) -> Self {
        Self(vec![vec![(Devices::Others, Amount::Size(size))]])
    }

    /// Limits each of these devices to its size, and leaves the others unlimited.
    pub fn per_device(sizes: impl IntoIterator<Item = (DeviceId, Bytes)>) -> Self {
        let entry = |(id, size)| (Devices::UuidPrefix(digits(id)), Amount::Size(size));
        Self::from_list(sizes.into_iter().map(entry).collect())
    }

    pub(crate) fn per_ordinal(sizes: impl IntoIterator<Item = (u32, Bytes)>) -> Self {
        let entry = |(ordinal, size)| (Devices::Ordinal(ordinal), Amount::Size(size));
        Self::from_list(sizes.into_iter().map(entry).collect())
    }

    /// Adds a size for the devices that a list does not name.
    pub fn otherwise(mut self, size: Option<Bytes>) -> Self {
        let mut list = self.0.pop().unwrap_or_default();
        list.splice(..0, size.map(|size| (Devices::Others, Amount::Size(size))));
        self.and(&Self::from_list(list))
    }

    fn from_list(list: Vec<(Devices, Amount)>) -> Self {
        let limits_something = list.iter().any(|(_, amount)| *amount != Amount::Unlimited);
        Self(limits_something.then_some(list).into_iter().collect())
    }

    /// Whether any device is limited.
    pub fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn lists(&self) -> usize {
        self.0.len()
    }

    /// The result may be more than the device has.
    pub fn for_device(&self, device: &DeviceInfo) -> Option<Bytes> {
        let applicable = self.0.iter().flat_map(|list| {
            let is_named = list.iter().any(|(devices, _)| devices.names(device));
            list.iter().filter(move |(devices, _)| match devices {
                Devices::Others => !is_named,
                _ => devices.names(device),
            })
        });
        applicable.flat_map(|(_, it)| it.of(device.total)).min()
    }

    /// Combines two limits, so that the smaller applies on each device.
    pub fn and(mut self, other: &Self) -> Self {
        for list in &other.0 {
            if !self.0.contains(list) {
                self.0.push(list.clone());
            }
        }
        self
    }

    /// Whether a device is named by its ordinal, on which programs may not agree.
    pub fn uses_ordinals(&self) -> bool {
        let mut entries = self.0.iter().flatten();
        entries.any(|(devices, _)| matches!(devices, Devices::Ordinal(_)))
    }

    /// Replaces ordinals with UUIDs. The error is an ordinal that none of `known` has.
    pub fn bind(mut self, known: &[DeviceInfo]) -> Result<Self, u32> {
        for (devices, _) in self.0.iter_mut().flatten() {
            if let Devices::Ordinal(ordinal) = *devices {
                let device = known.iter().find(|device| device.ordinal == Some(ordinal));
                *devices = Devices::UuidPrefix(digits(device.ok_or(ordinal)?.id));
            }
        }
        Ok(self)
    }
}

fn digits(id: DeviceId) -> String {
    format!("{:032x}", u128::from_be_bytes(id.0))
}

impl Devices {
    fn names(&self, device: &DeviceInfo) -> bool {
        match self {
            Self::Others => false,
            Self::Ordinal(ordinal) => device.ordinal == Some(*ordinal),
            Self::UuidPrefix(prefix) => digits(device.id).starts_with(prefix),
        }
    }

    fn parse(typed: &str) -> Result<Self, BadValue> {
        let typed = parse::word(typed);
        let uuid = typed.strip_prefix("gpu-").or(typed.strip_prefix("mig-"));
        let parsed = match uuid.map(|uuid| uuid.replace('-', "")) {
            Some(prefix) => {
                let is_hex = prefix.bytes().all(|digit| digit.is_ascii_hexdigit());
                (is_hex && (1..=32).contains(&prefix.len())).then_some(Self::UuidPrefix(prefix))
            }
            None => typed.parse().ok().map(Self::Ordinal),
        };
        parsed.ok_or_else(|| bad_list("a device is a number or the start of a UUID"))
    }
}

impl Amount {
    fn of(self, total: Bytes) -> Option<Bytes> {
        match self {
            Self::Unlimited => None,
            Self::Size(size) => Some(size),
            Self::Millionths(share) => Some(total.scaled(share.into(), 1_000_000)),
        }
    }

    fn parse(typed: &str) -> Result<Self, BadValue> {
        match parse::word(typed).as_str() {
            word if parse::is_unlimited(word) => Ok(Self::Unlimited),
            share if share.ends_with('%') => parse::millionths(share).map(Self::Millionths),
            size => parse::size(size).map(Self::Size),
        }
    }
}

fn bad_list(reason: &str) -> BadValue {
    BadValue::new(reason, "0=8GiB,GPU-5a1f=4GiB")
}

impl FromStr for Limit {
    type Err = BadValue;

    fn from_str(typed: &str) -> Result<Self, BadValue> {
        let entries = typed.split([',', ';']).map(str::trim);
        let (mut list, mut follows_digit) = (Vec::new(), false);
        for entry in entries.filter(|entry| !entry.is_empty()) {
            let (devices, amount) = match entry.split_once('=') {
                Some((devices, amount)) => (Devices::parse(devices)?, amount),
                None => (Devices::Others, entry),
            };
            // "0=1,5GiB" would otherwise pass as one byte on device 0 and 5 GiB elsewhere.
            if devices == Devices::Others && follows_digit && typed.contains(&format!(",{entry}")) {
                let reason = "a comma separates devices, and a fraction takes a point";
                return Err(BadValue::new(reason, "1.5GiB"));
            }
            if list.iter().any(|(earlier, _)| *earlier == devices) {
                return Err(bad_list("two amounts for the same device"));
            }
            if list.len() == 64 {
                return Err(bad_list("a list has at most 64 entries"));
            }
            list.push((devices, Amount::parse(amount)?));
            follows_digit = entry.ends_with(|last: char| last.is_ascii_digit());
        }
        if list.is_empty() {
            return Err(BadValue::new("no amount", "8GiB"));
        }
        Ok(Self::from_list(list))
    }
}

/// The text is exact, and reads back as the same limit unless that was made with [`Limit::and`].
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |(devices, amount): &(Devices, Amount)| match devices {
            Devices::Others => amount.to_string(),
            Devices::Ordinal(ordinal) => format!("{ordinal}={amount}"),
            Devices::UuidPrefix(prefix) => format!("GPU-{prefix}={amount}"),
        };
        let list = |list: &Vec<_>| list.iter().map(entry).collect::<Vec<_>>().join(",");
        let lists: Vec<_> = self.0.iter().map(list).collect();
        let text = lists.join(" and ");
        f.pad(if self.is_set() { &text } else { "max" })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unlimited => f.write_str("max"),
            Self::Millionths(share) => write!(f, "{}%", f64::from(share) / 1e4),
            Self::Size(Bytes::ZERO) => f.write_str("0B"),
            Self::Size(Bytes(size)) => {
                let power = (size.trailing_zeros() / 10).min(4);
                let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
                write!(f, "{}{unit}", size >> (10 * power))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn devices() -> [DeviceInfo; 3] {
        [(0, 0x11), (1, 0x5a), (2, 0x77)].map(|(ordinal, byte)| DeviceInfo {
            id: DeviceId([byte; 16]),
            ordinal: Some(ordinal),
            total: Bytes::gib(16),
        })
    }

    fn limit(typed: &str) -> Limit {
        typed.parse().unwrap()
    }

    fn gib(limit: &Limit) -> [Option<u64>; 3] {
        devices().map(|device| limit.for_device(&device).map(|size| size.0 >> 30))
    }

    #[test]
    fn a_list_names_devices_by_number_or_uuid_and_may_have_a_default() {
        assert_eq!(gib(&limit("25%")), [Some(4); 3]);
        assert_eq!(
            gib(&limit("0 = 8G, gpu-5A5a=50%,")),
            [Some(8), Some(8), None]
        );
        assert_eq!(gib(&limit("2G,1=9G,2=max")), [Some(2), Some(9), None]);
        assert!(!limit("MAX").is_set());
    }

    #[test]
    fn two_limits_give_the_smaller_on_each_device() {
        assert_eq!(
            gib(&limit("0=1G,1=9G").and(&limit("25%"))),
            [Some(1), Some(4), Some(4)]
        );
    }

    #[test]
    fn ambiguous_lists_are_refused() {
        for typed in [
            ",",
            "1,5G",
            "0=1,5G",
            "1G,2G",
            "0=1G,0=2G",
            "x=1G",
            "GPU-=1G",
            "GPU-xy=1G",
            "0=",
            "101%",
        ] {
            assert!(typed.parse::<Limit>().is_err(), "{typed:?}");
        }
    }

    #[test]
    fn a_limit_reads_back_exactly() {
        for typed in ["max", "0", "1.3G", "12.5%", "1=1001,GPU-5a=2T, 3G"] {
            assert_eq!(limit(&limit(typed).to_string()), limit(typed));
        }
    }

    #[test]
    fn a_bound_limit_follows_the_device_whatever_its_number() {
        let bound = limit("1=2G").bind(&devices()).unwrap();
        let renumbered = DeviceInfo {
            ordinal: Some(0),
            ..devices()[1]
        };
        assert_eq!(bound.for_device(&renumbered), Some(Bytes::gib(2)));
        assert_eq!(limit("7=2G").bind(&devices()), Err(7));
    }
}
