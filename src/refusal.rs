//! The line that explains a refusal.

use crate::abi::Status;
use crate::account::{Failure, Shortage};
use crate::reclaim::Wish;
use crate::{nvml, say};
use cuota_ledger::describe_neighbours;
use cuota_policy::Bytes;
use cuota_policy::floor::Floor;
use parking_lot::Mutex;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

/// Frameworks probe by failing, so a kind of refusal is explained at most this often.
const REPEAT_AFTER: Duration = Duration::from_secs(10);

impl Wish<'_> {
    /// Counts and explains a refusal, and returns the code for the program.
    pub fn give_up(self, failure: Failure) -> Status {
        if let Failure::Short(shortage) = &failure {
            let device = self.device;
            let message = self.describe(shortage);
            device.activity.count_refusal(device.shim.now_ms());
            if let Some((member, seat)) = device.seat {
                let refusal = if let Shortage::Group(refusal) = shortage {
                    Some(&**refusal)
                } else {
                    None
                };
                member.count_refusal(seat, refusal, &message);
            }
            match device
                .shim
                .refusals
                .due(device.ordinal, shortage)
                .filter(|_| !device.shim.settings.quiet)
            {
                Some(0) => say::line(format_args!("{message}")),
                Some(1) => say::line(format_args!("{message} (1 more like it was not shown)")),
                Some(unsaid) => say::line(format_args!(
                    "{message} ({unsaid} more like it were not shown)"
                )),
                None => {}
            }
        }
        failure.into()
    }

    fn describe(self, shortage: &Shortage) -> String {
        let device = self.device;
        let reason = match shortage {
            Shortage::Limit { limit } => format!("CUOTA_MAX is {limit}"),
            Shortage::Floor { floor, free } => {
                format!(
                    "{} requires {floor} to stay free, and the device has {free} free",
                    floor_setting(&device.shim.settings.floor)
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
        };
        let asked = match self.bytes {
            Bytes::ZERO => self.call.to_owned(),
            bytes => format!("{} of {bytes}", self.call),
        };
        let (totals, report) = (
            device.totals(),
            device.shim.heap.report(device.ordinal, false),
        );
        let mut message = format!(
            "out of memory: {asked} on device {}: {reason}; this process holds {} ({} in contexts, code and arrays; {} cached)",
            device.ordinal,
            totals.taken(),
            totals.overhead,
            report.cached,
        );
        let is_own_limit = matches!(shortage, Shortage::Limit { .. } | Shortage::Host { .. });
        if let Some(clause) = (!is_own_limit)
            .then(|| self.about_reservation(shortage))
            .flatten()
        {
            message += &format!("; {clause}");
        }
        let shared = device
            .seat
            .filter(|_| !matches!(shortage, Shortage::Limit { .. }));
        let neighbours = shared
            .map(|(member, seat)| member.neighbours(seat))
            .unwrap_or_default();
        if !neighbours.is_empty() {
            message += &format!("; also on the device: {}", describe_neighbours(&neighbours));
        }
        message
    }

    /// Why the process's reservation, if it has one, did not help.
    fn about_reservation(self, shortage: &Shortage) -> Option<String> {
        let device = self.device;
        let (member, seat) = device.seat?;
        if let Some((id, reserved)) = member.reserved_elsewhere(seat).first() {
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

struct Said {
    device: u32,
    kind: Discriminant<Shortage>,
    at: Instant,
    unsaid: u64,
}

/// When each kind of refusal was last explained.
#[derive(Default)]
pub struct Explained(Mutex<Vec<Said>>);

impl Explained {
    /// If this refusal should be explained, how many like it have not been.
    fn due(&self, device: u32, shortage: &Shortage) -> Option<u64> {
        let (kind, at) = (discriminant(shortage), Instant::now());
        let mut all = self.0.lock();
        let Some(said) = all
            .iter_mut()
            .find(|said| (said.device, said.kind) == (device, kind))
        else {
            all.push(Said {
                device,
                kind,
                at,
                unsaid: 0,
            });
            return Some(0);
        };
        if at - said.at < REPEAT_AFTER {
            said.unsaid += 1;
            return None;
        }
        said.at = at;
        Some(std::mem::take(&mut said.unsaid))
    }
}
