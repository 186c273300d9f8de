//! Changes standing groups, checking each change against the rest of the ledger.

use crate::error::{LedgerError, Result};
use crate::replica::{OwnRecords, Replica};
use crate::storage::groups_file;
use cuota_config::{DeviceInfo, GroupLimits, GroupPath, Settings};

/// Sets the fields of `limits` that are given, and keeps the others. A `min` or `low` of `max` is
/// none. The change has reached every running process by the time this returns.
///
/// It is refused if it raises reservations, summed over `devices`, past a `total_max`.
pub fn set_standing_group(
    settings: &Settings,
    path: &GroupPath,
    mut limits: GroupLimits,
    devices: &[DeviceInfo],
) -> Result<()> {
    groups_file::change(settings, |groups| {
        let (mut replica, _) = Replica::open_leniently(settings, OwnRecords::new(settings));
        replica.list_devices(devices);
        let (before, sets_min) = (replica.overbooked(), limits.min.is_some());
        limits.max_set_at_ms = limits.max.is_some().then(|| replica.next_limit_ms() + 1);
        let entry = groups.entry(path.clone()).or_default();
        *entry = limits.over(entry);
        replica.standing.remember_stored(groups.clone());
        replica.rebuild_layout();
        for (group, wanted, total) in replica.overbooked() {
            if sets_min
                && !before
                    .iter()
                    .any(|(it, was, _)| *it == group && *was >= wanted)
            {
                return Err(LedgerError::new(&format!(
                    "reservations would add up to {wanted}, and {group} is limited to {total} over all devices"
                )));
            }
        }
        Ok(())
    })
}

/// Forgets what was set on this group, but not on those below it. `false` if nothing was.
pub fn remove_group(settings: &Settings, path: &GroupPath) -> Result<bool> {
    groups_file::change(settings, |groups| Ok(groups.remove(path).is_some()))
}
