//! `cuota docker-args`: the mounts and variables that put a container on this user's ledger.

use crate::error::{Error, Result};
use crate::{devices, library, output};
use cuota_config::{GroupPath, Limit, PoolMode, Settings};
use cuota_ledger::Job;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

const LIBRARY: &str = "/opt/cuota/libcuota.so";
const USER_CONFIG: &str = "/opt/cuota/config.toml";

/// Print the arguments that put a container under a limit
///
/// All the container's processes become one group on this user's ledger, also after a restart. The
/// image needs nothing but glibc. The arguments suit Docker and Podman.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  docker run --gpus all $(cuota docker-args --max 8GiB) IMAGE
  docker run --gpus all $(cuota docker-args --group lab/serving) IMAGE")]
pub struct Args {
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

impl Args {
    pub fn run(self) -> Result {
        // The shell drops a failed `$(...)` and starts the container anyway, with no limit.
        let words = self
            .words()
            .inspect_err(|_| _ = output::line("--cuota-docker-args-failed"))?;
        output::line(words.join(" "))
    }

    fn words(self) -> Result<Vec<String>> {
        let settings = Settings::load()?;
        settings.warnings.iter().for_each(output::warn);
        // This makes the state folder, which would belong to root if the engine made it.
        drop(Job::open(&settings, Limit::default())?);
        let state = settings.state_path();
        let places = &settings.places;

        let mut words = Vec::new();
        let mut variables = vec![
            ("LD_PRELOAD", LIBRARY.to_owned()),
            ("CUOTA_STATE_DIR", state.display().to_string()),
            // The container's root keeps its accounts as this user.
            ("CUOTA_USER", cuota_config::current_user().to_string()),
            ("CUOTA_GROUP", self.group(&settings)?.to_string()),
        ];
        words.push(mount(&library::find_as_one_word()?, Path::new(LIBRARY))? + ",readonly");
        // The state keeps its path, because the machine's file may forbid any other.
        words.push(mount(state, state)?);
        let machine_folder = places.machine_file.parent();
        if let Some(folder) = machine_folder.filter(|folder| folder.is_dir()) {
            words.push(mount(folder, folder)? + ",readonly");
        }
        if let Some(file) = places.user_file.as_ref().filter(|file| file.is_file()) {
            words.push(mount(file, Path::new(USER_CONFIG))? + ",readonly");
            variables.push(("CUOTA_CONFIG", USER_CONFIG.into()));
        }
        variables.extend(self.pool.map(|pool| ("CUOTA_POOL", pool.name().into())));
        variables.extend(self.max()?.map(|max| ("CUOTA_GROUP_MAX", max.to_string())));
        let flag = |(name, value)| format!("--env={name}={value}");
        words.extend(variables.into_iter().map(flag));
        Ok(words)
    }

    fn group(&self, settings: &Settings) -> Result<GroupPath> {
        let fresh = || format!("containers/{:08x}", RandomState::new().hash_one(()) as u32);
        let name = self.group.as_ref().map_or_else(fresh, ToString::to_string);
        let group = settings.group.join(&name);
        let group = group.map_err(|bad| Error::new(format_args!("--group: {bad}")))?;
        one_word(Path::new(group.as_str()))?;
        Ok(group)
    }

    /// Names devices by UUID, because a container numbers them differently.
    fn max(self) -> Result<Option<Limit>> {
        match self.max {
            Some(max) if max.uses_ordinals() => {
                devices::bind(max, "--max", &devices::Devices::find()?.infos()).map(Some)
            }
            max => Ok(max),
        }
    }
}

/// Unlike `--volume`, `--mount` fails if the source has gone.
fn mount(source: &Path, target: &Path) -> Result<String> {
    let (source, target) = (one_word(source)?, one_word(target)?);
    Ok(format!("--mount=type=bind,source={source},target={target}"))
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
