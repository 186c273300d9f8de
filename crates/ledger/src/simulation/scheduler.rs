//! Runs simulated threads one step at a time, injects faults, and checks the invariants.

use super::process::{DEVICE, Process, Truth, settings};
use crate::Member;
use crate::format::{Account, Record};
use crate::os::fake::{self, Pause};
use crate::storage::table::{self, Slot};
use corosensei::{Coroutine, CoroutineResult};
use cuota_policy::Bytes;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

/// The `max` of the group `lab`, which every process is in.
pub const LIMIT: u64 = 100;

const STEP: Duration = Duration::from_micros(5);
const MAX_STEPS: u64 = 2_000_000;

/// What may happen to a process after one of its steps, each as one chance in so many. Zero is never.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub stop: u32,
    pub kill: u32,
    /// The wall clock jumps by an hour, forwards or back.
    pub clock_step: u32,
}

struct Thread {
    coroutine: Coroutine<(), Pause, ()>,
    pause: Pause,
    /// The kernel runs something else until then, which may happen even in the middle of a write.
    preempted_until: Duration,
    /// A housekeeper never ends, and is not waited for.
    is_housekeeper: bool,
}

struct Running {
    process: Rc<Process>,
    threads: Vec<Thread>,
    faults: Faults,
    stopped_until: Duration,
    /// The thread that paused while holding the member's lock. The other thread would block on it.
    lock_holder: Option<usize>,
}

#[derive(Default)]
pub struct Machine {
    running: Vec<Running>,
    /// The `min` of `lab/owner`, if the test set one.
    pub owners_min: u64,
    /// A hash of every step so far.
    trace: DefaultHasher,
}

fn one_in(chances: u32) -> bool {
    chances > 0 && fake::world(|world| world.rng.u32(..chances) == 0)
}

pub fn random(range: std::ops::Range<u64>) -> u64 {
    fake::world(|world| world.rng.u64(range))
}

pub fn step_wall_clock(is_forwards: bool) {
    // Not a whole hour, so that no file time can come round again.
    let step = Duration::new(3600, random(1..1_000_000) as u32);
    fake::world(|world| {
        world.boot = if is_forwards {
            world.boot + step
        } else {
            world.boot - step
        }
    });
}

/// Sets limits on a group, written `max=100 min=10 lend=1`.
pub fn set_group(path: &str, fields: &str) {
    let mut limits = cuota_config::GroupLimits::default();
    for (key, value) in fields.split(' ').filter_map(|pair| pair.split_once('=')) {
        match key {
            "max" => limits.max = value.parse().ok(),
            "min" => limits.min = value.parse().ok(),
            _ => limits.lend = Some(true),
        }
    }
    crate::set_standing_group(&settings(""), &path.parse().unwrap(), limits, &[]).unwrap();
}

/// Runs `test` on a fresh machine, and returns a hash of everything that happened.
pub fn with_seed(seed: u64, test: impl Fn(&mut Machine)) -> Result<u64, String> {
    fake::boot(seed);
    set_group("lab", &format!("max={LIMIT}"));
    let mut machine = Machine::default();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        test(&mut machine);
        machine.running.clear();
        check_that_nothing_is_left();
    }));
    let message = |panic: Box<dyn std::any::Any + Send>| {
        let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
        literal
            .or(panic.downcast_ref().cloned())
            .unwrap_or_default()
    };
    outcome.map(|()| machine.trace.finish()).map_err(message)
}

pub fn for_seeds(count: u64, test: impl Fn(&mut Machine)) {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    let seeds =
        variable("SEED").map_or(0..variable("SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    for seed in seeds {
        if let Err(message) = with_seed(seed, &test) {
            panic!("SEED={seed} replays this failure: {message}");
        }
    }
}

/// Once every process has been killed, wherever it was, a newcomer finds the group empty.
fn check_that_nothing_is_left() {
    let member = Member::join(&settings("CUOTA_GROUP=lab/owner")).unwrap();
    assert_eq!(
        member.charge(member.account(DEVICE).unwrap(), Bytes(LIMIT), None),
        Ok(())
    );
}

impl Machine {
    /// Starts a process that has joined the ledger, and has a housekeeper.
    pub fn spawn(&mut self, variables: &str, main: impl FnOnce(&Process) + 'static) -> usize {
        let index = self.spawn_command(variables, |process| {
            process.join();
            main(process);
        });
        self.add_thread(index, true, Process::keep_house);
        index
    }

    /// Starts a process with one thread, as the command is.
    pub fn spawn_command(
        &mut self,
        variables: &str,
        main: impl FnOnce(&Process) + 'static,
    ) -> usize {
        self.running.push(Running {
            process: Rc::new(Process::new(variables)),
            threads: Vec::new(),
            faults: Faults::default(),
            stopped_until: Duration::ZERO,
            lock_holder: None,
        });
        self.then(self.running.len() - 1, main);
        self.running.len() - 1
    }

    /// Gives a process whose main thread has ended more to do.
    pub fn then(&mut self, index: usize, main: impl FnOnce(&Process) + 'static) {
        self.add_thread(index, false, main);
    }

    fn add_thread(
        &mut self,
        index: usize,
        is_housekeeper: bool,
        body: impl FnOnce(&Process) + 'static,
    ) {
        let process = self.running[index].process.clone();
        let coroutine =
            Coroutine::new(move |yielder, ()| fake::run_thread(yielder, || body(&process)));
        self.running[index].threads.push(Thread {
            coroutine,
            pause: Pause::BeforeCall,
            preempted_until: Duration::ZERO,
            is_housekeeper,
        });
    }

    pub fn expose(&mut self, index: usize, faults: Faults) {
        self.running[index].faults = faults;
    }

    /// The process must not be in the middle of a write.
    pub fn stop(&mut self, index: usize, time: Duration) {
        let running = &mut self.running[index];
        running.stopped_until = fake::uptime() + time;
        running.process.stopped_for.update(|sum| sum + time);
    }

    /// All zero for a process that was killed.
    pub fn truth(&self, index: usize) -> Truth {
        self.running[index].process.truth.get()
    }

    /// Runs until every main thread has ended or been killed.
    pub fn run(&mut self) {
        for _ in 0..MAX_STEPS {
            let mut threads = self.running.iter().flat_map(|running| &running.threads);
            if threads
                .all(|it| it.coroutine.done() || it.is_housekeeper && it.pause != Pause::MidWrite)
            {
                return;
            }
            let (process, thread) = self.choose();
            self.step(process, thread);
            self.check_invariants();
        }
        panic!("no end after {MAX_STEPS} steps");
    }

    /// Picks a thread that can run, first moving the clock on if none can.
    fn choose(&self) -> (usize, usize) {
        fake::world(|world| {
            let mut ready = Vec::new();
            for (process, running) in self.running.iter().enumerate() {
                for (index, thread) in running.threads.iter().enumerate() {
                    let wakes = match thread.pause {
                        Pause::Sleep(until, ticket)
                            if ticket.is_none_or(|it| world.sleepers.contains_key(&it)) =>
                        {
                            until
                        }
                        _ => Duration::ZERO,
                    };
                    if !thread.coroutine.done()
                        && running.lock_holder.is_none_or(|holder| holder == index)
                    {
                        let held_until = running.stopped_until.max(thread.preempted_until);
                        ready.push((wakes.max(held_until), process, index));
                    }
                }
            }
            world.uptime = (world.uptime + STEP).max(ready.iter().min().unwrap().0);
            ready.retain(|(from, ..)| *from <= world.uptime);
            let (_, process, thread) = world.rng.choice(ready).unwrap();
            (process, thread)
        })
    }

    fn step(&mut self, process: usize, index: usize) {
        let running = &mut self.running[process];
        let thread = &mut running.threads[index];
        thread.pause = match thread.coroutine.resume(()) {
            CoroutineResult::Yield(pause) => pause,
            CoroutineResult::Return(()) => Pause::BeforeCall,
        };
        (process, index, thread.pause, fake::uptime()).hash(&mut self.trace);
        if one_in(if thread.pause == Pause::MidWrite {
            2
        } else {
            8
        }) {
            thread.preempted_until = fake::uptime() + Duration::from_micros(random(0..200));
        }
        let is_locked = running
            .process
            .joined
            .get()
            .is_some_and(|(member, _)| member.inner.try_lock().is_err());
        running.lock_holder = is_locked.then_some(index);

        let Faults {
            stop,
            kill,
            clock_step,
        } = running.faults;
        let is_writing = running.threads.iter().any(|it| it.pause == Pause::MidWrite);
        if one_in(clock_step) {
            step_wall_clock(one_in(2));
        }
        // Kills in the middle of a write are the rarest and the most telling, so they are made likelier.
        if one_in(if is_writing { kill / 10 } else { kill }) {
            running.threads.clear();
            running.process = Rc::new(Process::new(""));
        } else if !is_writing && one_in(stop) {
            self.stop(process, Duration::from_millis(random(1..2000)));
        }
    }

    fn check_invariants(&self) {
        let processes = || self.running.iter().map(|running| &running.process);
        let truths: Vec<_> = processes().map(|process| process.truth.get()).collect();
        let held: u64 = truths.iter().map(Truth::on_device).sum();
        assert!(held <= LIMIT, "the limit is passed: {truths:?}");

        let others = processes()
            .filter(|it| it.settings.group.as_str() != "lab/owner")
            .map(|it| it.truth.get());
        let immovable: u64 = others.map(|it| it.live + it.cached + it.reserved).sum();
        assert!(
            immovable <= LIMIT - self.owners_min,
            "a reservation is taken: {truths:?}"
        );

        let path = format!("/state/user-{}/accounts", cuota_config::current_user());
        let slots: Vec<Slot<Account>> = fake::world(|world| {
            world
                .contents(&path)
                .chunks(Account::SIZE)
                .skip(1)
                .map(table::decode)
                .collect()
        });
        let torn = slots
            .iter()
            .filter(|slot| matches!(slot, Slot::Torn))
            .count();
        let accounts: Vec<_> = slots.into_iter().filter_map(Slot::valid).collect();
        let mut unrecorded = 0;
        for process in processes().filter(|process| process.id.get().is_some()) {
            match accounts
                .iter()
                .find(|account| Some(account.member) == process.id.get())
            {
                Some(account) => assert!(
                    account.held.0 >= process.truth.get().on_device(),
                    "a process holds more than its account shows: {account:?}, {truths:?}"
                ),
                None => unrecorded += 1,
            }
        }
        assert!(
            unrecorded <= torn,
            "a live member has no account: {accounts:?}"
        );
    }
}
