//! `cuota free`: gets back what one GPU's processes can give without being killed.

use crate::control;
use crate::devices::{Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::occupancy::{self, DeviceUse, IDLE_USE, Occupancy, accounts};
use crate::{output, procfs, settings, words};
use cuota_config::{parse, printable};
use cuota_ledger::{AccountReport, MemberReport, Observer, Request, Target};
use cuota_policy::Bytes;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Free a GPU for urgent work, as far as that can be done without killing anything
///
/// Its processes give back their caches, and are then suspended, the longest idle first. A process
/// wakes when it next uses the GPU, so follow this with `cuota run --reserve`. Only root can suspend
/// other users' processes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo cuota free 0
  sudo cuota free 0 --need 20GiB && cuota run --device 0 --reserve 20GiB -- python urgent.py")]
pub struct Args {
    /// Its number in `cuota status`, or the start of its UUID
    gpu: String,
    /// Stop once this much is neither used nor reserved [default: all of it]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    need: Option<Bytes>,
    /// How long to wait for one process to be suspended
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "2min")]
    timeout: Duration,
}

const TRIM_TIMEOUT: Duration = Duration::from_secs(10);

struct Gpu<'a> {
    observer: &'a Observer,
    devices: &'a Devices,
    device: &'a Device,
}

impl Args {
    pub fn run(self) -> Result {
        let (observer, devices) = (
            &Observer::open(&settings::load_and_warn())?,
            &Devices::find()?,
        );
        let device = devices.named(self.gpu.trim()).ok_or_else(|| {
            let message = format!("there is no GPU \"{}\"; see `cuota status`", self.gpu);
            Error::with(Exit::Usage, message)
        })?;
        if let Some(need) = self.need.filter(|need| *need > device.total) {
            let message = format!(
                "{device} has only {}, so {need} cannot be freed",
                device.total
            );
            return Err(Error::new(message));
        }
        let gpu = Gpu {
            observer,
            devices,
            device,
        };
        let (start, wanted) = (Instant::now(), self.need.unwrap_or(device.total - IDLE_USE));
        let before = gpu.look();
        before.snapshot.problems.iter().for_each(output::warn);
        if gpu.available(&before) < wanted {
            gpu.trim(&before, TRIM_TIMEOUT.min(self.timeout));
        }
        let trimmed = gpu.look();
        let freed = |from, to| gpu.usage(from).held - gpu.usage(to).held;
        // A closed pipe must not leave the work half done.
        _ = output::line(format_args!(
            "caches: {} came back",
            freed(&before, &trimmed)
        ));
        let mut holders: Vec<_> = gpu.holders(&trimmed).collect();
        holders.sort_by_key(|(_, account)| account.usage.last_active);
        let mut reasons = HashMap::new();
        for (member, _) in holders {
            if gpu.available(&gpu.look()) < wanted {
                reasons.insert(member.id, gpu.suspend(member, self.timeout)?);
            }
        }
        let after = gpu.look();
        output::line(format_args!(
            "suspension: {} came back",
            freed(&trimmed, &after)
        ))?;
        gpu.list_the_rest(&after, &reasons)?;
        let available = gpu.available(&after);
        let (total, took) = (device.total, words::duration(start.elapsed()));
        output::line(format_args!(
            "after {took}, {device} has {available} of {total} available"
        ))?;
        match self.need {
            Some(need) if available < need => Err(Error::new(format_args!(
                "{} of the {need} could not be freed",
                need - available
            ))),
            _ => Ok(()),
        }
    }
}

impl Gpu<'_> {
    fn look(&self) -> Occupancy {
        Occupancy::read(self.devices, |infos| self.observer.snapshot(infos))
    }

    /// A snapshot lists the devices in the order in which it was asked about them.
    fn place(&self) -> usize {
        let mut all = self.devices.all.iter();
        all.position(|it| it == self.device).unwrap_or_default()
    }

    fn usage<'a>(&self, now: &'a Occupancy) -> &'a DeviceUse {
        &now.devices[self.place()]
    }

    fn available(&self, now: &Occupancy) -> Bytes {
        let usage = self.usage(now);
        usage.info.total - usage.used - usage.reserved
    }

    fn holders<'a>(
        &self,
        now: &'a Occupancy,
    ) -> impl Iterator<Item = (&'a MemberReport, &'a AccountReport)> {
        let all = accounts(&now.snapshot);
        all.filter(|(_, it)| it.device == self.device.id && it.held > Bytes::ZERO)
    }

    /// Asks them all at once. One that fails is asked again by the suspension, which says why.
    fn trim(&self, now: &Occupancy, timeout: Duration) {
        let observer = self.observer;
        std::thread::scope(|threads| {
            for (member, _) in self.holders(now) {
                let target = Target::Member(member.id);
                threads.spawn(move || observer.send(&target, Request::Trim, timeout));
            }
        });
    }

    /// Returns what came of it.
    fn suspend(&self, member: &MemberReport, timeout: Duration) -> Result<String> {
        let (before, target) = (self.observer.snapshot(&[]), Target::Member(member.id));
        let answers = self.observer.send(&target, Request::Suspend, timeout)?;
        let after = self.observer.snapshot(&[]);
        let said = |answer| control::describe(Request::Suspend, answer, &before, &after);
        Ok(answers.first().map(said).unwrap_or_default())
    }

    fn list_the_rest(&self, now: &Occupancy, reasons: &HashMap<u64, String>) -> Result {
        let line = |text: String| output::line(format_args!("  {}", text.replace('\n', "\n  ")));
        let mut holders: Vec<_> = self.holders(now).collect();
        holders.sort_by_key(|(_, account)| std::cmp::Reverse(account.held));
        for (member, account) in holders {
            let mut who = words::process(&member.command, member.pid, Some(member.user));
            who.extend(
                member
                    .container
                    .iter()
                    .map(|it| format!(" in {}", printable(it))),
            );
            let why = reasons
                .get(&member.id)
                .map_or("it was not asked to move", |it| it);
            line(format!("{who} holds {}: {why}", account.held))?;
        }
        let outsiders = occupancy::outsiders(&now.snapshot, self.devices).into_iter();
        for (_, process) in outsiders.filter(|(device, _)| *device == self.device.id) {
            let command = procfs::command_line(process.pid).unwrap_or_default();
            let who = words::process(&command, Some(process.pid), procfs::owner(process.pid));
            let held = process.used.map_or("memory".into(), |it| it.to_string());
            line(format!(
                "{who} holds {held}: it is outside cuota, and cannot be asked"
            ))?;
        }
        for group in &now.snapshot.groups {
            let here = &group.devices[self.place()];
            if here.is_reservation && here.min > here.current {
                let (name, idle) = (printable(&group.name), here.min - here.current);
                let end = match group.standing {
                    Some(_) => "`cuota group remove` ends that",
                    None => "that ends with its job",
                };
                line(format!(
                    "group {name} has {idle} reserved and unused: {end}"
                ))?;
            }
        }
        Ok(())
    }
}
