//! A user can tighten what the machine's file sets, and cannot loosen it.

use super::Settings;
use crate::file::{Config, Scope};
use crate::{Limit, Values, users::ROOT};
use cuota_policy::floor::Floor;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

impl Settings {
    /// Undoes whatever would loosen `imposed`, the values that the machine's file alone gives.
    pub(super) fn impose(&mut self, imposed: &Values, names: &[String]) -> Result<(), String> {
        self.max = imposed.max.clone().and(&self.max);
        self.floor = tighter_floor(self.floor, imposed.floor);
        self.context_size = self.context_size.max(imposed.context_size);
        self.charge_managed |= imposed.charge_managed && self.machine.sets("CUOTA_MANAGED", names);
        self.host_max = smaller(self.host_max, imposed.host_max);
        self.suspend_after = smaller(self.suspend_after, imposed.suspend_after);
        self.machine_group_max = (imposed.group.depth(), imposed.group_max.clone());

        // A process with a ledger of its own would not be counted with the rest.
        let usual = self.places.state(imposed.state_dir.as_deref());
        let is_elsewhere = self.state_dir.as_ref().is_some_and(|dir| dir != usual);
        if is_elsewhere && (imposed.state_dir.is_some() || self.has_shared_limits(imposed)) {
            self.warn_overruled("CUOTA_STATE_DIR");
            self.state_dir = imposed.state_dir.clone();
        }
        let has_own_limits =
            imposed.max.is_set() || self.hami.limit().is_set() || imposed.floor != Floor::default();
        let stops_enforcing = self.observe_only && !imposed.observe_only;
        if stops_enforcing && (has_own_limits || self.has_shared_limits(imposed)) {
            self.warn_overruled("CUOTA_OBSERVE_ONLY");
            self.observe_only = false;
        }

        let wanted = std::mem::replace(&mut self.group, imposed.group.clone());
        let group = match imposed.group.contains(&wanted) {
            true => Ok(wanted),
            false => imposed.group.join(wanted.as_str()),
        };
        self.group = group
            .and_then(|group| self.hami.nest(&imposed.group, group))
            .map_err(|bad| {
                format!("CUOTA_GROUP, under the groups that this machine sets: {bad}")
            })?;
        Ok(())
    }

    /// Returns the machine's and the container's limit, each with the depth of the group that it is on.
    pub fn imposed_limits(&self) -> [(usize, Limit); 2] {
        let container = (self.hami.depth, self.hami.limit());
        [self.machine_group_max.clone(), container]
    }

    /// Whether the machine limits a group or a user, in its file or through root's `cuota group set`.
    fn has_shared_limits(&self, imposed: &Values) -> bool {
        let is_roots = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.uid() == ROOT);
        let folder = self.places.machine_state.join("user-0");
        let file = folder.join("groups.toml");
        let has_groups = || !Config::read(&file, Scope::User).groups.is_empty();
        imposed.group_max.is_set()
            || self.machine.limits_groups()
            || is_roots(&folder) && is_roots(&file) && has_groups()
    }

    fn warn_overruled(&mut self, variable: &str) {
        self.warnings.push(format!(
            "{variable} has no effect, because it would get round this machine's limits"
        ));
    }
}

fn smaller<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

/// Lets a user raise only the fields that the machine sets. Any other field could lower the floor,
/// because a size outranks the percentages and the smaller percentage wins.
fn tighter_floor(wanted: Floor, imposed: Floor) -> Floor {
    if imposed == Floor::default() {
        return wanted;
    }
    let raised = |imposed: Option<f64>, wanted: Option<f64>| Some(imposed?.max(wanted?));
    Floor {
        free: imposed.free.and(imposed.free.max(wanted.free)),
        percent_of_total: raised(imposed.percent_of_total, wanted.percent_of_total),
        percent_of_free: raised(imposed.percent_of_free, wanted.percent_of_free),
    }
}
