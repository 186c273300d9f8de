//! A scratch machine, and processes to put on it.

use crate::puppet;
use cuota_config::{DeviceInfo, GroupLimits, Places, Settings, SettingsError};
use cuota_ledger::{AccountId, GroupUse, Member, Observer, Snapshot};
use cuota_policy::{Bytes, DeviceId};
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub fn mib(count: u64) -> Bytes {
    Bytes::mib(count)
}

/// Each has 1000 MiB.
pub fn device(number: u8) -> DeviceInfo {
    DeviceInfo {
        id: DeviceId([number + 1; 16]),
        ordinal: Some(number.into()),
        total: mib(1000),
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// `variables` are written `NAME=value NAME=value`.
pub fn settings_under(root: &Path, variables: &str) -> Result<Settings, SettingsError> {
    let user_file = root.join(format!("user-{}.toml", cuota_config::current_user()));
    let places = Places {
        user_file: Some(user_file),
        spare_copies: Some(root.join("spare")),
        ..Places::under(root)
    };
    let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
    let pairs: Vec<_> = pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    Settings::resolve(places, &pairs, &["trainer".into()])
}

/// Written `max=100M min=10M`.
pub fn limits(fields: &str) -> GroupLimits {
    let mut limits = GroupLimits::default();
    for (key, value) in fields.split(' ').filter_map(|pair| pair.split_once('=')) {
        match key {
            "max" => limits.max = Some(value.parse().unwrap()),
            "min" => limits.min = Some(value.parse().unwrap()),
            "low" => limits.low = Some(value.parse().unwrap()),
            "total_max" => limits.total_max = Some(cuota_config::parse::total(value).unwrap()),
            "lend" => limits.lend = Some(value.parse().unwrap()),
            _ => panic!("no limit is called {key}"),
        }
    }
    limits
}

pub struct Machine(tempfile::TempDir);

impl Machine {
    pub fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(machine.root().join("var/tmp")).unwrap();
        fs::create_dir_all(machine.root().join("etc/cuota")).unwrap();
        for (folder, mode) in [
            ("", 0o755),
            ("var", 0o755),
            ("var/tmp", 0o1777),
            ("etc", 0o755),
            ("etc/cuota", 0o755),
        ] {
            fs::set_permissions(machine.root().join(folder), Permissions::from_mode(mode)).unwrap();
        }
        machine
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn settings(&self, variables: &str) -> Settings {
        settings_under(self.root(), variables).unwrap()
    }

    pub fn state(&self) -> PathBuf {
        self.settings("").state_path().to_owned()
    }

    /// One of this user's files in the state.
    pub fn file(&self, name: &str) -> PathBuf {
        self.state()
            .join(format!("user-{}", cuota_config::current_user()))
            .join(name)
    }

    /// In one step, so that no running member reads the file while it is empty.
    pub fn write(&self, file: &str, text: impl AsRef<[u8]>) {
        let draft = self.root().join("draft");
        fs::write(&draft, text).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(0o644)).unwrap();
        fs::rename(draft, self.root().join(file)).unwrap();
    }

    pub fn machine_file(&self, text: &str) {
        self.write("etc/cuota/config.toml", text);
    }

    pub fn user_file(&self, text: impl AsRef<[u8]>) {
        self.write(&format!("user-{}.toml", cuota_config::current_user()), text);
    }

    pub fn set(&self, group: &str, fields: &str) {
        cuota_ledger::set_standing_group(
            &self.settings(""),
            &group.parse().unwrap(),
            limits(fields),
            &[],
        )
        .unwrap();
    }

    /// A member inside the test's process, with an account on device 0, with no housekeeper.
    pub fn member(&self, variables: &str) -> Local {
        let member = Member::join(&self.settings(variables)).unwrap();
        let account = member.account(device(0)).unwrap();
        Local { member, account }
    }

    pub fn join_error(&self, variables: &str) -> String {
        Member::join(&self.settings(variables))
            .err()
            .expect("it joined")
            .to_string()
    }

    pub fn observer(&self) -> Observer {
        Observer::open(&self.settings("")).unwrap()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.observer().snapshot(&[device(0)])
    }

    /// On device 0.
    pub fn group(&self, name: &str) -> GroupUse {
        let groups = self.snapshot().groups;
        let found = groups.iter().find(|group| group.name == name);
        found
            .unwrap_or_else(|| panic!("no {name} in {groups:#?}"))
            .devices[0]
    }

    /// A process that has joined.
    pub fn process(&self, variables: &str) -> Process {
        self.launch(&[], variables).joined()
    }

    /// A process, started through `wrapper`, that waits for its first order.
    pub fn launch(&self, wrapper: &[&str], variables: &str) -> Process {
        let program = std::env::current_exe().unwrap();
        let mut words = wrapper.iter().map(Path::new).chain([program.as_path()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .env(puppet::ROOT, self.root())
            .env(puppet::VARIABLES, variables);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        Process { child, replies }
    }
}

pub struct Local {
    pub member: Member,
    pub account: AccountId,
}

impl Local {
    /// The error is the refusal's text.
    pub fn charge(&self, count: u64) -> Result<(), String> {
        self.member
            .charge(self.account, mib(count), None)
            .map_err(|refusal| refusal.to_string())
    }

    pub fn refund(&self, count: u64) {
        self.member.refund(self.account, mib(count));
    }

    pub fn room(&self) -> Bytes {
        self.member.view(self.account, None).room
    }
}

/// Obeys the orders in [`puppet`]. Killed when dropped.
pub struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Process {
    pub fn joined(mut self) -> Self {
        self.run("join");
        self
    }

    pub fn holding(mut self, count: u64) -> Self {
        self.run(&format!("charge {count}"));
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn tell(&mut self, order: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    pub fn reply(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(
            self.replies.read_line(&mut line).unwrap(),
            0,
            "the process died"
        );
        line.trim().to_owned()
    }

    pub fn ask(&mut self, order: &str) -> String {
        self.tell(order);
        self.reply()
    }

    #[track_caller]
    pub fn run(&mut self, order: &str) {
        assert_eq!(self.ask(order), "ok", "{order}");
    }

    /// Charges what a neighbour must first give up.
    #[track_caller]
    pub fn insist(&mut self, count: u64) {
        self.run(&format!("insist {count}"));
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the process is this one's child, and has not been waited for.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    /// Returns once every thread has stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        // SAFETY: a null status is allowed.
        let stopped =
            unsafe { libc::waitpid(self.pid() as i32, std::ptr::null_mut(), libc::WUNTRACED) };
        assert!(stopped > 0);
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    /// Kills it, and leaves its children reading the same input.
    pub fn kill(&mut self) {
        let input = self.child.stdin.take();
        _ = self.child.kill();
        _ = self.child.wait();
        self.child.stdin = input;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
