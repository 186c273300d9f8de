//! The mounts and variables that a container needs, whatever engine runs it.

use crate::error::{Error, Result};
use crate::{devices, library, output};
use cuota_config::{GroupPath, Limit, PoolMode, Settings};
use cuota_ledger::Job;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

const LIBRARY: &str = "/opt/cuota/libcuota.so";
const USER_CONFIG: &str = "/opt/cuota/config.toml";

#[derive(clap::Args)]
pub struct Limits {
    /// The limit on each device: 8GiB, 25%, or 0=8GiB,1=4GiB with this machine's numbers
    #[arg(long, value_name = "SIZE")]
    max: Option<Limit>,
    /// The container's group, which others may share [default: a new one under containers]
    #[arg(long, value_name = "PATH")]
    group: Option<GroupPath>,
    /// native, movable or off
    #[arg(long)]
    pool: Option<PoolMode>,
}

/// No text in it needs quoting in a shell's `$(...)` or in an engine's list of mounts.
pub struct Plan {
    pub mounts: Vec<Mount>,
    pub variables: Vec<(&'static str, String)>,
}

pub struct Mount {
    pub source: String,
    pub target: String,
    pub is_read_only: bool,
}

impl Limits {
    pub fn plan(&self, name: Option<&str>) -> Result<Plan> {
        let settings = Settings::load()?;
        settings.warnings.iter().for_each(output::warn);
        // This makes the state folder, which would belong to root if the engine made it.
        drop(Job::open(&settings, Limit::default())?);
        let state = settings.state_path();
        let places = &settings.places;

        let mut variables = vec![
            ("LD_PRELOAD", LIBRARY.to_owned()),
            ("CUOTA_STATE_DIR", state.display().to_string()),
            // The container's root keeps its accounts as this user.
            ("CUOTA_USER", cuota_config::current_user().to_string()),
            ("CUOTA_GROUP", self.group(&settings, name)?.to_string()),
        ];
        let mut mounts = vec![
            mount(&library::find_as_one_word()?, Path::new(LIBRARY), true)?,
            // The state keeps its path, because the machine's file may forbid any other.
            mount(state, state, false)?,
        ];
        let machine_folder = places.machine_file.parent();
        if let Some(folder) = machine_folder.filter(|folder| folder.is_dir()) {
            mounts.push(mount(folder, folder, true)?);
        }
        if let Some(file) = places.user_file.as_ref().filter(|file| file.is_file()) {
            mounts.push(mount(file, Path::new(USER_CONFIG), true)?);
            variables.push(("CUOTA_CONFIG", USER_CONFIG.into()));
        }
        variables.extend(name.map(|name| ("CUOTA_CONTAINER", name.into())));
        variables.extend(self.pool.map(|pool| ("CUOTA_POOL", pool.name().into())));
        variables.extend(self.max()?.map(|max| ("CUOTA_GROUP_MAX", max.to_string())));
        Ok(Plan { mounts, variables })
    }

    /// Two projects may each have a service of the same name, so a name alone makes no group.
    fn group(&self, settings: &Settings, name: Option<&str>) -> Result<GroupPath> {
        let fresh = || {
            let name = name.map_or_else(String::new, |name| format!("{name}-"));
            format!(
                "containers/{name}{:08x}",
                RandomState::new().hash_one(()) as u32
            )
        };
        let path = self.group.as_ref().map_or_else(fresh, ToString::to_string);
        let group = settings.group.join(&path);
        let group = group.map_err(|bad| Error::new(format_args!("--group: {bad}")))?;
        one_word(Path::new(group.as_str()))?;
        Ok(group)
    }

    /// Names devices by UUID, because a container numbers them differently.
    fn max(&self) -> Result<Option<Limit>> {
        match self.max.clone() {
            Some(max) if max.uses_ordinals() => {
                devices::bind(max, "--max", &devices::Devices::find()?.infos()).map(Some)
            }
            max => Ok(max),
        }
    }
}

fn mount(source: &Path, target: &Path, is_read_only: bool) -> Result<Mount> {
    Ok(Mount {
        source: one_word(source)?,
        target: one_word(target)?,
        is_read_only,
    })
}

fn one_word(path: &Path) -> Result<String> {
    match library::is_one_word(path.as_os_str()) {
        true => Ok(path.display().to_string()),
        false => Err(Error::new(format_args!(
            "\"{}\" holds a space or another character that the shell or Docker treats specially; use a plainer name",
            output::path(path)
        ))),
    }
}
