//! `cuota doctor`

pub mod probe;

use crate::devices::{self, Device, Devices};
use crate::error::{Error, Result};
use crate::escapes::Search;
use crate::occupancy::{self, Occupancy};
use crate::output::{self, BAD, DOUBTFUL, GOOD};
use crate::{library, words};
use cuota_ledger::{Job, Limit, Settings, printable};
use cuota_policy::Bytes;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Room for the largest of contexts.
const TRIAL_LIMIT: Bytes = Bytes::gib(2);
const TRIAL_PATIENCE: Duration = Duration::from_secs(60);

/// Check the driver, the preload and the state folder by allocating under a limit
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota doctor
  cuota doctor --sim  on a machine without a GPU")]
pub struct Args {}

/// What is wrong, and how to mend it.
type Fault = (String, &'static str);
/// What was found, and the same in words.
type Checked<T> = std::result::Result<(T, String), Fault>;

impl Args {
    pub fn run(self) -> Result {
        let settings = tell("settings", settings())?;
        let lenient = Settings::load_leniently();
        lenient
            .warnings
            .iter()
            .try_for_each(|warning| note("settings", warning))?;
        let library = tell("library", library())?;
        let job = tell("state", state(&lenient))?;
        let devices = tell("driver", driver())?;
        if let Some(reason) = devices.as_ref().and_then(Devices::blindness) {
            note(
                "driver",
                &format!(
                    "without NVML ({reason}), cuota cannot see the memory that other programs hold"
                ),
            )?;
        }
        let (Some(settings), Some(library), Some(job), Some(devices)) =
            (settings, library, job, devices)
        else {
            return Err(Error::silent());
        };
        for warning in about_jobs(&job, &devices) {
            note("jobs", &warning)?;
        }
        tell("limit", trial(&settings, &library, &job, &devices))?.ok_or_else(Error::silent)
    }
}

fn tell<T>(subject: &str, checked: Checked<T>) -> Result<Option<T>> {
    match checked {
        Ok((found, said)) => {
            output::line(format_args!(
                "{GOOD}ok{GOOD:#}    {subject:9} {}",
                printable(&said)
            ))?;
            Ok(Some(found))
        }
        Err((fault, remedy)) => {
            output::line(format_args!(
                "{BAD}FAIL{BAD:#}  {subject:9} {}\n{:16}to mend: {remedy}",
                printable(&fault),
                ""
            ))?;
            Ok(None)
        }
    }
}

fn note(subject: &str, text: &str) -> Result {
    output::line(format_args!(
        "{DOUBTFUL}note{DOUBTFUL:#}  {subject:9} {}",
        printable(text)
    ))
}

fn settings() -> Checked<Settings> {
    let remedy = "correct that value; `cuota config check` lists every mistake in the files";
    let settings = Settings::load().map_err(|error| (error.to_string(), remedy))?;
    Ok((
        settings,
        "variables and configuration files are valid".into(),
    ))
}

fn library() -> Checked<std::path::PathBuf> {
    let path = library::find()
        .map_err(|error| (error.message, "install cuota again, or set CUOTA_LIB"))?;
    let said = output::path(&path);
    Ok((path, said))
}

fn state(settings: &Settings) -> Checked<Job> {
    let remedy = "mend or delete that folder, or name another in CUOTA_STATE_DIR";
    let job = Job::open(settings, Limit::default()).map_err(|error| (error.to_string(), remedy))?;
    let snapshot = job.snapshot(&[]);
    if let Some(problem) = snapshot.problems.first() {
        return Err((problem.to_string(), remedy));
    }
    let scope = match snapshot.is_shared {
        true => "shared by all users",
        false => "private to this user; `sudo cuota setup --state-only` makes one for all",
    };
    Ok((
        job,
        format!(
            "{}, {scope}",
            output::path(cuota_ledger::state_path(settings))
        ),
    ))
}

fn driver() -> Checked<Devices> {
    let remedy = "install NVIDIA's driver so that `nvidia-smi` works; give a container --gpus all";
    let devices = Devices::find().map_err(|error| (error.message, remedy))?;
    let describe = |device: &Device| format!("{device} ({}, {})", device.name, device.total);
    match devices.all.iter().map(describe).collect::<Vec<_>>() {
        found if found.is_empty() => Err(("the driver finds no GPU".into(), remedy)),
        found => Ok((devices, found.join(", "))),
    }
}

/// Warnings about processes outside their limits, and about reservations that have been taken.
fn about_jobs(job: &Job, devices: &Devices) -> Vec<String> {
    let Occupancy {
        snapshot,
        devices: uses,
    } = Occupancy::read(devices, |infos| job.snapshot(infos));
    let escaped = Search::new(
        &snapshot,
        devices,
        &occupancy::outsiders(&snapshot, devices),
    )
    .all();
    let taken = uses.iter().filter_map(|device| device.warning(devices));
    escaped
        .into_iter()
        .map(|escape| escape.message)
        .chain(taken)
        .collect()
}

/// Runs the probe as `cuota run --max` would, on the emptiest device.
fn trial(settings: &Settings, library: &Path, job: &Job, devices: &Devices) -> Checked<()> {
    let visible = devices.visible().unwrap_or_default();
    let emptiest = visible
        .into_iter()
        .rev()
        .max_by_key(|device| job.room(device.info(), devices.free(device.id)));
    let device = emptiest.ok_or((
        "no GPU is visible".to_owned(),
        "unset or correct CUDA_VISIBLE_DEVICES",
    ))?;
    let limit = TRIAL_LIMIT.min(device.total.scaled(1, 2));
    let (outcome, complaints) = run_probe(library, job, device, limit).map_err(|error| {
        (
            error.message,
            "check that this program and the library can be run from where they are",
        )
    })?;
    let fault = |what: String, remedy| Err((format!("{what}{complaints}"), remedy));
    let findings = match outcome {
        Ok(findings) => findings,
        Err(failure) => {
            let remedy = "if it is error 2, make room (see `cuota status`); otherwise try any CUDA program without cuota";
            return fault(format!("on {device}, {failure}"), remedy);
        }
    };
    let is_counted = job
        .totals()
        .iter()
        .any(|(_, history)| history.peak >= probe::SMALL);
    match findings {
        _ if !is_counted => fault(
            "the library did not take effect: the ledger saw nothing of an allocation".into(),
            "use the libcuota.so built with this command, on a file system not mounted noexec, and remove other preloads",
        ),
        probe::Findings {
            keeps_bytes: false, ..
        } => fault(
            "bytes copied to the device came back changed".into(),
            "set CUOTA_POOL=off, and report this",
        ),
        _ if settings.observe_only => Ok((
            (),
            "an allocation was counted; observe-only mode refuses nothing".into(),
        )),
        probe::Findings {
            total, is_refused, ..
        } if total > limit || !is_refused => fault(
            format!("a limit of {limit} did not hold: the program saw {total}"),
            "remove other CUDA interposers from LD_PRELOAD",
        ),
        _ => Ok((
            (),
            format!(
                "under a limit of {limit} on {device}, {} was allocated and {limit} more was refused",
                probe::SMALL
            ),
        )),
    }
}

/// What the probe found, and what was on its standard error.
fn run_probe(
    library: &Path,
    job: &Job,
    device: &Device,
    limit: Bytes,
) -> Result<(probe::Outcome, String)> {
    job.limit(Limit::of(limit))?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["probe-limit", &limit.0.to_string()])
        .env("CUOTA_GROUP", job.group().as_str())
        .env("CUOTA_QUIET", "1");
    library::preload(library, &mut command)?;
    devices::show_only(&[device], &mut command);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > TRIAL_PATIENCE {
            // It is not waited for, since a hung driver may never let it die.
            child.kill()?;
            return Ok((
                Err(format!(
                    "the driver gave no answer in {}",
                    words::span(TRIAL_PATIENCE)
                )),
                String::new(),
            ));
        }
        job.wait(Duration::from_millis(20));
    }
    let ended = child.wait_with_output()?;
    let outcome = serde_json::from_slice(&ended.stdout);
    let outcome =
        outcome.unwrap_or_else(|_| Err(format!("a test program ended with {}", ended.status)));
    let complaints = String::from_utf8_lossy(&ended.stderr)
        .lines()
        .map(|line| format!("; {line}"))
        .collect();
    Ok((outcome, complaints))
}
