//! Settles claims that race for the same room, with no lock between processes.
//!
//! A member publishes its claim and only then reads the others', so of any two at least one sees
//! both. It takes the room only if that is safe should every claim it saw be granted. When they do
//! not all fit, the later claim stands back and the earlier one waits for it to, so one of them wins.
//!
//! A member may be stopped with its claim published, so the others do not wait for ever. One that
//! gives up first withdraws its own claim and then reads again, and is refused only if a rival still
//! stands. Of racers that all give up, the last to withdraw therefore sees no rival, and wins.

/// Which of the other members' claims to count as granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    None,
    /// Those that this member has given up waiting for.
    Stalled,
    Earlier,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Turn the claim into a charge.
    Take,
    /// It does not fit beside what is held, or beside the stalled claims.
    Refuse,
    /// Publish the claim, or leave it published, and look again.
    Claim,
    /// Withdraw the claim, or leave it withdrawn, and look again.
    StandBack,
}

/// `published` says whether the claim was already visible when the others' records were read.
pub fn next_step(published: bool, mut fits: impl FnMut(Counting) -> bool) -> Step {
    if fits(Counting::All) {
        if published { Step::Take } else { Step::Claim }
    } else if !fits(Counting::None) {
        Step::Refuse
    } else if !fits(Counting::Stalled) {
        if published {
            Step::StandBack
        } else {
            Step::Refuse
        }
    } else if fits(Counting::Earlier) {
        Step::Claim
    } else {
        Step::StandBack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Default)]
    struct Racer {
        wants: u64,
        /// Its record: (held, claimed).
        record: (u64, u64),
        /// The records read so far in this look.
        seen: Vec<(u64, u64)>,
        done: bool,
        /// It has run out of time, and counts every claim as stalled.
        is_late: bool,
    }

    /// One write, or one read of one record, so that a look is never a consistent snapshot.
    fn advance(racers: &mut [Racer], me: usize, limit: u64) {
        if let Some(next) = racers.get(racers[me].seen.len()).map(|other| other.record) {
            return racers[me].seen.push(next);
        }
        let racer = &mut racers[me];
        let seen = std::mem::take(&mut racer.seen);
        let step = next_step(racer.record.1 > 0, |counting| {
            let others = seen.iter().enumerate().filter(|(index, _)| *index != me);
            let counts = |index| {
                counting == Counting::All
                    || counting == Counting::Stalled && racer.is_late
                    || counting == Counting::Earlier && index < me
            };
            let taken =
                others.map(|(index, (held, claim))| held + if counts(index) { *claim } else { 0 });
            taken.sum::<u64>() + racer.wants <= limit
        });
        racer.done = matches!(step, Step::Take | Step::Refuse);
        racer.record = match step {
            Step::Take => (racer.wants, 0),
            Step::Claim => (0, racer.wants),
            Step::Refuse | Step::StandBack => (0, 0),
        };
    }

    #[test]
    fn of_racers_that_run_out_of_time_at_any_moment_exactly_one_wins() {
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let racer = Racer {
                wants: 51,
                record: (0, 51),
                ..Racer::default()
            };
            let mut racers = vec![racer; rng.usize(2..5)];
            let waiting = |racers: &[Racer]| {
                (0..racers.len())
                    .filter(|index| !racers[*index].done)
                    .collect::<Vec<_>>()
            };
            while let Some(me) = rng.choice(waiting(&racers)) {
                racers[me].is_late |= rng.u8(..4) == 0;
                advance(&mut racers, me, 100);
            }
            let winners = racers.iter().filter(|racer| racer.record.0 > 0);
            assert_eq!(winners.count(), 1, "seed {seed}");
        }
    }

    #[test]
    fn in_any_interleaving_the_limit_holds_and_nobody_who_would_fit_is_refused() {
        const LIMIT: u64 = 100;
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let racer = |wants| Racer {
                wants,
                record: (0, wants),
                ..Racer::default()
            };
            let mut racers: Vec<_> = (0..rng.usize(2..6))
                .map(|_| racer(rng.u64(1..=LIMIT)))
                .collect();
            let late = rng.usize(..racers.len());
            racers[late].record = (0, 0);
            for _ in 0..20_000 {
                let waiting = (0..racers.len()).filter(|index| !racers[*index].done);
                let Some(me) = rng.choice(waiting.collect::<Vec<_>>()) else {
                    break;
                };
                advance(&mut racers, me, LIMIT);
            }
            let held: u64 = racers.iter().map(|racer| racer.record.0).sum();
            assert!(held <= LIMIT, "seed {seed}");
            for racer in &racers {
                assert!(
                    racer.done && (racer.record.0 > 0 || held + racer.wants > LIMIT),
                    "seed {seed}"
                );
            }
        }
    }
}
