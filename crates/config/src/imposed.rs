//! A user can tighten what the machine's file sets, and cannot loosen it.

use super::file::{Config, Scope};
use super::{Limit, Settings};
use crate::users::ROOT;
use cuota_policy::floor::Floor;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

impl Settings {
    /// Takes back whatever would loosen `bounds`, the settings as the machine's file left them.
    pub(crate) fn hold_to(
        &mut self,
        bounds: &Self,
        machine: &Config,
        names: &[String],
    ) -> Result<(), String> {
        self.max = bounds.max.clone().and(&self.max);
        self.floor = tighter_floor(self.floor, bounds.floor);
        self.context_size = self.context_size.max(bounds.context_size);
        self.charge_managed |= bounds.charge_managed && machine.sets("CUOTA_MANAGED", names);
        self.host_max = self.host_max.into_iter().chain(bounds.host_max).min();
        self.suspend_after = self
            .suspend_after
            .into_iter()
            .chain(bounds.suspend_after)
            .min();
        self.machine_group_max = (bounds.group.depth(), bounds.group_max.clone());

        // In a ledger of their own, processes would not be counted with the rest.
        let has_shared_limits = || {
            bounds.group_max.is_set()
                || machine.limits_groups()
                || has_machine_groups(&bounds.places.machine_state)
        };
        let is_elsewhere = self
            .state_dir
            .as_deref()
            .is_some_and(|chosen| chosen != bounds.state_path());
        if is_elsewhere && (bounds.state_dir.is_some() || has_shared_limits()) {
            self.overrule("CUOTA_STATE_DIR");
            self.state_dir = bounds.state_dir.clone();
        }
        let has_own_limits =
            bounds.max.is_set() || self.hami.limit().is_set() || bounds.floor != Floor::default();
        if self.observe_only && !bounds.observe_only && (has_own_limits || has_shared_limits()) {
            self.overrule("CUOTA_OBSERVE_ONLY");
            self.observe_only = false;
        }

        let wanted = std::mem::replace(&mut self.group, bounds.group.clone());
        let nested = if bounds.group.contains(&wanted) {
            Ok(wanted)
        } else {
            bounds.group.join(wanted.as_str())
        };
        let nested = nested.and_then(|group| self.hami.nest(&bounds.group, &group));
        self.group = nested.map_err(|bad| {
            format!("CUOTA_GROUP, under the groups that this machine sets: {bad}")
        })?;
        Ok(())
    }

    /// The limits that the machine and the container put on this process's groups, by depth.
    pub fn imposed_limits(&self) -> [(usize, Limit); 2] {
        [
            self.machine_group_max.clone(),
            (self.hami.depth, self.hami.limit()),
        ]
    }

    fn overrule(&mut self, variable: &str) {
        self.warnings.push(format!(
            "{variable} has no effect, because it would get round this machine's limits"
        ));
    }
}

/// Whether root has run `cuota group set` in the machine's state folder.
fn has_machine_groups(state: &Path) -> bool {
    let is_roots = |path: &Path| {
        path.symlink_metadata()
            .is_ok_and(|found| found.uid() == ROOT)
    };
    let folder = state.join("user-0");
    let file = folder.join("groups.toml");
    is_roots(&folder) && is_roots(&file) && !Config::read(&file, Scope::User).groups.is_empty()
}

/// An amount outranks percentages, and the smaller percentage wins, so a field that the machine
/// left out could lower its floor. Only the fields that it set can be raised.
fn tighter_floor(wanted: Floor, bound: Floor) -> Floor {
    if bound == Floor::default() {
        return wanted;
    }
    let raised = |bound: Option<f64>, wanted: Option<f64>| Some(bound?.max(wanted?));
    Floor {
        free: bound.free.and(bound.free.max(wanted.free)),
        percent_of_total: raised(bound.percent_of_total, wanted.percent_of_total),
        percent_of_free: raised(bound.percent_of_free, wanted.percent_of_free),
    }
}
