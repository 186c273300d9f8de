//! Changes standing groups, checking each change against the rest of the ledger.

use crate::error::{LedgerError, Result};
use crate::roster::{Own, Roster};
use crate::state::store;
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
    store::change(settings, |groups| {
        let mut roster = Roster::unchecked(settings, settings.state_path(), Own::new(settings)).0;
        roster.learn_devices(devices);
        let before = roster.overbooked();
        limits.max_set_at_ms = limits.max.is_some().then(|| roster.next_limit_ms() + 1);
        let sets_min = limits.min.is_some();
        let entry = groups.entry(path.clone()).or_default();
        *entry = limits.over(entry);
        roster.rules.remember_stored(groups.clone());
        roster.reshape();
        let is_worse = |(key, wanted, _): &(_, _, _)| {
            before
                .iter()
                .all(|(old, was, _)| old != key || was < wanted)
        };
        match roster
            .overbooked()
            .into_iter()
            .find(is_worse)
            .filter(|_| sets_min)
        {
            Some((key, wanted, total)) => Err(LedgerError::new(format_args!(
                "reservations would add up to {wanted}, and {key} is limited to {total} over all devices"
            ))),
            None => Ok(()),
        }
    })
}

/// Forgets what was set on this group, but not on those below it. `false` if nothing was.
pub fn remove_group(settings: &Settings, path: &GroupPath) -> Result<bool> {
    store::change(settings, |groups| Ok(groups.remove(path).is_some()))
}
