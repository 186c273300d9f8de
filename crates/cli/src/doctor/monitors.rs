//! Finds the monitors that NVML shows a limit in place of the device.

use crate::{library, procfs, words};
use cuota_config::{Settings, Uid, user_name};
use cuota_driver::Library;
use cuota_ledger::{GroupReport, Snapshot};

/// A warning for each process that reads NVML under cuota, uses no CUDA, and is shown a limit that
/// was not meant for it alone. Only root can look into other users' processes.
pub fn warnings(snapshot: &Snapshot) -> Vec<String> {
    let is_member = |pid| snapshot.members.iter().any(|it| it.pid == Some(pid));
    let others = procfs::pids().filter(|pid| *pid != std::process::id() && !is_member(*pid));
    others.filter_map(|pid| warning(pid, snapshot)).collect()
}

fn warning(pid: u32, snapshot: &Snapshot) -> Option<String> {
    let loaded = procfs::mappings(pid).ok()?;
    let nvml = Library::Nvml.file_name().split('.').next()?;
    let (user, arguments) = (procfs::owner(pid)?, procfs::arguments(pid)?);
    // This command always reads physical figures.
    let is_cuota = words::command(arguments.first()?) == "cuota";
    (loaded.contains(nvml) && loaded.contains(library::FILE_NAME) && !is_cuota).then_some(())?;
    let settings = Settings::of_process(user, &procfs::variables(pid)?, &arguments);
    let sees_device = settings.observe_only || settings.watches_the_machine(user);
    if sees_device || settings.is_singled_out() || !is_limited(&settings, user, snapshot) {
        return None;
    }
    Some(format!(
        "{} is shown the limit of {} as the GPU; if it watches the machine, run it as root or a service account, or with CUOTA_NVML=real",
        words::process(&arguments.join(" "), Some(pid), Some(user)),
        user_name(user)
    ))
}

fn is_limited(settings: &Settings, user: Uid, snapshot: &Snapshot) -> bool {
    let has_ceiling = |group: &GroupReport| {
        let is_set = group.standing.as_ref().is_some_and(|set| set.has_ceiling());
        is_set && group.key.covers(user, &settings.group)
    };
    settings.max.is_set()
        || settings.group_max.is_set()
        || settings.machine.limits_of_user(user).has_ceiling()
        || snapshot.groups.iter().any(has_ceiling)
}
