//! The test program as a child process: a member that takes an order a line, and answers each with one.
//! Amounts are in MiB, on device 0.

use crate::harness::{TIMEOUT, device, limits, mib, settings_under};
use cuota_config::{Limit, PoolMode, Settings};
use cuota_ledger::{
    AccountId, Job, Member, Observer, Request, ReservationRequest, Share, Target, Usage,
};
use cuota_policy::Bytes;
use std::error::Error;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

pub const ROOT: &str = "PUPPET_ROOT";
pub const VARIABLES: &str = "PUPPET_VARIABLES";

/// A debug build aborts if a descriptor is closed under it in the moment that it has one open.
static KEEPING_HOUSE: parking_lot::FairMutex<()> = parking_lot::FairMutex::new(());

/// Runs before the test harness does.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    let is_test_program = std::env::var_os(ROOT).is_none();
    if is_test_program {
        return;
    }
    let mut puppet = Puppet::default();
    for order in std::io::stdin().lines().map_while(Result::ok) {
        let reply = puppet.obey(&order.split(' ').collect::<Vec<_>>());
        println!("{}", reply.unwrap_or_else(|error| error.to_string()));
    }
    std::process::exit(0);
}

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Puppet {
    heap: Option<Arc<Heap>>,
    job: Option<Job>,
}

/// Stands in for the shim.
struct Heap {
    member: Member,
    account: AccountId,
    usage: Mutex<Usage>,
}

fn root() -> PathBuf {
    std::env::var_os(ROOT).unwrap().into()
}

fn settings() -> Outcome<Settings> {
    Ok(settings_under(&root(), &std::env::var(VARIABLES)?)?)
}

fn amount(text: &str) -> Bytes {
    mib(text.parse().unwrap())
}

impl Puppet {
    fn obey(&mut self, order: &[&str]) -> Outcome<String> {
        match *order {
            ["join"] => self.heap = Some(Heap::join()?),
            ["become", uid] => {
                // SAFETY: these take plain numbers.
                let failed = unsafe {
                    libc::umask(0o077);
                    libc::setgid(uid.parse()?) | libc::setuid(uid.parse()?)
                };
                assert_eq!(failed, 0);
            }
            ["set", group, ref fields @ ..] => cuota_ledger::set_standing_group(
                &settings()?,
                &group.parse()?,
                limits(&fields.join(" ")),
                &[],
            )?,
            ["send", request, pid] => {
                let evict = Request::Evict {
                    device: device(0).id,
                    bytes: mib(1),
                };
                let request = match request {
                    "trim" => Request::Trim,
                    "evict" => evict,
                    _ => Request::Suspend,
                };
                let answers = Observer::open(&settings()?)?.send(
                    &Target::Pid(pid.parse()?),
                    request,
                    TIMEOUT,
                )?;
                return Ok(format!("{:?}", answers[0].outcome));
            }
            ["job"] => {
                let job = self.job.insert(Job::open(&settings()?, Limit::default())?);
                return Ok(job.group().to_string());
            }
            ["queue", count] => self.job().queue(ReservationRequest {
                count: 1,
                candidates: vec![(device(0).id, amount(count))],
            })?,
            ["reserve", count] => self.job().reserve(&[Share {
                device: device(0),
                bytes: amount(count),
                device_free: None,
            }])??,
            ["crowd", count] => {
                for _ in 0..count.parse()? {
                    let member = Box::leak(Box::new(Member::join(&settings()?)?));
                    member.charge(member.account(device(0))?, mib(1), None)?;
                }
            }
            ["become-root-in-a-namespace"] => {
                let uid = cuota_config::current_user();
                // SAFETY: these take plain numbers. A failure shows in the writes below.
                unsafe {
                    libc::prctl(libc::PR_SET_DUMPABLE, 1);
                    libc::unshare(libc::CLONE_NEWUSER);
                }
                std::fs::write("/proc/self/setgroups", "deny")?;
                for map in ["/proc/self/uid_map", "/proc/self/gid_map"] {
                    std::fs::write(map, format!("0 {uid} 1"))?;
                }
            }
            ["chroot"] => {
                std::fs::create_dir_all(root().join("jail"))?;
                std::os::unix::fs::chroot(root().join("jail"))?;
                std::env::set_current_dir("/")?;
            }
            ["mount-over", folder] => {
                let mut mount = std::process::Command::new("mount");
                assert!(
                    mount
                        .args(["-t", "tmpfs", "none"])
                        .arg(root().join(folder))
                        .status()?
                        .success()
                );
            }
            ["exists", path] => return Ok(std::fs::exists(root().join(path))?.to_string()),
            ["fork"] => fork_sleepers(1),
            ["join-while-forking"] => {
                let forker = std::thread::spawn(|| fork_sleepers(200));
                while !forker.is_finished() {
                    std::mem::forget(Member::join(&settings()?)?);
                }
            }
            ["exec"] => {
                return Err(std::process::Command::new("sh")
                    .args(["-c", "echo ok; read line"])
                    .exec()
                    .into());
            }
            ["close-descriptors", decoys] => {
                let _between_rounds = KEEPING_HOUSE.lock();
                // SAFETY: this is the abuse under test, and the ledger owns all of these.
                (3..200).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
                let decoy = || {
                    std::fs::File::options()
                        .create(true)
                        .write(true)
                        .truncate(false)
                        .open(root().join("decoy"))
                };
                (0..decoys.parse()?).for_each(|_| std::mem::forget(decoy().unwrap()));
                std::env::set_current_dir("/")?;
            }
            ["close-folders"] => {
                let _between_rounds = KEEPING_HOUSE.lock();
                let is_folder = |number: &i32| {
                    std::path::Path::new(&format!("/proc/self/fd/{number}")).is_dir()
                };
                for descriptor in (3..200).filter(is_folder) {
                    // SAFETY: this is the abuse under test, and the ledger owns all of these.
                    unsafe { libc::close(descriptor) };
                }
            }
            ["limit-files", bytes] => {
                let limit = libc::rlimit {
                    rlim_cur: bytes.parse()?,
                    rlim_max: bytes.parse()?,
                };
                // SAFETY: `limit` is valid.
                assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
            }
            _ => return self.heap.as_ref().ok_or("not joined")?.obey(order),
        }
        Ok("ok".into())
    }

    fn job(&self) -> &Job {
        self.job.as_ref().unwrap()
    }
}

/// Returns once every child has run: on overlayfs, one holds its parent's locks until then.
fn fork_sleepers(count: usize) {
    let (all_have_run, has_not_run) = std::io::pipe().unwrap();
    (0..count).for_each(|_| fork_sleeper(has_not_run.as_raw_fd()));
    drop(has_not_run);
    std::io::read_to_string(all_have_run).unwrap();
}

/// The child closes `descriptor`, and lives until the test closes its input.
fn fork_sleeper(descriptor: RawFd) {
    // SAFETY: the child makes only system calls.
    unsafe {
        if libc::fork() == 0 {
            libc::close(descriptor);
            libc::poll(
                &mut libc::pollfd {
                    fd: 0,
                    events: 0,
                    revents: 0,
                },
                1,
                -1,
            );
            libc::_exit(0);
        }
    }
}

impl Heap {
    fn join() -> Outcome<Arc<Self>> {
        let settings = settings()?;
        let member = Member::join(&settings)?;
        let usage = Mutex::new(Usage {
            pool: settings.pool,
            ..Usage::default()
        });
        let heap = Arc::new(Self {
            account: member.account(device(0))?,
            member,
            usage,
        });
        heap.change(|_| {});
        let keeper = heap.clone();
        std::thread::spawn(move || keeper.keep_house());
        Ok(heap)
    }

    fn change(&self, change: impl FnOnce(&mut Usage)) {
        let mut usage = self.usage.lock().unwrap();
        change(&mut usage);
        self.member.publish(self.account, &usage);
    }

    fn give_back(&self, take: impl FnOnce(&mut Usage) -> Bytes) {
        self.change(|usage| self.member.refund(self.account, take(usage)));
    }

    fn evict(&self, bytes: Bytes) {
        self.give_back(|usage| {
            let moved = bytes.min(usage.evictable);
            (usage.evictable, usage.evicted) = (usage.evictable - moved, usage.evicted + moved);
            moved
        });
    }

    fn keep_house(&self) {
        loop {
            let _busy = KEEPING_HOUSE.lock();
            let mut requests = self.member.wait(Duration::from_millis(100));
            requests.serve(|request| {
                match request {
                    Request::Trim => self.give_back(|usage| std::mem::take(&mut usage.cached)),
                    Request::Compact => self.give_back(|usage| std::mem::take(&mut usage.sparse)),
                    Request::Evict { bytes, .. } => self.evict(bytes),
                    _ if self.usage.lock().unwrap().pool != PoolMode::Movable => return false,
                    _ => self.change(|usage| usage.suspended = request == Request::Suspend),
                }
                true
            });
            self.member.answer(requests);
            self.evict(self.member.view(self.account, None).to_evict);
        }
    }

    fn obey(self: &Arc<Self>, order: &[&str]) -> Outcome<String> {
        let Self {
            member, account, ..
        } = &**self;
        match *order {
            ["charge", count] => member.charge(*account, amount(count), None)?,
            ["refund", count] => member.refund(*account, amount(count)),
            // Not published, as after a free that the housekeeper has not seen yet.
            ["cache", count] => self.usage.lock().unwrap().cached = amount(count),
            ["sparse", count] => self.change(|usage| usage.sparse = amount(count)),
            ["borrow", count] => {
                member.borrow(*account, amount(count), None)?;
                self.change(|usage| {
                    (usage.evictable, usage.last_active) =
                        (usage.evictable + amount(count), Some(SystemTime::now()))
                });
            }
            ["evicted"] => return Ok(self.usage.lock().unwrap().evicted.to_string()),
            ["room"] => return Ok(member.view(*account, None).room.to_string()),
            ["insist", count] => {
                if let Err(refusal) = member.charge(*account, amount(count), None) {
                    let deadline = Instant::now() + TIMEOUT;
                    member.ask_neighbours(*account, Some(&refusal), refusal.asked, deadline);
                    member.evict_for(*account, Some(&refusal), amount(count), deadline);
                    member.charge(*account, amount(count), None)?;
                }
            }
            ["churn", count] => {
                let (heap, bytes) = (self.clone(), amount(count));
                std::thread::spawn(move || {
                    loop {
                        if heap.member.charge(heap.account, bytes, None).is_ok() {
                            heap.member.refund(heap.account, bytes);
                        }
                    }
                });
            }
            ["misbehave-in-a-child"] => self.misbehave_in_a_child()?,
            ["race", side, rounds, count] => {
                return self.race(side.parse()?, rounds.parse()?, amount(count));
            }
            _ => panic!("unknown order {order:?}"),
        }
        Ok("ok".into())
    }

    fn misbehave_in_a_child(&self) -> Outcome<()> {
        let mut status = 1;
        // SAFETY: the child leaves by `_exit`, and the parent only waits.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                self.member.refund(self.account, Bytes::MAX);
                self.member.force(self.account, mib(7));
                self.member.answer(self.member.wait(Duration::MAX));
                let own = Member::join(&settings().unwrap()).unwrap();
                libc::_exit(
                    own.charge(own.account(device(0)).unwrap(), mib(1), None)
                        .is_err()
                        .into(),
                );
            }
            libc::waitpid(child, &mut status, 0);
        }
        if status == 0 {
            Ok(())
        } else {
            Err(format!("the child ended with {status}").into())
        }
    }

    /// Replies with a `1` for each round won, and a `0` for the rest.
    fn race(&self, side: usize, rounds: u64, bytes: Bytes) -> Outcome<String> {
        let file = std::fs::File::options()
            .read(true)
            .write(true)
            .open(root().join("barrier"))?;
        // SAFETY: the test made the file long enough, and the mapping is never removed.
        let steps: &[AtomicU64; 2] = unsafe {
            &*libc::mmap(
                std::ptr::null_mut(),
                16,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
            .cast()
        };
        // Spinning lets both leave at the same instant, and sleeping copes with a busy machine.
        let meet = || {
            let step = steps[side].fetch_add(1, SeqCst) + 1;
            let start = Instant::now();
            while steps[1 - side].load(SeqCst) < step {
                assert!(start.elapsed() < TIMEOUT);
                if start.elapsed() > Duration::from_micros(150) {
                    std::thread::sleep(Duration::from_micros(1));
                }
            }
        };
        let round = |_| {
            meet();
            let won = self.member.charge(self.account, bytes, None).is_ok();
            meet();
            self.member
                .refund(self.account, if won { bytes } else { Bytes::ZERO });
            if won { '1' } else { '0' }
        };
        Ok((0..rounds).map(round).collect())
    }
}
