//! What the heap holds on a device, and what relocation has done there.

use crate::driver::Obstacle;
use cuota_policy::Bytes;
use cuota_policy::alloc::classes::ClassUse;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Device memory that the driver has given the pools.
    pub held: Bytes,
    /// What a trim could give back.
    pub cached: Bytes,
    /// What only a relocation could give back.
    pub sparse: Bytes,
    /// What eviction could move to the host.
    pub evictable: Bytes,
    pub guarded: Bytes,
    /// The size of the pages that have been evicted to the host.
    pub away: Bytes,
    /// The sum of all classes.
    pub total: ClassUse,
    pub classes: Vec<ClassUse>,
    pub relocations: Relocations,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Relocations {
    pub moved: Bytes,
    pub returned: Bytes,
    pub pauses: u64,
    pub paused: Duration,
    pub longest_pause: Duration,
    /// What stopped the last attempt.
    pub obstacle: Option<Obstacle>,
}

impl Relocations {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.moved += other.moved;
        self.returned += other.returned;
        self.pauses += other.pauses;
        self.paused += other.paused;
        self.longest_pause = self.longest_pause.max(other.longest_pause);
        self.obstacle = other.obstacle.or(self.obstacle);
    }

    pub(crate) fn count_pause(&mut self, paused: Duration) {
        self.pauses += 1;
        self.paused += paused;
        self.longest_pause = self.longest_pause.max(paused);
    }
}
