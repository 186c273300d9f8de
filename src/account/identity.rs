//! Which entry of NVML's process list is this process. In a container NVML may report the host's PIDs.

use super::{Device, Listing, Terms};
use crate::abi::nvml::NOT_AVAILABLE;
use crate::table::real;
use crate::{cuda, nvml};
use cuota_policy::Bytes;
use cuota_policy::alloc::GRANULE;
use std::collections::BTreeMap;
use std::sync::OnceLock;

static PID: OnceLock<u32> = OnceLock::new();

/// Sizes of the test allocations, in granules. Processes that start together begin at different ones.
const PROBES: [u64; 5] = [1, 3, 2, 5, 4];

pub fn pid() -> Option<u32> {
    PID.get().copied()
}

/// Each process's memory on the device, where NVML knows it.
pub type Census = BTreeMap<u32, Bytes>;

impl Device {
    /// Who is on the device, if that is still needed to tell this process from the others.
    pub fn census(&self) -> Option<Census> {
        let nvml = self.nvml().filter(|_| pid().is_none())?;
        let known = nvml::compute_processes(nvml)?
            .into_iter()
            .filter(|entry| entry.used != NOT_AVAILABLE);
        Some(known.map(|entry| (entry.pid, Bytes(entry.used))).collect())
    }

    /// Call with a new context current. `before` is the census from before it was created.
    pub fn identify(&'static self, before: Option<Census>) {
        let (Some(before), Some(after)) = (before, self.census()) else {
            return;
        };
        if self.nvml().is_some_and(nvml::has_mps_clients) {
            return;
        }
        let grown = after
            .iter()
            .filter(|(pid, used)| before.get(pid).is_none_or(|earlier| earlier < used));
        let mut candidates: Vec<u32> = grown.map(|(pid, _)| *pid).collect();
        let own = std::process::id();
        if candidates.contains(&own) {
            candidates = vec![own];
        } else {
            let first = self.shim.started.elapsed().subsec_nanos() as usize % PROBES.len();
            for granules in PROBES.iter().cycle().skip(first).take(2 * PROBES.len()) {
                self.narrow(&mut candidates, GRANULE.scaled(*granules, 1));
                if candidates.len() <= 1 {
                    break;
                }
            }
        }
        if let [only] = candidates[..] {
            PID.get_or_init(|| only);
        }
    }

    /// Keeps the candidates whose memory rises and falls with an allocation of ours.
    fn narrow(&'static self, candidates: &mut Vec<u32>, size: Bytes) -> Option<()> {
        let claim = self.claim(size, Terms::Context).ok()?;
        let before = self.census()?;
        let addr = cuda::relaxed(|| cuda::ask(|out| real::cuMemAlloc_v2(out, size.0))).ok()?;
        let holding = claim.hold(size, Listing::Listed);
        let during = self.census();
        // A block that cannot be freed shows as overhead from now on.
        let freed = cuda::relaxed(|| real::cuMemFree_v2(addr)).succeeded();
        drop(holding);
        let (during, after) = (during?, self.census().filter(|_| freed)?);
        let followed = |pid: &u32| {
            Some(*during.get(pid)? == *before.get(pid)? + size && after.get(pid) == before.get(pid))
        };
        candidates.retain(|pid| followed(pid) == Some(true));
        Some(())
    }
}
