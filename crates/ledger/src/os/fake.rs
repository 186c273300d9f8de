//! An operating system in memory, with a virtual clock, for the seeded tests in `simulation`.
//!
//! Each simulated thread is a coroutine. It gives way to the scheduler before every call that
//! touches shared state, and sometimes in the middle of a write.

use super::{FileId, PAGE_SIZE, Status, Wakeup};
use corosensei::Yielder;
use rustix::fs::{AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

/// Why a thread has given way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pause {
    BeforeCall,
    /// Others can see the half-written bytes. The thread can be killed here, but not stopped.
    MidWrite,
    /// Until this uptime, or until the sleeper with this ticket is woken.
    Sleep(Duration, Option<u64>),
}

#[derive(Default)]
struct Inode {
    status: Status,
    bytes: Vec<u8>,
    entries: BTreeMap<String, usize>,
    /// Write locks: the description that holds each, its start and its length.
    locks: Vec<(u64, i64, i64)>,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub uptime: Duration,
    /// The wall clock at uptime zero.
    pub boot: SystemTime,
    /// Futex addresses, by the ticket of the thread that sleeps there.
    pub sleepers: BTreeMap<u64, usize>,
    start: Instant,
    /// The root folder is the first.
    inodes: Vec<Inode>,
    last_number: u64,
}

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
    /// That of the running thread. Null while the scheduler runs, or a killed thread unwinds.
    static YIELDER: Cell<*const Yielder<(), Pause>> = const { Cell::new(std::ptr::null()) };
}

/// Starts an empty machine. No file of an earlier one may still be open.
pub fn boot(seed: u64) {
    let mut world = World {
        rng: fastrand::Rng::with_seed(seed),
        uptime: Duration::ZERO,
        boot: SystemTime::UNIX_EPOCH + Duration::new(1_800_000_000, 1),
        sleepers: BTreeMap::new(),
        start: Instant::now(),
        inodes: Vec::new(),
        last_number: 0,
    };
    world.new_inode(libc::S_IFDIR | 0o755);
    WORLD.set(Some(world));
}

pub fn world<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().expect("the machine has booted")))
}

/// Runs the body of a simulated thread.
pub fn run_thread(yielder: &Yielder<(), Pause>, body: impl FnOnce()) {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            YIELDER.set(std::ptr::null());
        }
    }
    let _leave = Leave;
    YIELDER.set(yielder);
    body();
}

fn give_way(pause: Pause) {
    let yielder = YIELDER.replace(std::ptr::null());
    // SAFETY: the pointer is set only while the coroutine that owns the yielder is running.
    match (unsafe { yielder.as_ref() }, pause) {
        (Some(yielder), _) => yielder.suspend(pause),
        (None, Pause::Sleep(until, _)) => world(|world| world.uptime = until),
        (None, _) => {}
    }
    YIELDER.set(yielder);
}

/// A system call, before which any other thread may run.
fn call<T>(work: impl FnOnce(&mut World) -> T) -> T {
    give_way(Pause::BeforeCall);
    world(work)
}

impl World {
    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn new_inode(&mut self, mode: u32) -> usize {
        let (index, owner) = (self.inodes.len(), cuota_config::current_user());
        let status = Status {
            id: (0, index as u64),
            links: 1,
            mode,
            owner,
            ..Status::default()
        };
        self.inodes.push(Inode {
            status,
            ..Inode::default()
        });
        self.change(index);
        index
    }

    /// File times move in steps of 4 ms, as Linux's do.
    fn change(&mut self, inode: usize) -> &mut Inode {
        let tick = Duration::from_millis(self.uptime.as_millis() as u64 / 4 * 4);
        self.inodes[inode].status.changed = (self.boot + tick)
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap();
        &mut self.inodes[inode]
    }

    fn find(&self, from: usize, path: &str) -> io::Result<usize> {
        let mut names = path.split('/').filter(|name| !matches!(*name, "" | "."));
        let found = names.try_fold(from, |dir, name| {
            self.inodes[dir].entries.get(name).copied()
        });
        Ok(found.ok_or(Errno::NOENT)?)
    }

    fn find_or_make(&mut self, dir: usize, name: &str, mode: u32) -> usize {
        self.find(dir, name).unwrap_or_else(|_| {
            let inode = self.new_inode(mode);
            self.change(dir).entries.insert(name.into(), inode);
            inode
        })
    }

    fn unlink(&mut self, dir: usize, name: &str) {
        if let Some(inode) = self.change(dir).entries.remove(name) {
            self.change(inode).status.links = 0;
        }
    }

    fn status(&self, inode: usize) -> Status {
        let Inode { status, bytes, .. } = &self.inodes[inode];
        Status {
            len: bytes.len() as u64,
            ..*status
        }
    }

    fn open(&mut self, inode: usize) -> File {
        File(Arc::new(Description {
            number: self.number(),
            inode,
            position: AtomicU64::new(0),
        }))
    }

    fn write(&mut self, inode: usize, bytes: &[u8], offset: usize) {
        let (file, end) = (&mut self.change(inode).bytes, offset + bytes.len());
        file.resize(file.len().max(end), 0);
        file[offset..end].copy_from_slice(bytes);
    }

    /// Sometimes, a length at which the write has changed some of the bytes that it will change.
    fn tear(&mut self, inode: usize, bytes: &[u8], offset: usize) -> Option<usize> {
        let (tears, fraction) = (self.rng.u8(..4) == 0, self.rng.f64());
        let old = &self.inodes[inode].bytes;
        let differs = |at: &usize| bytes[*at] != old.get(offset + at).copied().unwrap_or(0);
        let first = (0..bytes.len()).filter(|_| tears).find(differs)?;
        let last = (first + 1..bytes.len()).rfind(differs)?;
        Some(first + 1 + ((last - first) as f64 * fraction) as usize)
    }

    /// What a reader would see now.
    pub fn contents(&self, path: &str) -> &[u8] {
        self.find(0, path)
            .map_or(&[], |inode| &self.inodes[inode].bytes)
    }
}

pub fn now() -> Instant {
    world(|world| world.start + world.uptime)
}

pub fn uptime() -> Duration {
    world(|world| world.uptime)
}

pub fn wall_clock() -> SystemTime {
    world(|world| world.boot + world.uptime)
}

pub fn sleep(time: Duration) {
    give_way(Pause::Sleep(uptime() + time, None));
}

pub fn unique() -> u64 {
    world(|world| world.rng.u64(..))
}

pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub fn futex_wait(address: usize, timeout: Duration) -> Wakeup {
    let ticket = call(World::number);
    world(|world| world.sleepers.insert(ticket, address));
    give_way(Pause::Sleep(uptime() + timeout, Some(ticket)));
    match world(|world| world.sleepers.remove(&ticket)) {
        Some(_) => Wakeup::TimedOut,
        None => Wakeup::Woken,
    }
}

pub fn futex_wake(address: usize) -> bool {
    call(|world| {
        world
            .sleepers
            .extract_if(.., |_, word| *word == address)
            .count()
            > 0
    })
}

pub fn status(path: &Path, _: AtFlags) -> io::Result<Status> {
    call(|world| Ok(world.status(world.find(0, path.to_str().unwrap())?)))
}

pub fn make_dirs(path: &Path) -> io::Result<()> {
    let names = path.to_str().unwrap().split('/');
    call(|world| {
        names.fold(0, |dir, name| {
            world.find_or_make(dir, name, libc::S_IFDIR | 0o700)
        })
    });
    Ok(())
}

pub fn mount_of(_: &Path) -> Option<(FileId, u64)> {
    Some(((0, 0), 0))
}

struct Description {
    number: u64,
    inode: usize,
    position: AtomicU64,
}

impl Drop for Description {
    fn drop(&mut self) {
        world(|world| {
            world.inodes[self.inode]
                .locks
                .retain(|lock| lock.0 != self.number)
        });
    }
}

pub struct File(Arc<Description>);

impl File {
    pub fn open_dir(path: &Path) -> io::Result<Self> {
        call(|world| Ok(world.open(world.find(0, path.to_str().unwrap())?)))
    }

    pub fn open(&self, name: &str, flags: OFlags) -> io::Result<Self> {
        call(|world| {
            let inode = match flags.contains(OFlags::CREATE) {
                true => world.find_or_make(self.0.inode, name, libc::S_IFREG | 0o600),
                false => world.find(self.0.inode, name)?,
            };
            if flags.contains(OFlags::TRUNC) {
                world.change(inode).bytes.clear();
            }
            Ok(world.open(inode))
        })
    }

    pub fn list(&self, most: usize) -> io::Result<Vec<String>> {
        call(|world| {
            Ok(world.inodes[self.0.inode]
                .entries
                .keys()
                .take(most)
                .cloned()
                .collect())
        })
    }

    pub fn make_dir(&self, name: &str) -> io::Result<()> {
        call(|world| world.find_or_make(self.0.inode, name, libc::S_IFDIR | 0o700));
        Ok(())
    }

    pub fn rename(&self, from: &str, to: &str, flags: RenameFlags) -> io::Result<()> {
        assert!(flags.is_empty(), "only root acting for a user needs flags");
        call(|world| {
            let inode = world
                .change(self.0.inode)
                .entries
                .remove(from)
                .ok_or(Errno::NOENT)?;
            world.unlink(self.0.inode, to);
            world.change(self.0.inode).entries.insert(to.into(), inode);
            Ok(())
        })
    }

    pub fn remove(&self, name: &str) {
        call(|world| world.unlink(self.0.inode, name));
    }

    pub fn status_of(&self, name: &str) -> io::Result<Status> {
        call(|world| Ok(world.status(world.find(self.0.inode, name)?)))
    }

    pub fn status(&self) -> io::Result<Status> {
        world(|world| Ok(world.status(self.0.inode)))
    }

    pub fn status_without_times(&self) -> io::Result<Status> {
        self.status()
    }

    pub fn touch(&self) -> io::Result<()> {
        call(|world| _ = world.change(self.0.inode));
        Ok(())
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let old = self.status()?.mode;
        call(|world| world.change(self.0.inode).status.mode = old & libc::S_IFMT | mode);
        Ok(())
    }

    /// The machine has one user.
    pub fn set_owner(&self, _: u32, _: u32) -> io::Result<()> {
        Err(Errno::PERM.into())
    }

    pub fn seek(&self, position: u64) -> io::Result<u64> {
        self.0.position.store(position, Relaxed);
        Ok(position)
    }

    pub fn position(&self) -> io::Result<u64> {
        Ok(self.0.position.load(Relaxed))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        call(|world| {
            let mut rest = world.inodes[self.0.inode]
                .bytes
                .get(offset as usize..)
                .unwrap_or_default();
            io::Read::read(&mut rest, buffer)
        })
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (inode, offset) = (self.0.inode, offset as usize);
        if let Some(len) = call(|world| world.tear(inode, bytes, offset)) {
            world(|world| world.write(inode, &bytes[..len], offset));
            give_way(Pause::MidWrite);
        }
        world(|world| world.write(inode, bytes, offset));
        Ok(())
    }

    pub fn append(&self, bytes: &[u8], _: u64) -> io::Result<()> {
        call(|world| world.change(self.0.inode).bytes.extend(bytes));
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    pub fn lock_control(
        &self,
        command: c_int,
        kind: c_int,
        start: i64,
        len: i64,
    ) -> io::Result<(c_int, i64)> {
        let (own, end) = (self.0.number, if len == 0 { i64::MAX } else { start + len });
        call(|world| {
            let locks = &mut world.inodes[self.0.inode].locks;
            let conflict = locks
                .iter()
                .find(|(holder, from, len)| *holder != own && *from < end && start < from + len);
            match (command, kind, conflict.copied()) {
                (libc::F_OFD_GETLK, _, Some((_, _, len))) => return Ok((libc::F_WRLCK, len)),
                (libc::F_OFD_GETLK, _, None) => {}
                (_, libc::F_UNLCK, _) => locks.retain(|lock| lock.0 != own),
                (_, _, Some(_)) => return Err(Errno::AGAIN.into()),
                (_, _, None) => locks.push((own, start, len)),
            }
            Ok((libc::F_UNLCK, 0))
        })
    }
}

pub struct Page {
    pub address: usize,
}

impl Page {
    pub fn map(file: &File) -> io::Result<Self> {
        let address = file.0.inode * PAGE_SIZE;
        Ok(Self { address })
    }
}

pub struct LockKeeper {
    _file: File,
}

impl LockKeeper {
    pub fn mapped(_file: File) -> io::Result<Self> {
        Ok(Self { _file })
    }

    pub fn open(file: File) -> io::Result<Self> {
        Self::mapped(file)
    }

    pub fn holds(&self) -> bool {
        true
    }
}
