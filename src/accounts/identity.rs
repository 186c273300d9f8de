//! Which entry of NVML's process list is this process, and whether that entry holds anything else.
//!
//! In a container NVML may report the host's PIDs, and one of those can equal this process's own.
//! Under gVisor one entry is the whole sandbox. On an integrated GPU an entry includes pinned host memory.

use super::{ChargeKind, Device, NvmlScope};
use crate::process::log;
use cuota_driver::abi::nvml::NOT_AVAILABLE;
use cuota_driver::abi::{NvmlDevice, ask};
use cuota_driver::{cuda, nvml, real};
use cuota_policy::Bytes;
use cuota_policy::alloc::GRANULE;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Sizes of the test allocations, in granules. Processes that start together begin at different ones.
const PROBES: [u64; 5] = [1, 3, 2, 5, 4];

/// Each process's memory on the device, where NVML knows it.
pub type UsageByPid = BTreeMap<u32, Bytes>;

/// This process's entry on one device.
#[derive(Default)]
pub struct NvmlEntry {
    is_found: AtomicBool,
    /// Whether its figure includes memory that must not be charged to this process.
    is_mixed: AtomicBool,
    /// What the first context took, if that could be measured.
    context_size: OnceLock<Bytes>,
}

impl Device {
    /// The PID under which NVML lists this process, perhaps together with others.
    pub fn nvml_pid(&self) -> Option<u32> {
        self.accounts
            .nvml_pid
            .get()
            .copied()
            .filter(|_| self.entry.is_found.load(Relaxed))
    }

    /// The entry, if its figure is this process's device memory and nothing else.
    pub(super) fn own_entry(&self) -> Option<(NvmlDevice, u32)> {
        let pid = self.nvml_pid()?;
        Some((self.nvml()?, pid)).filter(|_| !self.entry.is_mixed.load(Relaxed))
    }

    /// Changes to estimates, for good, if another process has turned out to have the same entry.
    pub(super) fn give_up_shared_entry(&self) -> bool {
        let pid = self.nvml_pid();
        let is_shared = match self.ledger {
            // Newer drivers give each container its own PIDs, so another container may have the same one.
            Some((member, account)) if pid == Some(std::process::id()) => member
                .peers(account)
                .iter()
                .any(|peer| !peer.is_self && peer.pid.is_some() && peer.nvml_pid == pid),
            _ => self.others_pids().contains(&pid),
        };
        if is_shared {
            self.use_estimates("other processes");
        }
        is_shared
    }

    fn use_estimates(&self, included: &str) {
        self.entry.is_mixed.store(true, Relaxed);
        log!(
            self.accounts.settings,
            "device {}: NVML's figure for this process includes {included}, so contexts and code are estimated",
            self.ordinal
        );
    }

    /// The entries of the other processes on the device. One that is starting has none yet.
    fn others_pids(&self) -> Vec<Option<u32>> {
        let others = self
            .ledger
            .map(|(member, account)| member.others_usage(account));
        let holding = others.into_iter().flatten().filter(|(held, _)| held.0 > 0);
        holding.map(|(_, usage)| usage.nvml_pid).collect()
    }

    /// What this process's first context on the device was measured to take.
    pub fn context_size(&self) -> Option<Bytes> {
        self.entry.context_size.get().copied()
    }

    /// Overhead has just grown by `cost` for a new context. Returns whether that is a sound measurement.
    pub fn note_context_cost(&self, cost: Bytes) -> bool {
        // A process that is starting at the same time may yet turn out to share a sandbox's entry.
        let is_sound = self.own_entry().is_some_and(|(_, pid)| {
            pid == std::process::id() || !self.others_pids().contains(&None)
        });
        if is_sound {
            self.entry.context_size.get_or_init(|| cost);
        }
        is_sound
    }

    /// Who is on the device, if that is still needed to tell this process from the others.
    pub fn usage_by_pid(&self) -> Option<UsageByPid> {
        let nvml = self.nvml().filter(|_| self.nvml_pid().is_none())?;
        let known = nvml::compute_processes(nvml)?
            .into_iter()
            .filter(|entry| entry.used != NOT_AVAILABLE);
        Some(known.map(|entry| (entry.pid, Bytes(entry.used))).collect())
    }

    /// Call with a new context current. `before` is the census from before it was created.
    pub fn identify(&'static self, before: Option<UsageByPid>) {
        let (Some(before), Some(after)) = (before, self.usage_by_pid()) else {
            return;
        };
        if self.nvml().is_some_and(nvml::has_mps_clients) {
            return;
        }
        let Some(pid) = self
            .accounts
            .nvml_pid
            .get()
            .copied()
            .or_else(|| self.find_own_pid(&before, &after))
        else {
            return;
        };
        let figure = |usage: &UsageByPid| usage.get(&pid).copied().unwrap_or_default();
        let (totals, growth) = (self.totals(), figure(&after) - figure(&before));
        // Another process in the entry has at least a context there.
        if figure(&before) - totals.in_nvml - totals.overhead > growth.scaled(1, 2) {
            self.use_estimates("other memory");
        } else if self.is_integrated() {
            self.use_estimates("pinned host memory");
            self.entry.context_size.get_or_init(|| growth);
        }
        self.accounts.nvml_pid.get_or_init(|| pid);
        self.entry.is_found.store(true, Relaxed);
    }

    /// The new context made this process's entry grow. If only the one with its PID grew, that is it.
    /// Otherwise the entry must follow a test allocation, and be the only one that does.
    fn find_own_pid(&'static self, before: &UsageByPid, after: &UsageByPid) -> Option<u32> {
        let grown = after
            .iter()
            .filter(|(pid, used)| before.get(pid).is_none_or(|earlier| earlier < used));
        let mut candidates: Vec<u32> = grown.map(|(pid, _)| *pid).collect();
        if candidates == [std::process::id()] {
            return candidates.pop();
        }
        let first = self.accounts.started.elapsed().subsec_nanos() as usize % PROBES.len();
        for granules in PROBES.iter().cycle().skip(first).take(2 * PROBES.len()) {
            if candidates.is_empty() {
                break;
            }
            let is_tested = self
                .narrow(&mut candidates, GRANULE.scaled(*granules, 1))
                .is_some();
            if is_tested && candidates.len() == 1 {
                return candidates.pop();
            }
        }
        None
    }

    /// Keeps the candidates whose memory rises and falls with an allocation of ours.
    fn narrow(&'static self, candidates: &mut Vec<u32>, size: Bytes) -> Option<()> {
        let claim = self.claim(size, ChargeKind::Context).ok()?;
        let before = self.usage_by_pid()?;
        let addr = cuda::relaxed(|| ask(|out| real::cuMemAlloc_v2(out, size.0))).ok()?;
        let holding = claim.hold(size, NvmlScope::Included);
        let during = self.usage_by_pid();
        // A block that cannot be freed shows as overhead from now on.
        let freed = cuda::relaxed(|| real::cuMemFree_v2(addr)).succeeded();
        drop(holding);
        let (during, after) = (during?, self.usage_by_pid().filter(|_| freed)?);
        let followed = |pid: &u32| {
            Some(*during.get(pid)? == *before.get(pid)? + size && after.get(pid) == before.get(pid))
        };
        candidates.retain(|pid| followed(pid) == Some(true));
        Some(())
    }
}
