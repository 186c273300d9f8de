//! The table of settings. The fields, defaults, variables, file keys and spelling hints follow from it.

use crate::parse::{self, BadValue};
use crate::{GroupPath, Limit, Uid, users};
use cuota_policy::{Bytes, floor::Floor};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// A row is `field: Type = default, "VARIABLE" => parser;`. `"VARIABLE".part` sets part of the field.
macro_rules! settings {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $default:expr,
        $($variable:literal $(.$part:ident)? => $parser:expr),+;)*) => {
        /// The value of each setting. `docs/settings.md` describes them.
        #[derive(Clone, Debug)]
        pub struct Values {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for Values {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        pub(crate) static SETTINGS: &[Setting] = &[$($(Setting {
            variable: $variable,
            apply: |values, typed| {
                let parser: fn(&str) -> Result<_, BadValue> = $parser;
                values.$field$(.$part)? = parser(typed)?.into();
                Ok(())
            },
        },)+)*];
    };
}

settings! {
    max: Limit = Limit::default(), "CUOTA_MAX" => Limit::from_str;
    floor: Floor = Floor::default(),
        "AIS_MINMEM_FREE".free => parse::size,
        "AIS_MINMEM_PCT_TOTAL".percent_of_total => parse::percent,
        "AIS_MINMEM_PCT_FREE".percent_of_free => parse::percent;
    group: GroupPath = GroupPath::default(), "CUOTA_GROUP" => GroupPath::from_str;
    group_max: Limit = Limit::default(), "CUOTA_GROUP_MAX" => Limit::from_str;
    pool: PoolMode = PoolMode::default(), "CUOTA_POOL" => PoolMode::from_str;
    free: FreeMode = FreeMode::default(), "CUOTA_FREE" => FreeMode::from_str;
    idle_trim: Duration = Duration::from_secs(1), "CUOTA_IDLE_TRIM" => parse::duration;
    /// Cache providers are called, and cuota's own are started in a Python program.
    frameworks: bool = true, "CUOTA_FRAMEWORKS" => parse::switch;
    framework_idle: Option<Duration> = Some(Duration::from_secs(60)), "CUOTA_FRAMEWORK_IDLE" => parse::optional_duration;
    charge_managed: bool = true, "CUOTA_MANAGED" => |it| parse::choice(it, &[("charge", true), ("ignore", false)]);
    /// A context is charged this much where it cannot be measured.
    context_size: Option<Bytes> = None, "CUOTA_CONTEXT_SIZE" => parse::size;
    /// If it is not set, [`crate::Settings::watches_the_machine`] decides.
    nvml_real: Option<bool> = None, "CUOTA_NVML" => |it| parse::choice(it, &[("limit", false), ("real", true)]);
    /// Evicted and staged pages take at most this much host memory.
    host_max: Option<Bytes> = None, "CUOTA_HOST_MAX" => parse::size;
    /// Evicted pages may be host-backed, so that the process can run from them.
    host_pages: bool = true, "CUOTA_HOST_PAGES" => |it| parse::choice(it, &[("auto", true), ("off", false)]);
    /// A suspension may use the driver's checkpoint.
    checkpoint: bool = true, "CUOTA_CHECKPOINT" => |it| parse::choice(it, &[("auto", true), ("off", false)]);
    suspend_after: Option<Duration> = None, "CUOTA_SUSPEND_AFTER" => parse::optional_duration;
    /// A suspended process waits this long for room.
    wake_timeout: Duration = Duration::from_secs(10), "CUOTA_WAKE_TIMEOUT" => parse::duration;
    turns: bool = false, "CUOTA_TURNS" => parse::switch;
    /// Replaces the slice that follows from how long a switch takes.
    turn_slice: Option<Duration> = None, "CUOTA_TURN_SLICE" => |it| parse::duration(it).map(Some);
    /// Host-backed pages may stand in for this much device memory, on each device.
    swap_max: Bytes = Bytes::ZERO, "CUOTA_SWAP_MAX" => parse::size;
    /// These libraries are loaded but not used, so they need not stop relocation.
    unused_libraries: Vec<String> = Vec::new(), "CUOTA_UNUSED_LIBRARIES" => |it| Ok(parse::names(it));
    observe_only: bool = false, "CUOTA_OBSERVE_ONLY" => parse::switch;
    /// Callers want [`crate::Settings::state_path`], which also knows the default.
    state_dir: Option<PathBuf> = None, "CUOTA_STATE_DIR" => parse::path;
    /// A root process, as in a container, is charged to this user.
    acts_for: Option<Uid> = None, "CUOTA_USER" => user;
    /// The name of the container that the process is in, for display.
    container: String = String::new(), "CUOTA_CONTAINER" => |it| Ok(crate::text::shortened(it, 128));
    quiet: bool = false, "CUOTA_QUIET" => parse::switch;
    log: bool = false, "CUOTA_LOG" => parse::switch;
    trace: Option<PathBuf> = None, "CUOTA_TRACE" => parse::path;
    poison: bool = false, "CUOTA_POISON" => parse::switch;
}

/// These variables are not settings, so a file has no key for them.
pub(crate) const OTHER_VARIABLES: [&str; 2] = ["CUOTA_CONFIG", "CUOTA_LIB"];

#[derive(Debug)]
pub(crate) struct Setting {
    pub variable: &'static str,
    pub apply: fn(&mut Values, &str) -> Result<(), BadValue>,
}

fn user(typed: &str) -> Result<Uid, BadValue> {
    users::find(typed).ok_or_else(|| BadValue::new("not a user's name or number", "1000"))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoolMode {
    #[default]
    Native,
    Movable,
    Off,
}

impl PoolMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Movable => "movable",
            Self::Off => "off",
        }
    }
}

impl FromStr for PoolMode {
    type Err = BadValue;

    fn from_str(typed: &str) -> Result<Self, BadValue> {
        let modes = [Self::Native, Self::Movable, Self::Off];
        parse::choice(typed, &modes.map(|mode| (mode.name(), mode)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FreeMode {
    #[default]
    Sync,
    Deferred,
}

impl FromStr for FreeMode {
    type Err = BadValue;

    fn from_str(typed: &str) -> Result<Self, BadValue> {
        parse::choice(typed, &[("sync", Self::Sync), ("deferred", Self::Deferred)])
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_a_row_for_every_setting() {
        let manual = include_str!("../../../docs/settings.md");
        let names = manual.lines().filter_map(|row| row.split('|').nth(1));
        let names: String = names.collect();
        for super::Setting { variable, .. } in super::SETTINGS {
            assert!(names.contains(&format!("`{variable}`")), "{variable}");
        }
    }
}
