//! The `CUSIM_*` variables, read once.

use crate::{HOST, KIB, MAX_DEVICES, abort, profile};
use std::{env, path::PathBuf, str::FromStr, sync::LazyLock, time::Duration};

pub const THREADS_PER_SM: u64 = 2048;
/// The accounts keep a size in 44 bits.
pub const LARGEST_SIZE: u64 = 1 << 43;

pub struct Settings {
    pub dir: PathBuf,
    pub devices: Vec<u64>,
    pub driver_version: i32,
    pub driver_release: Option<String>,
    pub sms: u64,
    pub context_cost: u64,
    pub context_time: Duration,
    pub event_lag: Duration,
    pub reserved: u64,
    pub host_memory: u64,
    /// Bytes a second in each direction, or 0 if copies take no time of their own.
    pub link_speed: u64,
    pub vmm: bool,
    pub host_vmm: bool,
    pub numa_denied: bool,
    pub lazy_loading: bool,
    pub integrated: bool,
    pub pid_offset: u32,
    pub sandbox: bool,
    pub allow_races: bool,
    pub strict_unmap: bool,
    pub empty_launch: bool,
    pub report: Option<PathBuf>,
}

impl Settings {
    /// What programs can take from a place.
    pub fn capacity(&self, place: usize) -> u64 {
        match place {
            HOST => self.host_memory,
            device => self.devices[device].saturating_sub(self.reserved),
        }
    }
}

pub fn settings() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(read);
    &SETTINGS
}

fn read() -> Settings {
    let size = |name, default| variable(name, "64MiB", parse_size).unwrap_or(default);
    let switch = |name, default| variable(name, "1", parse_switch).unwrap_or(default);
    let path = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let version = |text: &str| number(text).filter(|version| *version >= 11080);
    let sms = variable("CUSIM_SMS", "132", number::<u16>).map_or(16, u64::from);
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    Settings {
        dir: path("CUSIM_DIR").unwrap_or_else(|| format!("/tmp/cusim-{user}").into()),
        devices: variable("CUSIM_DEVICES", "24GiB,8GiB", parse_devices).unwrap_or(vec![8 << 30; 2]),
        driver_version: variable("CUSIM_DRIVER_VERSION", "12080", version).unwrap_or(13050),
        driver_release: variable("CUSIM_DRIVER_RELEASE", "535.54.03", |text| {
            Some(text.to_owned())
        }),
        sms,
        context_cost: size("CUSIM_CONTEXT_COST", 2 * sms * THREADS_PER_SM * KIB),
        context_time: Duration::from_millis(
            variable("CUSIM_CONTEXT_MS", "300", number).unwrap_or(0),
        ),
        event_lag: Duration::from_micros(variable("CUSIM_EVENT_LAG_US", "20", number).unwrap_or(0)),
        reserved: size("CUSIM_RESERVED", 0),
        host_memory: size("CUSIM_HOST_MEMORY", 64 << 30),
        link_speed: size("CUSIM_LINK_SPEED", 0),
        vmm: switch("CUSIM_VMM", true),
        host_vmm: switch("CUSIM_HOST_VMM", true),
        numa_denied: switch("CUSIM_NUMA_DENIED", false),
        lazy_loading: switch("CUSIM_LAZY_LOADING", false),
        integrated: switch("CUSIM_INTEGRATED", false),
        pid_offset: variable("CUSIM_NVML_PID_OFFSET", "100000", number).unwrap_or(0),
        sandbox: switch("CUSIM_NVML_SANDBOX", false),
        allow_races: switch("CUSIM_ALLOW_RACES", false),
        strict_unmap: switch("CUSIM_STRICT_UNMAP", true),
        empty_launch: switch("CUSIM_EMPTY_LAUNCH", false),
        report: path("CUSIM_REPORT"),
    }
}

/// The variable's value, or else the profile's.
pub(crate) fn variable<T>(
    name: &str,
    example: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    from_environment(name, example, &parse).or_else(|| parse(profile::default_of(name)?))
}

/// `None` if the variable is unset or empty. A bad value aborts.
pub(crate) fn from_environment<T>(
    name: &str,
    example: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    let value = env::var_os(name)?;
    let value = value.to_string_lossy();
    let text = value.trim();
    let refuse = || {
        abort(format_args!(
            "{name}={text:?} is not valid; a right example is {name}={example}"
        ))
    };
    (!text.is_empty()).then(|| parse(text).unwrap_or_else(refuse))
}

pub(crate) fn number<T: FromStr>(text: &str) -> Option<T> {
    text.trim().parse().ok()
}

fn parse_switch(text: &str) -> Option<bool> {
    number::<u8>(text)
        .filter(|value| *value <= 1)
        .map(|value| value == 1)
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return None,
    };
    let bytes = number::<f64>(digits)? * (1_u64 << shift) as f64;
    (0.0..=LARGEST_SIZE as f64)
        .contains(&bytes)
        .then_some(bytes as u64)
}

fn parse_devices(text: &str) -> Option<Vec<u64>> {
    if text.eq_ignore_ascii_case("none") {
        return Some(Vec::new());
    }
    let devices: Vec<u64> = text.split(',').map(parse_size).collect::<Option<_>>()?;
    (devices.len() <= MAX_DEVICES).then_some(devices)
}
