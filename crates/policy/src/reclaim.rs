//! What is tried between a shortage and a refusal, and in which order.

/// Other threads may take what was reclaimed. Past this many rounds, there really is no room.
pub const ROUNDS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Measure again: the account may be out of date, or include charges that will be refunded.
    Recount,
    Cache,
    /// What the driver's own pools keep.
    Reserves,
    /// The same, after waiting for the frees that are queued in them.
    QueuedFrees,
    Neighbours,
    Relocation,
    Eviction,
}

/// An allocation that has just failed for lack of room.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// Whether it is within the smallest limit, and so could fit at all.
    pub possible: bool,
    /// Whether other processes count against what refused it.
    pub shared: bool,
}

impl Remedy {
    /// One round, the least disturbing first.
    pub const IN_ORDER: [Self; 7] = [
        Self::Recount,
        Self::Cache,
        Self::Reserves,
        Self::QueuedFrees,
        Self::Neighbours,
        Self::Relocation,
        Self::Eviction,
    ];

    pub fn is_worth_trying(self, need: Need, round: usize) -> bool {
        match self {
            Self::Recount | Self::Cache | Self::Reserves => true,
            Self::QueuedFrees => need.possible && round == 0,
            // Waiting once is enough for a neighbour that does not answer.
            Self::Neighbours => need.possible && need.shared && round == 0,
            Self::Relocation => need.possible,
            // In every round: another process of the reservation may have taken what was evicted.
            Self::Eviction => need.possible && need.shared,
        }
    }

    /// Whether it only gives back what the process itself keeps in reserve. A turn-taker tries these before it queues.
    pub fn is_own_cache(self) -> bool {
        matches!(self, Self::Recount | Self::Cache | Self::Reserves)
    }

    /// Whether it is out of reach for a process that the driver has checkpointed.
    pub fn needs_the_driver(self) -> bool {
        !matches!(self, Self::Recount | Self::Neighbours | Self::Eviction)
    }

    /// Whether it holds up the program's other threads while it waits for their work to end.
    pub fn pauses_the_program(self) -> bool {
        matches!(self, Self::Cache | Self::QueuedFrees | Self::Relocation)
    }
}

#[cfg(test)]
mod tests {
    use super::Remedy::*;
    use super::*;

    /// The remedies beyond the process's own caches.
    fn costly(possible: bool, shared: bool, round: usize) -> Vec<Remedy> {
        let tried = Remedy::IN_ORDER
            .into_iter()
            .filter(|remedy| remedy.is_worth_trying(Need { possible, shared }, round));
        tried
            .skip_while(|remedy| matches!(remedy, Recount | Cache | Reserves))
            .collect()
    }

    #[test]
    fn caches_go_before_memory_is_moved_and_eviction_is_last() {
        assert_eq!(
            costly(true, true, 0),
            [QueuedFrees, Neighbours, Relocation, Eviction]
        );
    }

    #[test]
    fn queued_frees_and_neighbours_are_waited_for_once() {
        assert_eq!(costly(true, true, 1), [Relocation, Eviction]);
    }

    #[test]
    fn a_process_at_its_own_limit_disturbs_no_neighbour() {
        assert_eq!(costly(true, false, 0), [QueuedFrees, Relocation]);
    }

    #[test]
    fn a_request_that_can_never_fit_moves_nothing() {
        assert_eq!(costly(false, true, 0), []);
    }
}
