//! The line that explains a refusal.

use super::AllocRequest;
use crate::accounts::{Failure, Shortage};
use crate::process::message;
use cuota_driver::abi::Status;
use cuota_driver::nvml;
use cuota_ledger::describe_neighbours;
use cuota_policy::Bytes;
use cuota_policy::floor::Floor;

impl AllocRequest {
    /// Counts and explains a refusal, and returns the code for the program.
    pub fn refuse(self, failure: Failure) -> Status {
        let (device, Failure::Short(shortage)) = (self.device, &failure) else {
            return failure.into();
        };
        let text = self.describe(shortage);
        let suppressed = device
            .activity
            .count_refusal(shortage, device.accounts.now_ms());
        if let Some((member, account)) = device.ledger {
            member.count_refusal(account, shortage.group_refusal(), &text);
        }
        match suppressed.filter(|_| !self.shim.settings.quiet) {
            Some(0) => message!("{text}"),
            Some(1) => message!("{text} (1 more like it was not shown)"),
            Some(count) => message!("{text} ({count} more like it were not shown)"),
            None => {}
        }
        failure.into()
    }

    pub(super) fn reason(self, shortage: &Shortage) -> String {
        let device = self.device;
        match shortage {
            Shortage::Limit { limit } => format!("CUOTA_MAX is {limit}"),
            Shortage::Floor { floor, free } => {
                format!(
                    "{} requires {floor} to stay free, and the device has {free} free",
                    floor_setting(&device.accounts.settings.floor)
                )
            }
            Shortage::Group(refusal) => refusal.to_string(),
            Shortage::Device => format!(
                "the driver has no room on this device of {}",
                device.info.total
            ),
            Shortage::Host { bound } => {
                format!("at most {bound} may go to the host (CUOTA_HOST_MAX)")
            }
        }
    }

    fn describe(self, shortage: &Shortage) -> String {
        let (device, reason) = (self.device, self.reason(shortage));
        let asked = match self.bytes {
            Bytes::ZERO => self.call.to_owned(),
            bytes => format!("{} of {bytes}", self.call),
        };
        let (totals, report) = (device.totals(), self.shim.report(device));
        let mut message = format!(
            "out of memory: {asked} on device {}: {reason}; this process holds {} ({} in contexts, code and arrays; {} cached)",
            device.ordinal,
            totals.taken(),
            totals.overhead,
            report.cached,
        );
        if let Some(swap @ Bytes(1..)) = device.swap.get() {
            message += &format!("; {} of its swap of {swap} is in use", report.away);
        }
        if shortage.is_shared()
            && let Some(clause) = self.about_reservation(shortage)
        {
            message += &format!("; {clause}");
        }
        let shared = device
            .ledger
            .filter(|_| !matches!(shortage, Shortage::Limit { .. }));
        let neighbours = shared
            .map(|(member, account)| member.neighbours(account))
            .unwrap_or_default();
        if !neighbours.is_empty() {
            message += &format!("; also on the device: {}", describe_neighbours(&neighbours));
        }
        message
    }

    /// Why the process's reservation, if it has one, did not help.
    fn about_reservation(self, shortage: &Shortage) -> Option<String> {
        let device = self.device;
        let (member, account) = device.ledger?;
        if let Some((id, reserved)) = member.reserved_elsewhere(account).first() {
            let index = nvml::all_devices().iter().position(|known| known == id);
            let name = index.map_or_else(|| id.to_string(), |index| format!("GPU {index}"));
            return Some(format!(
                "its reservation of {reserved} is on {name}, not on this GPU, so check what the program does with CUDA_VISIBLE_DEVICES"
            ));
        }
        let view = device.group_view(device.free_on_device())?;
        if view.taken_by_outsiders > Bytes::ZERO {
            return Some(format!(
                "a program outside cuota has taken {} of its reservation",
                view.taken_by_outsiders
            ));
        }
        (matches!(shortage, Shortage::Device) && self.bytes > Bytes::ZERO && self.bytes <= view.guaranteed)
            .then(|| "other processes hold part of its reservation and could not give it back (cuota status says why)".to_owned())
    }
}

fn floor_setting(floor: &Floor) -> &'static str {
    match (floor.free, floor.percent_of_total, floor.percent_of_free) {
        (Some(_), ..) => "AIS_MINMEM_FREE",
        (None, Some(_), None) => "AIS_MINMEM_PCT_TOTAL",
        (None, None, _) => "AIS_MINMEM_PCT_FREE",
        (None, Some(_), Some(_)) => "the smaller of AIS_MINMEM_PCT_TOTAL and AIS_MINMEM_PCT_FREE",
    }
}
