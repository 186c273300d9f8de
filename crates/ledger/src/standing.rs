//! Changes standing groups, checking each change against the rest of the ledger.

use crate::error::{LedgerError, Result};
use crate::os;
use crate::replica::{OwnRecords, Replica};
use crate::storage::{StateDir, groups_file};
use cuota_config::users::{ROOT, user_name};
use cuota_config::{DeviceInfo, GroupKey, GroupLimits, GroupPath, Limit, Settings};
use cuota_policy::{Bytes, DeviceId};
use std::collections::BTreeMap;

/// Sets the fields of `limits` that are given, and keeps the others. A `min` or `low` of `max` is
/// none. The change has reached every running process by the time this returns.
///
/// It is refused if it raises reservations, summed over `devices`, past a `total_max`, or if a user's
/// `min` would take from another user's.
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
        let (had_min, has_expiry) = (entry.has_min(), limits.min_expires_at_ms.is_some());
        *entry = limits.over(entry);
        entry.min_expires_at_ms.take_if(|end| *end == u64::MAX);
        if !entry.has_min() {
            if entry.min_expires_at_ms.take().is_some() && has_expiry {
                return Err(LedgerError::new(
                    "only a reservation can expire, and the command has set none on this group; add --min",
                ));
            }
            entry.min_set_at_ms = None;
        } else if !had_min {
            entry.min_set_at_ms = Some(os::now_ms());
        }
        let others_had = others_reservations(&mut replica, devices);
        replica.standing.remember_stored(groups.clone());
        replica.rebuild_layout();
        let others_have = others_reservations(&mut replica, devices);
        let shrunk = others_had
            .iter()
            .find(|(place, had)| others_have.get(*place).is_some_and(|has| has < had));
        if let Some(((group, _), had)) = shrunk.filter(|_| sets_min) {
            let owner = user_name(group.owner.unwrap_or_default());
            return Err(LedgerError::new(&format!(
                "that would take from the {had} that {owner} has reserved for {group}"
            )));
        }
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

/// What other users' own reservations come to on each device. Root's limits outrank them all.
fn others_reservations(
    replica: &mut Replica,
    devices: &[DeviceInfo],
) -> BTreeMap<(GroupKey, DeviceId), Bytes> {
    let (mut found, uid) = (BTreeMap::new(), replica.uid);
    for device in devices.iter().filter(|_| uid != ROOT) {
        let tree = replica.tree(device);
        for (index, node) in replica.layout.nodes.iter().enumerate() {
            if node.key.owner.is_some_and(|owner| owner != uid) && node.limits.has_min() {
                found.insert((node.key.clone(), device.id), tree.figures(index).min);
            }
        }
    }
    found
}

/// Whether the user has a folder in the state, without which root has nowhere to keep their groups.
pub fn has_used_ledger(settings: &Settings) -> Result<bool> {
    let state = StateDir::find(settings.state_path(), settings.uid(), None)?;
    let dirs = state.map(|state| state.user_dirs()).transpose()?;
    Ok(dirs.iter().flatten().any(|dir| dir.owner == settings.uid()))
}

/// Root's way to remove a group of a user's configuration file, which it does not edit: every limit
/// that the file sets is stored as none. `false` if the file has no such group.
pub fn overrule_configured_group(settings: &Settings, path: &GroupPath) -> Result<bool> {
    let state = StateDir::find_or_make(settings.state_path(), settings.uid(), None)?;
    let Some(set) = groups_file::configured(&state.own_dir()?)?.remove(path) else {
        return Ok(false);
    };
    let none = |limit: Option<Limit>| limit.map(|_| Limit::default());
    let limits = GroupLimits {
        max: none(set.max),
        min: none(set.min),
        low: none(set.low),
        total_max: set.total_max.map(|_| Bytes::MAX),
        ..GroupLimits::default()
    };
    set_standing_group(settings, path, limits, &[]).map(|()| true)
}

/// Forgets what was set on this group, but not on those below it. `false` if nothing was.
pub fn remove_group(settings: &Settings, path: &GroupPath) -> Result<bool> {
    groups_file::change(settings, |groups| Ok(groups.remove(path).is_some()))
}
