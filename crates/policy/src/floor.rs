//! The memory that a process leaves free on a device.

use crate::Bytes;

/// The three `AIS_MINMEM_*` settings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Floor {
    pub free: Option<Bytes>,
    /// From 0 to 100.
    pub percent_of_total: Option<f64>,
    /// From 0 to 100, of what was free when the process first used the device.
    pub percent_of_free: Option<f64>,
}

impl Floor {
    /// The amount if one is set; otherwise the smaller of the percentages that are.
    pub fn resolve(&self, total: Bytes, free_at_first_use: Bytes) -> Bytes {
        let share =
            |of: Bytes, percent: f64| of.scaled((percent * 1e6).round() as u64, 100_000_000);
        let shares = [
            self.percent_of_total.map(|percent| share(total, percent)),
            self.percent_of_free
                .map(|percent| share(free_at_first_use, percent)),
        ];
        self.free
            .or(shares.into_iter().flatten().min())
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floor_mib(free: Option<u64>, of_total: Option<f64>, of_free: Option<f64>) -> Bytes {
        let floor = Floor {
            free: free.map(Bytes::mib),
            percent_of_total: of_total,
            percent_of_free: of_free,
        };
        floor.resolve(Bytes::mib(1000), Bytes::mib(400))
    }

    #[test]
    fn an_amount_wins_even_when_it_is_the_largest() {
        assert_eq!(
            floor_mib(Some(500), Some(10.0), Some(10.0)),
            Bytes::mib(500)
        );
    }

    #[test]
    fn the_smaller_percentage_applies() {
        assert_eq!(floor_mib(None, Some(10.0), None), Bytes::mib(100));
        assert_eq!(floor_mib(None, Some(10.0), Some(12.5)), Bytes::mib(50));
        assert_eq!(floor_mib(None, None, None), Bytes::ZERO);
    }
}
