//! Keeps a member's peaks and counts where they outlast it.

use super::presence::Presence;
use crate::error::Result;
use crate::roster::Roster;
use crate::state::records::{Level, Tally};
use crate::state::table::{self, Hold, MAX_SLOT, Record};
use crate::{DeviceInfo, GroupKey, GroupPath, sys};
use cuota_policy::groups::Tree;

/// Past this many, the oldest history makes way.
const KEPT: usize = 2048;

pub struct Scribe {
    hold: Hold,
    pub tally: Tally,
}

impl Scribe {
    pub fn take(presence: &Presence, group: &GroupPath, device: &DeviceInfo) -> Result<Self> {
        let folder = presence.folder()?;
        let mut all = table::read_all::<Tally>(&folder.write(Tally::FILE)?);
        let is_same = |tally: &Tally| tally.group == *group && tally.device == device.id;
        let end = all.last().map_or(1, |(slot, _)| slot + 1);
        if all.len() < KEPT {
            all.retain(|(_, tally)| is_same(tally));
        }
        all.sort_by_key(|(_, tally)| (!is_same(tally), tally.started_ms));
        let hold = Hold::take::<Tally>(
            &folder,
            0,
            all.iter().map(|(slot, _)| *slot).chain(end..=MAX_SLOT),
        )?;
        // Its last holder may have added to it since the first reading.
        let earlier = table::glance(&hold.reopen::<Tally>(&folder)?, hold.slot).filter(is_same);
        let tally = Tally {
            group: group.clone(),
            device: device.id,
            device_size: device.total,
            started_ms: sys::now_ms(),
            ..earlier.unwrap_or_default()
        };
        hold.write(&folder, &tally)?;
        Ok(Self { hold, tally })
    }

    pub fn save(&self, presence: &Presence) {
        // History is not worth failing a charge for.
        _ = presence
            .folder()
            .and_then(|folder| self.hold.write(&folder, &self.tally));
    }

    pub fn level(&mut self, group: &GroupKey) -> &mut Level {
        let (is_owned, depth) = (group.owner.is_some(), group.path.depth() as u8);
        let levels = &mut self.tally.levels;
        let known = levels
            .iter()
            .position(|level| (level.is_owned, level.depth) == (is_owned, depth));
        let index = known.unwrap_or_else(|| {
            levels.push(Level {
                is_owned,
                depth,
                ..Level::default()
            });
            levels.len() - 1
        });
        &mut levels[index]
    }

    /// Whether any of the process's groups holds more than it was ever seen to.
    pub fn is_peak(&mut self, roster: &Roster, tree: &Tree) -> bool {
        let mut lineage = tree.lineage(roster.layout.leaf);
        lineage.any(|node| {
            tree.figures(node).current > self.level(&roster.layout.nodes[node].key).peak
        })
    }

    pub fn raise_peaks(&mut self, roster: &Roster, tree: &Tree) {
        for node in tree.lineage(roster.layout.leaf) {
            let level = self.level(&roster.layout.nodes[node].key);
            level.peak = level.peak.max(tree.figures(node).current);
        }
    }
}
