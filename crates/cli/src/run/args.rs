//! The flags of `cuota run`, and the request that they add up to.

use super::request::{PAGE, Request};
use crate::devices::{self, Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::occupancy::IDLE_USE;
use cuota_config::text::is_active;
use cuota_config::{GroupPath, Limit, PoolMode, parse};
use cuota_policy::Bytes;
use cuota_policy::admission::Placement;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Run a program under a memory limit, with room reserved if asked
///
/// The limit covers the program and all its children, and includes their CUDA contexts. Streams,
/// signals and the exit status are the program's own.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota run --max 8GiB -- python train.py
  cuota run --summary -- python train.py               learn what limit it needs
  cuota run --reserve 20GiB --wait -- python train.py  queue until a GPU has room
  cuota run --share 1/2 --gpus 2 -- torchrun --nproc-per-node 2 train.py
  cuota run --detach --name lr3 --reserve auto -- python train.py --lr 3e-4")]
pub struct Args {
    /// The limit on each device: 8GiB, 25%, or 0=8GiB,1=4GiB [default: what is reserved]
    #[arg(long, value_name = "SIZE")]
    pub(super) max: Option<Limit>,
    /// The group to run in, such as lab/training
    #[arg(long, value_name = "PATH")]
    pub(super) group: Option<GroupPath>,
    /// The pool: native, movable or off
    #[arg(long)]
    pub(super) pool: Option<PoolMode>,
    /// Take turns on the GPU with other such programs, when together they need more than it has
    #[arg(long)]
    pub(super) turns: bool,
    /// Let this much go to host memory, past the limit or a full device; it is much slower there
    #[arg(long, value_name = "SIZE", value_parser = swap_size)]
    pub(super) swap: Option<Bytes>,
    /// At the end, print the peak use, the refusals and the driver calls saved
    #[arg(long)]
    pub(super) summary: bool,
    /// At the end, write the job's record to this file, as `cuota jobs --json` gives it
    #[arg(long, value_name = "FILE")]
    pub(super) summary_json: Option<PathBuf>,
    /// Exit with 70 if the program succeeds although it was refused memory
    #[arg(long)]
    pub(super) fail_on_refusal: bool,
    /// Print the job's id and return; the job queues if it must, and outlives the terminal
    #[arg(long, short)]
    pub(super) detach: bool,
    /// A name for `cuota jobs`, `logs`, `wait`, `cancel` and `report`; several jobs may share one
    #[arg(long, value_parser = name)]
    pub(super) name: Option<String>,

    /// Keep this much for the job, from before it starts until it ends; auto goes by its earlier runs
    #[arg(long, value_name = "SIZE", group = "reservation", value_parser = reserve)]
    #[arg(help_heading = "Reserving")]
    reserve: Option<Reserve>,
    /// Reserve this part of a device: 1/4, 0.25 or 25%
    #[arg(long, value_name = "PART", group = "reservation", value_parser = part, help_heading = "Reserving")]
    share: Option<(u64, u64)>,
    /// Let processes on the movable pool use the reservation until the job needs it
    #[arg(long, requires = "reservation", help_heading = "Reserving")]
    lend: bool,
    /// Queue if there is no room yet
    #[arg(long, requires = "reservation", help_heading = "Reserving")]
    wait: bool,
    /// Queue, but give up after this long: 90s, 30min, 2h
    #[arg(long, value_name = "TIME", requires = "reservation", value_parser = parse::duration, help_heading = "Reserving")]
    timeout: Option<Duration>,
    /// Go before your own waiting jobs that have a lower number; it never passes another user's [default: 0]
    #[arg(
        long,
        value_name = "N",
        requires = "reservation",
        allow_negative_numbers = true,
        help_heading = "Reserving"
    )]
    pub(super) priority: Option<i32>,

    /// Take the same amount on each of this many devices [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Placing")]
    gpus: Option<u32>,
    /// Use these devices, or N of them with --gpus: numbers as in `cuota status`, or UUID prefixes
    #[arg(long, value_name = "GPU", value_delimiter = ',')]
    #[arg(help_heading = "Placing")]
    device: Vec<String>,
    /// Choose the fullest device that has room, not the emptiest
    #[arg(long, requires = "reservation", help_heading = "Placing")]
    pack: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
}

#[derive(Clone)]
enum Reserve {
    Auto,
    Amount(Limit),
}

impl Args {
    pub(super) fn words(&self) -> Vec<String> {
        let words = self.command.iter().map(|word| word.to_string_lossy());
        words.map(String::from).collect()
    }

    /// Whether cuota chooses the job's devices.
    pub(super) fn places(&self) -> bool {
        self.reserve.is_some()
            || self.share.is_some()
            || self.gpus.is_some()
            || !self.device.is_empty()
    }

    /// `auto` is given the devices that would do, and returns the amount for `--reserve auto`.
    pub(super) fn request<'a>(
        &self,
        devices: &'a Devices,
        auto: impl FnOnce(&[&Device]) -> Result<Bytes>,
    ) -> Result<Request<'a>> {
        let candidates = self.candidates(devices)?;
        let named = (!self.device.is_empty()).then_some(candidates.len());
        let count = self.gpus.map(|count| count as usize).or(named).unwrap_or(1);
        let reserve = match self.reserve.clone() {
            Some(Reserve::Amount(amount)) => {
                Some(devices::bind(amount, "--reserve", &devices.infos())?)
            }
            Some(Reserve::Auto) => Some(Limit::of(auto(&candidates)?)),
            None => None,
        };
        if reserve.as_ref().is_some_and(|reserve| !reserve.is_set()) {
            return Err(usage(
                "--reserve takes an amount, as in --reserve 20GiB; --share 1/1 is a whole device"
                    .into(),
            ));
        }
        let need_on = |device: &'a Device| {
            let need = match (&reserve, self.share) {
                (Some(reserve), _) => reserve.for_device(&device.info())?,
                (None, Some((parts, whole))) => whole_pages(device.total.scaled(parts, whole)),
                (None, None) => return Some(Ok((device, Bytes::ZERO))),
            };
            Some(self.check(device, need).map(|()| (device, need)))
        };
        let needs = candidates.into_iter().filter_map(need_on);
        let needs: Vec<_> = needs.collect::<Result<_>>()?;
        let share = self.share.and(needs.iter().map(|(_, need)| *need).min());
        Ok(Request {
            needs,
            slack: whole_pages(share.unwrap_or_default().scaled(1, 16)).min(IDLE_USE),
            count,
            lends: self.lend,
            placement: match self.pack {
                true => Placement::Pack,
                false => Placement::Spread,
            },
            timeout: self
                .timeout
                .or((self.wait || self.detach).then_some(parse::NEVER)),
        })
    }

    fn check(&self, device: &Device, need: Bytes) -> Result {
        let max = self.max.as_ref().filter(|max| !max.uses_ordinals());
        match max.and_then(|max| max.for_device(&device.info())) {
            _ if need < PAGE => Err(usage(format!(
                "{need} is too little to reserve; a size takes a unit, as in --reserve 20GiB"
            ))),
            Some(max) if max < need => Err(usage(format!(
                "--max {max} is less than the {need} to be reserved, which the job could then never use"
            ))),
            _ => Ok(()),
        }
    }

    fn candidates<'a>(&self, devices: &'a Devices) -> Result<Vec<&'a Device>> {
        let visible = devices.visible()?;
        if self.device.is_empty() {
            return Ok(visible);
        }
        let mut named = Vec::new();
        for typed in &self.device {
            let found = devices.named(typed);
            let Some(device) = found.filter(|device| visible.contains(device)) else {
                let numbers: Vec<_> = visible.iter().map(|device| device.index).collect();
                let fault =
                    format!("does not name one of the visible devices, which are {numbers:?}");
                return Err(Error::with(
                    Exit::NeverFits,
                    format!("--device {typed:?} {fault}"),
                ));
            };
            if !named.contains(&device) {
                named.push(device);
            }
        }
        Ok(named)
    }
}

fn whole_pages(size: Bytes) -> Bytes {
    Bytes(size.0 / PAGE.0 * PAGE.0)
}

fn usage(message: String) -> Error {
    Error::with(Exit::Usage, message)
}

fn reserve(typed: &str) -> std::result::Result<Reserve, parse::BadValue> {
    match typed.trim().eq_ignore_ascii_case("auto") {
        true => Ok(Reserve::Auto),
        false => typed.parse().map(Reserve::Amount),
    }
}

fn name(typed: &str) -> std::result::Result<String, &'static str> {
    match typed.trim() {
        name if name.is_empty() || name.len() > 100 => Err("a name has 1 to 100 bytes"),
        name if name.parse::<u64>().is_ok() => Err("a number would be taken for an id; try run-7"),
        name if name.starts_with('@') => Err("an @ in front stands for another user"),
        name if name.contains(is_active) => Err("a name cannot hold control characters"),
        name => Ok(name.into()),
    }
}

fn swap_size(typed: &str) -> std::result::Result<Bytes, String> {
    match parse::size(typed).map_err(|bad| bad.to_string())? {
        size if size > Bytes::ZERO && size < PAGE => {
            Err("less than one page of 2 MiB; a size takes a unit, as in --swap 8GiB".into())
        }
        size => Ok(size),
    }
}

/// Parses a share into a numerator and a denominator.
fn part(typed: &str) -> std::result::Result<(u64, u64), &'static str> {
    const MILLION: u64 = 1_000_000;
    let millionths = |number: &str, unit: f64| {
        let number: f64 = number.trim().parse().ok()?;
        Some(((number * unit).round() as u64, MILLION))
    };
    let part = match (typed.split_once('/'), typed.trim().strip_suffix('%')) {
        (Some((parts, whole)), _) => parts.trim().parse().ok().zip(whole.trim().parse().ok()),
        (None, Some(percent)) => millionths(percent, 1e4),
        (None, None) => millionths(typed, 1e6),
    };
    part.filter(|(parts, whole)| (1..=*whole).contains(parts))
        .ok_or(
            "a share is more than nothing and at most a whole device; for example 1/4, 0.25 or 25%",
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_a_fraction_a_decimal_or_a_percentage() {
        for typed in ["1/4", " 2 / 8 ", "0.25", ".25", "25%", "25 %"] {
            let (parts, whole) = part(typed).unwrap();
            assert_eq!(Bytes::gib(8).scaled(parts, whole), Bytes::gib(2), "{typed}");
        }
    }

    #[test]
    fn a_share_of_nothing_or_of_more_than_a_device_is_refused() {
        for typed in [
            "0", "0/4", "1/0", "5/4", "25", "-1/4", "-0.5", "nan", "inf", "101%", "half", "",
        ] {
            assert!(part(typed).is_err(), "{typed}");
        }
    }
}
