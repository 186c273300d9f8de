//! The one table of settings. Variables, keys of the file and suggestions all follow from it.

use super::parse::{self, BadValue};
use super::{FreeMode, PoolMode, Settings};
use std::path::PathBuf;

pub(crate) struct Setting {
    pub variable: &'static str,
    pub apply: fn(&mut Settings, &str) -> Result<(), BadValue>,
}

impl Setting {
    /// Its name in a file.
    pub fn key(&self) -> String {
        key_of(self.variable)
    }
}

/// `CUOTA_IDLE_TRIM` and `Idle-Trim` are both `idle_trim`.
pub(crate) fn key_of(typed: &str) -> String {
    let key = parse::word(typed).replace(['-', ' '], "_");
    let bare = key.strip_prefix("cuota_").or(key.strip_prefix("ais_"));
    bare.unwrap_or(&key).to_owned()
}

macro_rules! settings {
    ($($variable:literal => $($field:ident).+ = $parser:expr;)*) => {
        pub(crate) static SETTINGS: &[Setting] = &[$(Setting {
            variable: $variable,
            apply: |settings, typed| {
                let parser: fn(&str) -> Result<_, BadValue> = $parser;
                settings.$($field).+ = parser(typed)?.into();
                Ok(())
            },
        }),*];
    };
}

settings! {
    "CUOTA_MAX" => max = str::parse::<super::Limit>;
    "AIS_MINMEM_FREE" => floor.free = parse::size;
    "AIS_MINMEM_PCT_TOTAL" => floor.percent_of_total = parse::percent;
    "AIS_MINMEM_PCT_FREE" => floor.percent_of_free = parse::percent;
    "CUOTA_GROUP" => group = str::parse::<crate::GroupPath>;
    "CUOTA_GROUP_MAX" => group_max = str::parse::<super::Limit>;
    "CUOTA_POOL" => pool = str::parse::<PoolMode>;
    "CUOTA_FREE" => free = str::parse::<FreeMode>;
    "CUOTA_IDLE_TRIM" => idle_trim = parse::duration;
    "CUOTA_MANAGED" => charge_managed = |typed| parse::choice(typed, &[("charge", true), ("ignore", false)]);
    "CUOTA_CONTEXT_SIZE" => context_size = parse::size;
    "CUOTA_NVML" => nvml_real = |typed| parse::choice(typed, &[("limit", false), ("real", true)]);
    "CUOTA_HOST_MAX" => host_max = parse::size;
    "CUOTA_HOST_PAGES" => host_pages = |typed| parse::choice(typed, &[("auto", true), ("off", false)]);
    "CUOTA_SUSPEND_AFTER" => suspend_after = |typed| parse::duration(typed).map(|idle| (idle < parse::NEVER).then_some(idle));
    "CUOTA_WAKE_TIMEOUT" => wake_timeout = parse::duration;
    "CUOTA_UNUSED_LIBRARIES" => unused_libraries = |typed| Ok(parse::names(typed));
    "CUOTA_OBSERVE_ONLY" => observe_only = parse::switch;
    "CUOTA_STATE_DIR" => state_dir = path;
    "CUOTA_USER" => acts_for = |typed| crate::users::find(typed).ok_or_else(|| BadValue::new("not a user's name or number", "1000"));
    "CUOTA_QUIET" => quiet = parse::switch;
    "CUOTA_LOG" => log = parse::switch;
    "CUOTA_TRACE" => trace = path;
    "CUOTA_POISON" => poison = parse::switch;
}

/// Variables that are not settings, and so have no key.
pub(crate) const OTHER_VARIABLES: [&str; 2] = ["CUOTA_CONFIG", "CUOTA_LIB"];

/// Made absolute now, because the program may change directory.
fn path(typed: &str) -> Result<PathBuf, BadValue> {
    let bad = |reason: String| BadValue::new(reason, "/var/tmp/my-cuota");
    if typed.contains(char::REPLACEMENT_CHARACTER) {
        return Err(bad("a path must be UTF-8 text".into()));
    }
    let path = match typed.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => typed.into(),
    };
    let path = std::path::absolute(path).map_err(|error| bad(error.to_string()))?;
    // Without a trailing slash, which would make the system follow a link.
    Ok(path.components().collect())
}
