//! `cuota group`

use crate::devices::{self, Devices};
use crate::error::{Error, Exit, Result};
use crate::report::tables::{self, Naming};
use crate::report::{Group, Source};
use crate::table::{Table, figure, text};
use crate::words::or_dash;
use crate::{output, settings};
use cuota_ledger::settings::parse;
use cuota_ledger::{GroupLimits, GroupPath, GroupReport, Limit, Observer, Settings};
use cuota_policy::Bytes;

/// Set and show the limits of groups
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota group set lab --max 40GiB
  cuota group set lab/serving --min 10GiB --lend
  cuota run --group lab/serving -- python serve.py
  cuota group show lab")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set limits, which reach running processes at once and survive a reboot
    ///
    /// Those not given stay as they are, and `none` clears one. An amount is a size, a percentage
    /// of the device, or a list such as 0=8GiB,1=4GiB with numbers as in `cuota status`.
    Set {
        path: GroupPath,
        #[command(flatten)]
        limits: Limits,
    },
    /// Show a group and those below it, on each device
    Show {
        /// As `cuota group list` names it
        #[arg(default_value = "/")]
        path: String,
        /// Print JSON, with sizes in bytes
        #[arg(long)]
        json: bool,
    },
    /// List the groups with what is set on them
    List {
        /// Print JSON, with sizes in bytes
        #[arg(long)]
        json: bool,
    },
    /// Forget what was set on a group; its processes and the groups below it stay
    Remove { path: GroupPath },
}

#[derive(clap::Args)]
#[group(required = true)]
struct Limits {
    /// The most that it may hold on each device
    #[arg(long, value_name = "SIZE")]
    max: Option<Limit>,
    /// What is guaranteed to it on each device
    #[arg(long, value_name = "SIZE")]
    min: Option<Limit>,
    /// What is evicted only when nothing else is left
    #[arg(long, value_name = "SIZE")]
    low: Option<Limit>,
    /// The most that it may hold on all devices together
    #[arg(long, value_name = "SIZE", value_parser = parse::total)]
    total_max: Option<Bytes>,
    /// Let processes on the movable pool use its min until it needs it
    #[arg(long, value_name = "YES|NO", value_parser = parse::switch, num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    lend: Option<bool>,
}

impl Args {
    pub fn run(self) -> Result {
        let settings = settings::load_and_warn;
        match self.action {
            Action::Set { path, limits } => set(&settings(), &path, limits),
            Action::Show { path, json } => show(&path, json),
            Action::List { json: true } => show("/", true),
            Action::List { json: false } => list(&settings()),
            Action::Remove { path } => remove(&settings(), &path),
        }
    }
}

fn set(settings: &Settings, path: &GroupPath, given: Limits) -> Result {
    let bound = |limit: Option<Limit>, flag| match limit {
        Some(limit) if limit.uses_ordinals() => {
            devices::bind(limit, flag, &Devices::find()?.infos()).map(Some)
        }
        other => Ok(other),
    };
    let limits = GroupLimits {
        max: bound(given.max, "--max")?,
        min: bound(given.min, "--min")?,
        low: bound(given.low, "--low")?,
        total_max: given.total_max,
        lend: given.lend,
        ..GroupLimits::default()
    };
    let needs_devices = limits.max.is_some() || limits.min.is_some();
    let devices = needs_devices
        .then(Devices::find)
        .and_then(Result::ok)
        .unwrap_or_default();
    cuota_ledger::set_standing_group(settings, path, limits.clone(), &devices.infos())?;
    if needs_devices {
        doubts(settings, &devices, path, &limits)?
            .into_iter()
            .for_each(output::warn);
    }
    Ok(())
}

/// Ways in which what now holds is not what was asked for.
fn doubts(
    settings: &Settings,
    devices: &Devices,
    path: &GroupPath,
    asked: &GroupLimits,
) -> Result<Vec<String>> {
    let snapshot = Observer::open(settings)?.snapshot(&devices.infos());
    let is_it = |group: &&GroupReport| {
        group.key.path == *path && group.key.covers(cuota_ledger::current_user(), path)
    };
    let uses = snapshot
        .groups
        .iter()
        .rfind(is_it)
        .into_iter()
        .flat_map(|group| &group.devices);
    let mut doubts = Vec::new();
    for (device, here) in snapshot.devices.iter().zip(uses) {
        let (name, amount) = (devices.label(device.id), |limit: &Option<Limit>| {
            limit.as_ref()?.for_device(device)
        });
        match amount(&asked.max) {
            Some(max) if max < here.current => doubts.push(format!(
                "on {name} the group holds {}, above its new limit; caches and movable memory will shrink, and the rest stays until it is freed",
                here.current
            )),
            Some(max) if here.capacity < max.min(device.total) => {
                doubts.push(format!("on {name} another limit holds the group to {}", here.capacity));
            }
            _ => {}
        }
        if amount(&asked.min).is_some_and(|min| here.min < min) {
            doubts.push(format!(
                "on {name} only {} can be guaranteed to the group",
                here.min
            ));
        }
    }
    Ok(doubts)
}

fn show(typed: &str, json: bool) -> Result {
    let name = canonical_name(typed)?;
    let report = Source::open()?.report();
    report.problems.iter().for_each(output::warn);
    let groups = subtree(&report.groups, &name).ok_or_else(|| {
        Error::new(format_args!(
            "there is no group \"{name}\"; see `cuota group list`"
        ))
    })?;
    match json {
        true => output::json(&serde_json::json!({ "version": report.version, "groups": groups })),
        false => tables::groups(groups, |_, _| true, Naming::Paths).print(),
    }
}

/// A path, perhaps after `@user`, as the ledger spells it.
pub fn canonical_name(typed: &str) -> Result<String> {
    let owned = typed.trim().strip_prefix('@');
    let path: GroupPath = owned
        .unwrap_or(typed)
        .parse()
        .map_err(|bad| Error::with(Exit::Usage, bad))?;
    Ok(format!("{}{path}", if owned.is_some() { "@" } else { "" }))
}

/// The name that a user's own group has in a shared state.
pub fn own_name(name: &str) -> String {
    format!(
        "@{}/{name}",
        cuota_ledger::user_name(cuota_ledger::current_user())
    )
}

fn subtree<'a>(groups: &'a [Group], name: &str) -> Option<&'a [Group]> {
    let named = |name: &str| groups.iter().position(|group| group.name == name);
    let rest = &groups[named(name).or_else(|| named(&own_name(name)))?..];
    let below = rest[1..]
        .iter()
        .take_while(|group| group.depth > rest[0].depth);
    Some(&rest[..=below.count()])
}

/// Limits as they were typed, so it needs no driver.
fn list(settings: &Settings) -> Result {
    let snapshot = Observer::open(settings)?.snapshot(&[]);
    snapshot.problems.iter().for_each(output::warn);
    let columns = [
        text("GROUP", 0),
        figure("PROCESSES", 2),
        figure("HELD", 1),
        text("MAX", 0),
        text("MIN", 0),
        text("LOW", 4),
        text("TOTAL MAX", 3),
        text("KIND", 5),
    ];
    let row = |group: &GroupReport| {
        let set = group.standing.clone().unwrap_or_default();
        let typed =
            |limit: Option<Limit>| limit.filter(Limit::is_set).map(|limit| limit.to_string());
        let in_force = |figure: fn(&cuota_ledger::GroupUse) -> Option<Bytes>| {
            let amounts = group.devices.iter().filter_map(figure);
            amounts
                .max()
                .filter(|_| group.standing.is_none())
                .map(|most| most.to_string())
        };
        let kind = match (&group.standing, set.lend) {
            (None, _) => "in use",
            (_, Some(true)) => "standing, lends",
            _ => "standing",
        };
        [
            group.name.clone(),
            group.processes.to_string(),
            group
                .devices
                .iter()
                .map(|here| here.current)
                .sum::<Bytes>()
                .to_string(),
            or_dash(typed(set.max).or(in_force(|here| here.max))),
            or_dash(typed(set.min).or(in_force(|here| {
                Some(here.min).filter(|min| *min > Bytes::ZERO)
            }))),
            or_dash(typed(set.low)),
            or_dash(group.total_max),
            kind.into(),
        ]
    };
    Table::new(columns, snapshot.groups.iter().map(row)).print()
}

fn remove(settings: &Settings, path: &GroupPath) -> Result {
    match cuota_ledger::remove_group(settings, path)? {
        true => Ok(()),
        false => Err(Error::new(format_args!(
            "you have set nothing on group \"{path}\"; a group from a configuration file is removed there"
        ))),
    }
}
