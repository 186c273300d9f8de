//! How much to reserve for a job, from what its earlier runs needed.

use crate::Bytes;

/// Only this many of the latest runs count, so that a job which has shrunk is soon believed.
pub const RUNS_CONSIDERED: usize = 5;
pub const MARGIN_PERCENT: u64 = 10;
const STEP: Bytes = Bytes::mib(32);

/// One earlier run, on the device where it needed most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EarlierRun {
    pub needed: Bytes,
    pub has_succeeded: bool,
    /// The limit under which it was refused memory and then failed, if it did.
    pub failed_under: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The most that any of the runs needed.
    Needed(Bytes),
    /// The limit that was too low. Nobody knows by how much, so it is raised by half.
    TooLow(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub amount: Bytes,
    pub basis: Basis,
    /// How many runs were counted.
    pub runs: usize,
    /// The margin did not fit in full.
    pub is_cut: bool,
    /// Every run may have stopped before its peak.
    pub is_doubtful: bool,
}

/// The margin is cut to stay within `most`, but what the runs needed is not. `None` if there is no run.
pub fn reservation(latest_first: &[EarlierRun], most: Bytes) -> Option<Choice> {
    // Runs that stopped early must not push out the last one that showed the whole need.
    let success = latest_first.iter().position(|run| run.has_succeeded);
    let count = RUNS_CONSIDERED.max(success.map_or(0, |place| place + 1));
    let runs = &latest_first[..count.min(latest_first.len())];
    let needed = runs.iter().map(|run| run.needed).max()?;
    let with_margin = (
        needed.scaled(100 + MARGIN_PERCENT, 100),
        Basis::Needed(needed),
    );
    // A later run that succeeded has shown what the job really needs.
    let since_success = runs.iter().take_while(|run| !run.has_succeeded);
    let too_low = since_success.filter_map(|run| run.failed_under).max();
    let raised = too_low.map(|limit| (limit.scaled(3, 2), Basis::TooLow(limit)));
    let (wanted, basis) = raised
        .filter(|it| it.0 > with_margin.0)
        .unwrap_or(with_margin);
    let amount = wanted.round_up(STEP).min(most.max(needed));
    Some(Choice {
        amount,
        basis,
        runs: runs.len(),
        is_cut: amount < wanted,
        is_doubtful: success.is_none(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn done(needed: u64) -> EarlierRun {
        EarlierRun {
            has_succeeded: true,
            ..failed(needed, None)
        }
    }

    fn failed(needed: u64, under: Option<u64>) -> EarlierRun {
        EarlierRun {
            needed: Bytes::mib(needed),
            has_succeeded: false,
            failed_under: under.map(Bytes::mib),
        }
    }

    fn mib(runs: &[EarlierRun]) -> Option<u64> {
        reservation(runs, Bytes::mib(4000)).map(|choice| choice.amount.0 >> 20)
    }

    #[test]
    fn the_largest_of_the_latest_runs_gets_a_margin() {
        assert_eq!(mib(&[]), None);
        assert_eq!(mib(&[done(500), done(1000)]), Some(1120));
        let mut runs = vec![done(100); RUNS_CONSIDERED];
        runs.push(done(1000));
        assert_eq!(mib(&runs), Some(128));
    }

    #[test]
    fn runs_that_crashed_early_do_not_hide_one_that_succeeded() {
        let mut runs = vec![failed(100, None); 2 * RUNS_CONSIDERED];
        runs.push(done(1000));
        assert_eq!(mib(&runs), Some(1120));
    }

    #[test]
    fn a_limit_that_was_too_low_is_raised_until_a_run_gets_through() {
        let refused = failed(300, Some(1024));
        assert_eq!(mib(&[refused]), Some(1536));
        assert_eq!(mib(&[done(1100), refused]), Some(1216));
    }

    #[test]
    fn the_margin_gives_way_to_the_most_that_can_be_had_and_the_need_does_not() {
        assert_eq!(
            [mib(&[done(3900)]), mib(&[done(4100)])],
            [Some(4000), Some(4100)]
        );
    }
}
