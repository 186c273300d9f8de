//! `cuota doctor`

mod monitors;
pub mod probe;

use crate::devices::{self, Device, Devices};
use crate::error::{Error, Result};
use crate::escapes::Search;
use crate::occupancy::{self, Occupancy};
use crate::output::{self, BAD, DOUBTFUL, GOOD};
use crate::{library, words};
use anstyle::Style;
use cuota_config::{Limit, Settings, printable};
use cuota_ledger::{Job, MemberReport, Snapshot};
use cuota_policy::Bytes;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// This leaves room for the largest context.
const TRIAL_LIMIT: Bytes = Bytes::gib(2);
const TRIAL_TIMEOUT: Duration = Duration::from_secs(60);

/// Check the driver, the preload and the state folder by allocating under a limit
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota doctor
  cuota doctor --sim  on a machine without a GPU")]
pub struct Args {}

/// A fault says what is wrong, and how to mend it.
type Fault = (String, &'static str);
/// A check that passes gives what it found, and a description of that.
type Checked<T> = std::result::Result<(T, String), Fault>;

impl Args {
    pub fn run(self) -> Result {
        let settings = print_check("settings", settings())?;
        let lenient = Settings::load_leniently();
        for warning in &lenient.warnings {
            note("settings", warning)?;
        }
        let library = print_check("library", library())?;
        let job = print_check("state", state(&lenient))?;
        let devices = print_check("driver", driver())?;
        if let Some(reason) = devices.as_ref().and_then(Devices::blindness) {
            let effect = "cuota cannot see the memory that other programs hold";
            note("driver", &format!("without NVML ({reason}), {effect}"))?;
        }
        let (Some(settings), Some(library), Some(job), Some(devices)) =
            (settings, library, job, devices)
        else {
            return Err(Error::silent());
        };
        for warning in about_jobs(&job, &devices) {
            note("jobs", &warning)?;
        }
        let snapshot = job.snapshot(&[]);
        for warning in about_frameworks(&snapshot) {
            note("caches", &warning)?;
        }
        for warning in monitors::warnings(&snapshot) {
            note("monitors", &warning)?;
        }
        print_check("limit", trial(&settings, &library, &job, &devices))?.ok_or_else(Error::silent)
    }
}

fn print_check<T>(subject: &str, checked: Checked<T>) -> Result<Option<T>> {
    match &checked {
        Ok((_, found)) => print(GOOD, "ok", subject, found)?,
        Err((fault, remedy)) => {
            print(BAD, "FAIL", subject, fault)?;
            output::line(format_args!("{:16}to mend: {remedy}", ""))?;
        }
    }
    Ok(checked.ok().map(|(found, _)| found))
}

fn note(subject: &str, text: &str) -> Result {
    print(DOUBTFUL, "note", subject, text)
}

fn print(style: Style, verdict: &str, subject: &str, text: &str) -> Result {
    let text = printable(text);
    output::line(format!("{style}{verdict:4}{style:#}  {subject:9} {text}"))
}

fn settings() -> Checked<Settings> {
    let remedy = "correct that value; `cuota config check` lists every mistake in the files";
    let settings = Settings::load().map_err(|error| (error.to_string(), remedy))?;
    let found = "variables and configuration files are valid";
    Ok((settings, found.into()))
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
    let folder = output::path(settings.state_path());
    Ok((job, format!("{folder}, {scope}")))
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

/// Names the processes with a cache that cuota cannot ask for.
fn about_frameworks(snapshot: &Snapshot) -> Vec<String> {
    let warning = |member: &MemberReport| {
        let mut problems = member
            .accounts
            .iter()
            .map(|it| it.usage.framework_problem.as_str());
        let name = problems.find(|name| !name.is_empty())?;
        let who = words::process(&member.command, member.pid, Some(member.user));
        Some(format!(
            "{who}: the cache of {name} is left alone; with CUOTA_LOG=1 the program says why"
        ))
    };
    snapshot.members.iter().filter_map(warning).collect()
}

/// Runs the probe as `cuota run --max` would, on the emptiest device.
fn trial(settings: &Settings, library: &Path, job: &Job, devices: &Devices) -> Checked<()> {
    let visible = devices.visible().unwrap_or_default();
    let room = |device: &&Device| job.room(device.info(), devices.free(device.id));
    let Some(device) = visible.into_iter().rev().max_by_key(room) else {
        let remedy = "unset or correct CUDA_VISIBLE_DEVICES";
        return Err(("no GPU is visible".into(), remedy));
    };
    let limit = TRIAL_LIMIT.min(device.total.scaled(1, 2));
    let remedy = "check that this program and the library can be run from where they are";
    let (outcome, complaints) =
        run_probe(library, job, device, limit).map_err(|error| (error.message, remedy))?;
    let fault = |what: String, remedy| Err((format!("{what}{complaints}"), remedy));
    let findings = match outcome {
        Ok(findings) => findings,
        Err(failure) => {
            let remedy = "if it is error 2, make room (see `cuota status`); otherwise try any CUDA program without cuota";
            return fault(format!("on {device}, {failure}"), remedy);
        }
    };
    let small = probe::SMALL;
    let found = if job.totals().iter().all(|(_, history)| history.peak < small) {
        return fault(
            "the library did not take effect: the ledger saw nothing of an allocation".into(),
            "use the libcuota.so built with this command, on a file system not mounted noexec, and remove other preloads",
        );
    } else if !findings.keeps_bytes {
        let what = "bytes copied to the device came back changed";
        return fault(what.into(), "set CUOTA_POOL=off, and report this");
    } else if settings.observe_only {
        "an allocation was counted; observe-only mode refuses nothing".into()
    } else if findings.total > limit || !findings.is_refused {
        let total = findings.total;
        let what = format!("a limit of {limit} did not hold: the program saw {total}");
        return fault(what, "remove other CUDA interposers from LD_PRELOAD");
    } else {
        format!(
            "under a limit of {limit} on {device}, {small} was allocated and {limit} more was refused"
        )
    };
    Ok(((), found))
}

/// Returns what the probe found, and what it wrote to standard error.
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
        if start.elapsed() > TRIAL_TIMEOUT {
            // The child is not waited for, because a hung driver may never let it die.
            child.kill()?;
            let waited = words::duration(TRIAL_TIMEOUT);
            let failure = format!("the driver gave no answer in {waited}");
            return Ok((Err(failure), String::new()));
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
