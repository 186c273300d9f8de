//! `cuota group`

use crate::devices::{self, Devices};
use crate::error::{Error, Exit, Result};
use crate::report::{Group, Source, columns};
use crate::table::{Field, Table, figure, text};
use crate::words::{self, or_dash};
use crate::{output, settings};
use cuota_config::{GroupLimits, GroupPath, Limit, Settings, Uid};
use cuota_config::{current_user, parse, printable, user_name, users};
use cuota_ledger::{GroupReport, GroupUse, Observer};
use cuota_policy::Bytes;
use std::time::SystemTime;

/// Set and show the limits of groups
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota group set lab --max 40GiB
  cuota group set lab/serving --min 10GiB --lend
  cuota run --group lab/serving -- python serve.py
  cuota group set sweep --min 8GiB --expires 2d
  cuota group show lab
  sudo cuota group remove @ana/sweep")]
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
        /// The group. Root can name a user's, as @USER/PATH
        #[arg(value_parser = Named::parse)]
        path: Named,
        #[command(flatten)]
        limits: Limits,
    },
    /// Show a group and those below it, on each device
    Show {
        /// The group, as `cuota group list` names it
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
    Remove {
        /// The group. Root can name a user's, as @USER/PATH
        #[arg(value_parser = Named::parse)]
        path: Named,
    },
}

/// A group as it was typed: `lab/serving`, or a user's as `@ana/sweep`.
#[derive(Clone)]
struct Named {
    owner: Option<Uid>,
    path: GroupPath,
}

impl Named {
    fn parse(typed: &str) -> std::result::Result<Self, String> {
        let (owner, path) = match typed.trim().strip_prefix('@') {
            Some(owned) => {
                let (name, path) = owned.split_once('/').unwrap_or((owned, ""));
                let unknown = || format!("there is no user \"{}\"", printable(name));
                (Some(users::find(name.trim()).ok_or_else(unknown)?), path)
            }
            None => (None, typed),
        };
        let path = path.parse().map_err(|bad| format!("{bad}"))?;
        Ok(Self { owner, path })
    }

    /// The settings under which the group's file is changed.
    fn settings(&self) -> Result<Settings> {
        let own = settings::load_and_warn();
        let Some(owner) = self.owner.filter(|owner| *owner != own.uid()) else {
            return Ok(own);
        };
        let name = user_name(owner);
        if current_user() != users::ROOT {
            let message = format!("only {name} or root may change that group");
            return Err(Error::new(message));
        }
        let theirs = own.acting_for(owner);
        match theirs.uid() == owner && cuota_ledger::has_used_ledger(&theirs)? {
            true => Ok(theirs),
            false => Err(Error::new(format_args!(
                "{name} has no groups here yet; [users.{name}] in /etc/cuota/config.toml limits them from the start"
            ))),
        }
    }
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
    /// End its min after this long, as in 8h or 7d; `never` takes that back
    #[arg(long, value_name = "TIME", value_parser = expiry)]
    expires: Option<u64>,
}

/// Turns a time from now into milliseconds since 1970.
fn expiry(typed: &str) -> std::result::Result<u64, parse::BadValue> {
    let is_none = typed.trim().eq_ignore_ascii_case("none");
    let time = parse::duration(if is_none { "never" } else { typed })?;
    let end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + time;
    Ok(if time < parse::NEVER {
        end.as_millis() as u64
    } else {
        u64::MAX
    })
}

impl Args {
    pub fn run(self) -> Result {
        match self.action {
            Action::Set { path, limits } => set(&path.settings()?, &path.path, limits),
            Action::Show { path, json } => show(&path, json),
            Action::List { json: true } => show("/", true),
            Action::List { json: false } => list(&settings::load_and_warn()),
            Action::Remove { path } => remove(&path.settings()?, &path.path),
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
        min_expires_at_ms: given.expires,
        ..GroupLimits::default()
    };
    let needs_devices = limits.max.is_some() || limits.min.is_some();
    let devices = needs_devices
        .then(Devices::find)
        .and_then(Result::ok)
        .unwrap_or_default();
    cuota_ledger::set_standing_group(settings, path, limits.clone(), &devices.infos())?;
    if needs_devices {
        warnings(settings, &devices, path, &limits)?
            .into_iter()
            .for_each(output::warn);
    }
    Ok(())
}

/// Says where the limits that are now in force differ from those that were asked for.
fn warnings(
    settings: &Settings,
    devices: &Devices,
    path: &GroupPath,
    asked: &GroupLimits,
) -> Result<Vec<String>> {
    let snapshot = Observer::open(settings)?.snapshot(&devices.infos());
    let is_it =
        |group: &&GroupReport| group.key.path == *path && group.key.covers(settings.uid(), path);
    let group = snapshot.groups.iter().rfind(is_it);
    let uses = group.iter().flat_map(|group| &group.devices);
    let mut warnings = Vec::new();
    for (device, here) in snapshot.devices.iter().zip(uses) {
        let name = devices.label(device.id);
        let amount = |limit: &Option<Limit>| limit.as_ref()?.for_device(device);
        match amount(&asked.max) {
            Some(max) if max < here.current => warnings.push(format!(
                "on {name} the group holds {}, above its new limit; caches and movable memory will shrink, and the rest stays until it is freed",
                here.current
            )),
            Some(max) if here.capacity < max.min(device.total) => {
                warnings.push(format!("on {name} another limit holds the group to {}", here.capacity));
            }
            _ => {}
        }
        if amount(&asked.min).is_some_and(|min| here.min < min) {
            warnings.push(format!(
                "on {name} only {} can be guaranteed to the group",
                here.min
            ));
        }
    }
    Ok(warnings)
}

fn show(typed: &str, json: bool) -> Result {
    let name = canonical_name(typed)?;
    let report = Source::open()?.report();
    report.problems.iter().for_each(output::warn);
    let groups = subtree(&report.groups, &name).ok_or_else(|| unknown(&name))?;
    match json {
        true => output::json(&serde_json::json!({ "version": report.version, "groups": groups })),
        false => columns::groups(groups, |_, _| true, |group| group.name.clone()).print(),
    }
}

pub fn unknown(name: &str) -> Error {
    let message = format!("there is no group \"{name}\"; see `cuota group list`");
    Error::new(message)
}

/// Spells a path, which may start with `@user`, as the ledger does.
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
    format!("@{}/{name}", user_name(current_user()))
}

fn subtree<'a>(groups: &'a [Group], name: &str) -> Option<&'a [Group]> {
    let named = |name: &str| groups.iter().position(|group| group.name == name);
    let rest = &groups[named(name).or_else(|| named(&own_name(name)))?..];
    let below = rest[1..]
        .iter()
        .take_while(|group| group.depth > rest[0].depth);
    Some(&rest[..=below.count()])
}

/// Limits are shown as they were typed, so the list needs no driver.
#[rustfmt::skip]
const LIST: &[Field<GroupReport>] = &[
    (text("GROUP", 0), |it| it.name.clone()),
    (figure("PROCESSES", 2), |it| it.processes.to_string()),
    (figure("HELD", 1), |it| it.devices.iter().map(|here| here.current).sum::<Bytes>().to_string()),
    (text("MAX", 0), |it| limit(it, |set| &set.max, |here| here.max)),
    (text("MIN", 0), |it| limit(it, |set| &set.min, |here| (here.min > Bytes::ZERO).then_some(here.min))),
    (text("EXPIRES", 3), |it| or_dash(it.expires_in().map(words::duration))),
    (text("LOW", 4), |it| limit(it, |set| &set.low, |_| None)),
    (text("TOTAL MAX", 3), |it| or_dash(it.total_max)),
    (text("KIND", 5), |it| kind(it).into()),
];

/// Gives a standing group's limit as it was typed, and another group's largest limit in force.
fn limit(
    group: &GroupReport,
    typed: fn(&GroupLimits) -> &Option<Limit>,
    in_force: fn(&GroupUse) -> Option<Bytes>,
) -> String {
    match &group.standing {
        Some(set) => or_dash(typed(set).as_ref().filter(|limit| limit.is_set())),
        None => or_dash(group.devices.iter().filter_map(in_force).max()),
    }
}

fn kind(group: &GroupReport) -> &'static str {
    match &group.standing {
        None => "in use",
        Some(set) if set.lend == Some(true) => "standing, lends",
        Some(_) => "standing",
    }
}

fn list(settings: &Settings) -> Result {
    let snapshot = Observer::open(settings)?.snapshot(&[]);
    snapshot.problems.iter().for_each(output::warn);
    Table::of(LIST, &snapshot.groups).print()
}

fn remove(settings: &Settings, path: &GroupPath) -> Result {
    let was_stored = cuota_ledger::remove_group(settings, path)?;
    let owner = Some(settings.uid()).filter(|owner| *owner != current_user());
    if let Some(name) = owner.map(user_name) {
        if cuota_ledger::overrule_configured_group(settings, path)? {
            output::say(format_args!(
                "the group stays in the configuration file of {name}, and its limits are now none"
            ));
        } else if !was_stored {
            return Err(Error::new(format_args!(
                "{name} has set nothing on group \"{path}\"; see `cuota group list`"
            )));
        }
        return Ok(());
    }
    match was_stored {
        true => Ok(()),
        false => Err(Error::new(format_args!(
            "you have set nothing on group \"{path}\"; a group from a configuration file is removed there"
        ))),
    }
}
