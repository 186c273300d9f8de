//! The wait of a member whose program is idle. It reads no other member's record, so the cost of many
//! idle members does not grow with the square of their number.

use super::{Inner, Member, Requests};
use crate::format::{MemberRecord, Record};
use crate::os::{self, Status, locked};
use crate::storage::groups_file;
use cuota_config::file;
use rustix::fs::AtFlags;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How often a resting member looks for a reason to stop.
const PERIOD: Duration = Duration::from_secs(2);
/// It also stops this often, for what the files that it watches do not show.
const LONGEST_REST: Duration = Duration::from_secs(120);
/// By this long after a file has changed, the usual upkeep has read it.
const CATCHING_UP: Duration = Duration::from_secs(2);

/// The watched files as they were last seen, and since when.
#[derive(Default)]
pub(super) struct Watched(Option<(Vec<Option<Status>>, Instant)>);

/// Call this without the member's lock: a home folder on a dead file server must not stop charges.
fn statuses(paths: &[PathBuf]) -> Vec<Option<Status>> {
    let status = |path: &PathBuf| os::status(path, AtFlags::empty()).ok();
    paths.iter().map(status).collect()
}

impl Member {
    /// As [`Member::wait`], for as long as `is_idle` holds and nothing changes in the member's files or
    /// limits. It returns `None` at once if something has lately done so.
    pub fn rest(&self, mut is_idle: impl FnMut() -> bool) -> Option<Requests> {
        let (paths, began) = (self.lock()?.watched_paths(), os::now());
        let known = statuses(&paths);
        let since = match &mut locked(&self.watched).0 {
            Some((seen, since)) if *seen == known => *since,
            other => other.insert((known.clone(), began)).1,
        };
        (began >= since + CATCHING_UP).then_some(())?;
        while !self.waker.take_wake() && os::now() < began + LONGEST_REST {
            let asleep = os::now();
            let was_rung = self.waker.sleep(PERIOD);
            // Members may have given up on one that was stopped, and its upkeep tells them that it runs.
            let was_stopped = os::now() > asleep + PERIOD + PERIOD / 4;
            let mut inner = self.lock()?;
            let requests = inner.new_requests(was_rung);
            if !requests.is_empty() {
                return Some(requests);
            }
            let is_intact = inner.registration.has_accounts(&inner.replica.own);
            drop(inner);
            if was_stopped || !is_intact || statuses(&paths) != known || !is_idle() {
                break;
            }
        }
        let mut inner = self.lock()?;
        let path = inner.registration.state.path.clone();
        inner.replica.rescan_in(&path);
        drop(inner);
        Some(self.wait(Duration::ZERO))
    }
}

impl Inner {
    /// Whoever joins, or changes a group with the command, touches the state folder.
    fn watched_paths(&self) -> Vec<PathBuf> {
        let (state, dir) = (&self.registration.state, &self.registration.dir);
        let own = [MemberRecord::FILE, groups_file::STORED].map(|name| dir.path.join(name));
        let configuration = file::files(&self.settings.places).into_iter();
        let mut paths = vec![state.path.clone()];
        paths.extend(own.into_iter().chain(configuration.map(|(path, _)| path)));
        paths
    }
}
