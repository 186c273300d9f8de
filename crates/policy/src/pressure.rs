//! How short of memory a process is on a device, and what the housekeeper does about it.

use crate::Bytes;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pressure {
    #[default]
    Low,
    Moderate,
    High,
    Extreme,
    OutOfMemory,
}

/// What the housekeeper does at one level of pressure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upkeep {
    /// Time until its next look.
    pub period: Duration,
    /// Cache unused for this long goes back to the driver.
    pub idle: Duration,
    /// Cache beyond this goes back however recently it was used.
    pub keep: Bytes,
}

/// The room below which pressure starts: a fifth of what the process could have.
fn low_watermark(capacity: Bytes) -> Bytes {
    capacity.scaled(1, 5)
}

impl Pressure {
    pub const ALL: [Self; 5] = [
        Self::Low,
        Self::Moderate,
        Self::High,
        Self::Extreme,
        Self::OutOfMemory,
    ];

    /// `room` is what is left below the nearest bound, and `capacity` the smallest limit.
    pub fn of(room: Bytes, capacity: Bytes, just_refused: bool) -> Self {
        let watermark = low_watermark(capacity);
        match room {
            _ if just_refused => Self::OutOfMemory,
            room if room > watermark => Self::Low,
            room if room > watermark.scaled(1, 2) => Self::Moderate,
            room if room > watermark.scaled(1, 8) => Self::High,
            _ => Self::Extreme,
        }
    }

    /// `idle` is the user's setting, which holds as it is at low pressure.
    pub fn upkeep(self, capacity: Bytes, idle: Duration) -> Upkeep {
        let watermark = low_watermark(capacity);
        let (period_ms, idle_divisor, keep) = match self {
            Self::Low => (250, 1, Bytes::MAX),
            Self::Moderate => (200, 2, watermark),
            Self::High => (100, 4, watermark.scaled(1, 2)),
            Self::Extreme => (50, 8, watermark.scaled(1, 8)),
            Self::OutOfMemory => (50, 16, Bytes::ZERO),
        };
        Upkeep {
            period: Duration::from_millis(period_ms),
            idle: idle / idle_divisor,
            keep,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Moderate => "moderate",
            Self::High => "high",
            Self::Extreme => "extreme",
            Self::OutOfMemory => "out-of-memory",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_rises_as_room_runs_out_and_a_refusal_is_the_last_level() {
        let at = |room, refused| Pressure::of(Bytes::mib(room), Bytes::mib(1000), refused);
        let levels = [201, 200, 100, 25].map(|room| at(room, false));
        assert_eq!(levels, Pressure::ALL[..4]);
        assert_eq!(at(900, true), Pressure::OutOfMemory);
    }

    #[test]
    fn each_level_keeps_less_and_looks_no_less_often() {
        let plans = Pressure::ALL.map(|level| level.upkeep(Bytes::gib(1), Duration::from_secs(1)));
        assert_eq!(plans[0].idle, Duration::from_secs(1));
        for pair in plans.windows(2) {
            assert!(pair[1].keep < pair[0].keep && pair[1].idle < pair[0].idle);
            assert!(pair[1].period <= pair[0].period);
        }
    }
}
