//! Quantities that must not be mixed up.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

/// An amount of memory. Arithmetic saturates, so that a hostile size cannot wrap into a small one.
///
/// `a - b` means "how much `a` exceeds `b`, if at all". To take from an account, use [`Bytes::debit`].
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    /// Takes `amount` from this account. Taking more than it holds leaves zero, and is reported:
    /// see [`crate::on_underflow`].
    #[track_caller]
    pub fn debit(&mut self, amount: Self) {
        let held = std::mem::replace(self, *self - amount);
        if amount > held {
            crate::underflow::report(held.0, amount.0);
        }
    }

    /// The next multiple of `unit`, or `MAX` if there is none.
    pub const fn round_up(self, unit: Self) -> Self {
        match self.0.checked_next_multiple_of(unit.0) {
            Some(rounded) => Self(rounded),
            None => Self::MAX,
        }
    }

    /// `numerator / denominator` of this amount, rounded down.
    pub fn scaled(self, numerator: u64, denominator: u64) -> Self {
        let exact = u128::from(self.0) * u128::from(numerator) / u128::from(denominator.max(1));
        Self(u64::try_from(exact).unwrap_or(u64::MAX))
    }
}

impl Add for Bytes {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Bytes {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Bytes {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// For people: `512 B`, `1.5 GiB`. At most two decimals, rounded to the nearest.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.checked_ilog2().unwrap_or(0) / 10;
        let unit = 1u128 << (10 * power);
        let hundredths = (u128::from(self.0) * 100 + unit / 2) / unit;
        let number = format!("{}.{:02}", hundredths / 100, hundredths % 100);
        let number = number.trim_end_matches('0').trim_end_matches('.');
        f.pad(&format!("{number} {}", UNITS[power as usize]))
    }
}

/// An address in the device's address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceAddr(pub u64);

impl Add<Bytes> for DeviceAddr {
    type Output = Self;
    fn add(self, offset: Bytes) -> Self {
        Self(self.0.saturating_add(offset.0))
    }
}

impl DeviceAddr {
    /// How far this address lies into the `len` bytes at `base`, if it lies in them.
    pub fn offset_in(self, base: Self, len: Bytes) -> Option<Bytes> {
        let offset = Bytes(self.0.wrapping_sub(base.0));
        (offset < len).then_some(offset)
    }
}

/// A device's UUID: the one name that CUDA, NVML and every process agree on.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DeviceId(pub [u8; 16]);

impl DeviceId {
    /// Reads a UUID as NVML prints it, for a whole GPU or a MIG instance.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("GPU-").or(text.strip_prefix("MIG-"))?;
        let digits = digits.replace('-', "");
        if digits.len() != 32 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        Some(Self(u128::from_str_radix(&digits, 16).ok()?.to_be_bytes()))
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        let parts = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]);
        f.pad(&format!("GPU-{}", parts.join("-")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_print_in_the_largest_unit_that_fits() {
        let printed = [0, 100, 1536, 10 << 20, (1 << 30) + (1 << 28), u64::MAX]
            .map(|bytes| Bytes(bytes).to_string());
        let expected = ["0 B", "100 B", "1.5 KiB", "10 MiB", "1.25 GiB", "16 EiB"];
        assert_eq!(printed, expected);
    }

    #[test]
    fn arithmetic_never_wraps() {
        assert_eq!(Bytes(u64::MAX - 1).round_up(Bytes::mib(2)), Bytes::MAX);
        assert_eq!(Bytes(1) - Bytes(2), Bytes::ZERO);
        assert_eq!(Bytes::MAX + Bytes(1), Bytes::MAX);
        assert_eq!(Bytes::MAX.scaled(3, 2), Bytes::MAX);
    }

    #[test]
    fn a_uuid_reads_back_as_it_was_printed() {
        let text = "GPU-5a1f0c3e-0001-4abc-8def-0123456789ab";
        assert_eq!(DeviceId::parse(text).unwrap().to_string(), text);
        assert_eq!(DeviceId::parse("GPU-5a1f"), None);
    }
}
