//! Figures and names as people read them.

use crate::table::cut;
use cuota_config::{PoolMode, Uid, current_user, printable, user_name};
use cuota_ledger::Usage;
use cuota_policy::Bytes;
use std::ffi::CStr;
use std::fmt::Display;
use std::time::Duration;

/// A table's cell for something that may not apply.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Gives `1 refusal` or `2 refusals`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Gives the two largest units, as in `45s`, `3m05s`, `2h10m` or `3d04h`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// Gives `signal 9 (Killed)`.
pub fn signal(number: i32) -> String {
    // SAFETY: glibc returns a C string for any number, and it is copied at once.
    let name = unsafe { CStr::from_ptr(libc::strsignal(number)) };
    format!("signal {number} ({})", name.to_string_lossy())
}

/// Drops the program's folder from a command line. For a `cuota run`, it gives the job's command line.
pub fn command(line: &str) -> &str {
    let line = without_folder(line);
    let wrapped = line
        .split_once(" -- ")
        .filter(|_| line.starts_with("cuota "));
    wrapped.map_or(line, |(_, job)| without_folder(job))
}

fn without_folder(line: &str) -> &str {
    let program = line.split(' ').next().unwrap_or(line);
    &line[program.rfind('/').map_or(0, |slash| slash + 1)..]
}

/// Gives `python train.py (pid 41, user ana)`, printable. The current user is not named.
pub fn process(line: &str, pid: Option<u32>, user: Option<Uid>) -> String {
    let pid = pid.map_or("in another container".into(), |pid| format!("pid {pid}"));
    let other = user.filter(|user| *user != current_user());
    let user = other.map_or_else(String::new, |user| format!(", user {}", user_name(user)));
    printable(&format!("{} ({pid}{user})", cut(command(line), 48)))
}

/// Gives `2 GiB` or `2 GiB on each of 4 GPUs`, with a range if the amount depends on the device.
pub fn needs(count: usize, needs: impl Iterator<Item = Bytes> + Clone) -> String {
    let least = needs.clone().min().unwrap_or_default();
    let most = needs.max().unwrap_or_default();
    let mut text = least.to_string();
    text.extend((most > least).then(|| format!(" to {most}")));
    text.extend((count > 1).then(|| format!(" on each of {count} GPUs")));
    text
}

/// Why a process's memory cannot move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// The name that JSON gives it.
    pub name: &'static str,
    pub reason: String,
}

/// These are in the order of the codes that processes publish, which start at 1.
#[rustfmt::skip]
const OBSTACLES: [(&str, &str); 12] = [
    ("native-pool", "only the movable pool can move memory; start it with CUOTA_POOL=movable"),
    ("capture", "it is capturing a CUDA graph"),
    ("busy", "a kernel or a driver call outlasted the deadline"),
    ("guarded", "the memory is shared with another process or prepared for RDMA"),
    ("pinning-library", "it uses a library that may pin memory; see CUOTA_UNUSED_LIBRARIES"),
    ("unknown-entry-point", "it uses a driver function that this cuota does not know"),
    ("no-room", "there is no room on the device, or within the bound on host memory (CUOTA_HOST_MAX)"),
    ("unified-memory", "this GPU's memory is the host's own, so moving it would free nothing"),
    ("driver-error", "the driver returned an error"),
    ("no-checkpoint", "the driver's checkpoint (CUDA 12.8, with NVML and without MPS) is missing or switched off"),
    ("managed-memory", "the driver cannot checkpoint managed or host-backed memory"),
    ("profiler", "the driver cannot checkpoint a process that has used a profiler (CUPTI)"),
];

impl Obstacle {
    pub fn of(usage: &Usage) -> Option<Self> {
        match usage.relocation.stuck_reason {
            0 if usage.pool == PoolMode::Movable => None,
            code => Some(Self::with_code(code.max(1) as usize, usage)),
        }
    }

    /// What stood in the way of the driver's checkpoint, or of its restore.
    pub fn to_checkpoint(usage: &Usage) -> Option<Self> {
        (usage.checkpoint_obstacle > 0)
            .then(|| Self::with_code(usage.checkpoint_obstacle as usize, usage))
    }

    fn with_code(code: usize, usage: &Usage) -> Self {
        let newer = ("unknown", "only a newer cuota knows the reason");
        let (name, reason) = OBSTACLES.get(code - 1).copied().unwrap_or(newer);
        let reason = match (name, printable(usage.obstacle_detail.as_str())) {
            (_, detail) if detail.is_empty() => reason.into(),
            ("pinning-library", library) => {
                format!("{library} may have pinned its memory; see CUOTA_UNUSED_LIBRARIES")
            }
            (_, detail) => format!("{reason} ({detail})"),
        };
        Self { name, reason }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_its_two_largest_units() {
        let spans = [59, 185, 7800, 273_600].map(|seconds| duration(Duration::from_secs(seconds)));
        assert_eq!(spans, ["59s", "3m05s", "2h10m", "3d04h"]);
    }

    #[test]
    fn a_command_is_shown_without_its_folder_and_wrapper() {
        assert_eq!(command("/usr/bin/python a/b.py"), "python a/b.py");
        assert_eq!(command("python a/b.py"), "python a/b.py");
        assert_eq!(command("/bin/cuota run --max 1G -- ./a -- b"), "a -- b");
    }
}
