//! What a program is told about a device, by CUDA and NVML alike.

use crate::Bytes;

/// Everything that bounds one process on one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub device_total: Bytes,
    /// `None` where the driver cannot be asked.
    pub device_free: Option<Bytes>,
    pub floor: Bytes,
    pub limit: Option<Bytes>,
    pub charged: Bytes,
    pub group_limit: Option<Bytes>,
    /// What the process's groups and others' reservations leave, or `None` without a ledger.
    pub group_room: Option<Bytes>,
    /// By how much a group is above its limit.
    pub group_excess: Bytes,
    /// What is left of the reservation that the process is inside.
    pub guaranteed: Bytes,
    /// What may go to the host past all of these. Only the figures that the program is told include it.
    pub swap: Bytes,
    /// What the process has on the host, which it has used of its swap and then of its room.
    pub away: Bytes,
}

impl Bounds {
    /// The smallest limit that applies, and never more than the device.
    pub fn total(&self) -> Bytes {
        let limits = [self.limit, self.group_limit].into_iter().flatten();
        limits.fold(self.device_total, Bytes::min)
    }

    pub fn told_total(&self) -> Bytes {
        self.total() + self.swap
    }

    pub fn told_free(&self, reclaimable: Bytes) -> Bytes {
        self.free(reclaimable) + self.swap - self.away
    }

    pub fn is_limited(&self) -> bool {
        self.limit.or(self.group_limit).is_some()
    }

    /// What the process could get if it first gave back `reclaimable` bytes of what it is charged.
    pub fn free(&self, reclaimable: Bytes) -> Bytes {
        let on_device = self.device_free.map(|free| {
            // Inside a reservation the figure must not move with the neighbours.
            let free = if self.floor == Bytes::ZERO {
                free.max(self.guaranteed)
            } else {
                free
            };
            free + reclaimable - self.floor
        });
        let bounds = [
            on_device,
            self.limit.map(|limit| limit + reclaimable - self.charged),
            self.group_room
                .map(|room| room + reclaimable - self.group_excess),
        ];
        bounds.into_iter().flatten().fold(self.total(), Bytes::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE: Bounds = Bounds {
        device_total: Bytes(1000),
        device_free: Some(Bytes(700)),
        floor: Bytes::ZERO,
        limit: None,
        charged: Bytes(100),
        group_limit: None,
        group_room: None,
        group_excess: Bytes::ZERO,
        guaranteed: Bytes::ZERO,
        swap: Bytes::ZERO,
        away: Bytes::ZERO,
    };

    fn told(bounds: Bounds, cache: u64) -> (u64, u64) {
        (bounds.told_free(Bytes(cache)).0, bounds.told_total().0)
    }

    #[test]
    fn without_a_limit_the_cache_is_the_only_difference() {
        assert_eq!(told(DEVICE, 20), (720, 1000));
    }

    #[test]
    fn swap_adds_to_the_total_and_what_is_left_of_it_is_free() {
        assert_eq!(
            told(
                Bounds {
                    swap: Bytes(500),
                    away: Bytes(200),
                    ..DEVICE
                },
                0
            ),
            (1000, 1500)
        );
    }

    #[test]
    fn the_nearest_bound_wins_and_never_exceeds_the_device() {
        let limited = |limit| Bounds {
            limit: Some(Bytes(limit)),
            ..DEVICE
        };
        assert_eq!(told(limited(300), 20), (220, 300));
        assert_eq!(told(limited(5000), 0), (700, 1000));
        assert_eq!(
            told(
                Bounds {
                    floor: Bytes(600),
                    ..limited(300)
                },
                0
            ),
            (100, 300)
        );
    }

    #[test]
    fn free_never_wraps_below_a_context_or_a_lowered_limit() {
        assert_eq!(
            told(
                Bounds {
                    limit: Some(Bytes(50)),
                    ..DEVICE
                },
                20
            ),
            (0, 50)
        );
        let lowered = Bounds {
            group_limit: Some(Bytes(60)),
            group_room: Some(Bytes::ZERO),
            group_excess: Bytes(40),
            ..DEVICE
        };
        assert_eq!(told(lowered, 50), (10, 60));
    }
}
