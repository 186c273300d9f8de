//! Injected failures and latency.

use crate::abort;
use crate::settings::{number, variable};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// An entry point's name without its ABI and per-thread suffixes.
pub fn base_name(symbol: &str) -> &str {
    symbol.split_once('_').map_or(symbol, |(base, _)| base)
}

/// A comma-separated list of base names, symbols and prefixes.
#[derive(PartialEq)]
pub struct Names(Vec<String>);

impl Names {
    pub fn new(list: &str) -> Self {
        Self(list.split(',').map(|name| name.trim().to_owned()).collect())
    }

    pub fn contains(&self, symbol: &str) -> bool {
        self.0.iter().any(|name| covers(name, symbol))
    }

    /// Aborts if a name matches none of a library's `symbols`, unless it starts with the other library's prefix.
    pub fn check<'a>(
        &self,
        symbols: impl Iterator<Item = &'a str> + Clone,
        other_prefix: Option<&str>,
    ) {
        for name in &self.0 {
            let is_foreign = other_prefix.is_some_and(|prefix| name.starts_with(prefix));
            if !is_foreign && !symbols.clone().any(|symbol| covers(name, symbol)) {
                abort(format_args!("{name:?} names no entry point"));
            }
        }
    }
}

fn covers(name: &str, symbol: &str) -> bool {
    match name.strip_suffix('*') {
        Some(prefix) => symbol.starts_with(prefix),
        None => name == symbol || name == base_name(symbol),
    }
}

pub enum When {
    /// Let `skip` calls pass, then fail `count`.
    Counted { skip: u64, count: u64 },
    Random {
        probability: f64,
        random: fastrand::Rng,
    },
}

impl When {
    /// A count of 0 means for ever.
    pub fn from_call(nth: u64, count: u64) -> Self {
        Self::Counted {
            skip: nth.saturating_sub(1),
            count: if count == 0 { u64::MAX } else { count },
        }
    }

    pub fn randomly(probability: f64, seed: u64) -> Self {
        Self::Random {
            probability,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn fails_next_call(&mut self) -> bool {
        match self {
            Self::Random {
                probability,
                random,
            } => random.f64() < *probability,
            Self::Counted { count: 0, .. } => false,
            Self::Counted { skip: 0, count } => {
                *count -= 1;
                true
            }
            Self::Counted { skip, .. } => {
                *skip -= 1;
                false
            }
        }
    }
}

pub struct Failure {
    pub names: Names,
    pub when: When,
    /// 0 leaves the choice to the library.
    pub error: i32,
}

pub struct RuleSet {
    pub failures: Vec<Failure>,
    pub delays: Vec<(Names, Duration)>,
    pub calls_failed: u64,
}

impl RuleSet {
    pub fn is_empty(&self) -> bool {
        self.failures.is_empty() && self.delays.is_empty()
    }
}

pub struct Rules(Mutex<RuleSet>);

impl Rules {
    /// Reads the variables for one library, as in `Names::check`.
    pub fn from_environment<'a>(
        symbols: impl Iterator<Item = &'a str> + Clone,
        other_prefix: &str,
    ) -> Self {
        let seed = variable("CUSIM_SEED", "7", number).unwrap_or(0);
        let failures = list("CUSIM_FAIL", "cuMemAlloc@3=2", |rule| {
            parse_failure(rule, seed)
        });
        let delays = list("CUSIM_LATENCY", "cuMemAlloc=65", parse_delay);
        for names in failures
            .iter()
            .map(|failure| &failure.names)
            .chain(delays.iter().map(|delay| &delay.0))
        {
            names.check(symbols.clone(), Some(other_prefix));
        }
        Self(Mutex::new(RuleSet {
            failures,
            delays,
            calls_failed: 0,
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, RuleSet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Delays a call as the rules say, and returns the error with which it must fail.
    pub fn apply(&self, symbol: &str) -> Option<i32> {
        let mut rules = self.lock();
        let mut error = None;
        for failure in rules
            .failures
            .iter_mut()
            .filter(|failure| failure.names.contains(symbol))
        {
            if failure.when.fails_next_call() {
                error.get_or_insert(failure.error);
            }
        }
        rules.calls_failed += u64::from(error.is_some());
        let delay = rules
            .delays
            .iter()
            .rfind(|(names, _)| names.contains(symbol))
            .map(|delay| delay.1);
        drop(rules);
        if let Some(delay) = delay {
            pause(delay);
        }
        error
    }
}

/// Short delays spin, because the kernel's timer slack alone is 50 microseconds.
fn pause(delay: Duration) {
    let start = Instant::now();
    if delay > Duration::from_micros(500) {
        std::thread::sleep(delay);
    }
    while start.elapsed() < delay {
        std::hint::spin_loop();
    }
}

fn list<T>(name: &str, example: &str, parse: impl Fn(&str) -> Option<T>) -> Vec<T> {
    let parse_all = |text: &str| text.split_terminator(';').map(&parse).collect();
    variable(name, example, parse_all).unwrap_or_default()
}

fn parse_delay(rule: &str) -> Option<(Names, Duration)> {
    let (names, microseconds) = rule.split_once('=')?;
    Some((
        Names::new(names),
        Duration::try_from_secs_f64(number::<f64>(microseconds)? / 1e6).ok()?,
    ))
}

fn parse_failure(rule: &str, seed: u64) -> Option<Failure> {
    let (names, rest) = rule.split_once('@')?;
    let (when, error) = rest.split_once('=').unwrap_or((rest, "0"));
    let when = when.trim();
    let when = match (when.strip_suffix('%'), when.strip_suffix('+')) {
        (Some(percent), _) => When::randomly(number::<f64>(percent)? / 100.0, seed),
        (_, Some(nth)) => When::from_call(number(nth)?, 0),
        _ => When::from_call(number(when)?, 1),
    };
    Some(Failure {
        names: Names::new(names),
        when,
        error: number(error)?,
    })
}
