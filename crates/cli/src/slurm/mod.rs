//! `cuota slurm-prolog`: turns a job's shards into a group with that share of its GPUs' memory.

mod shards;

use crate::devices::{self, Device, Devices};
use crate::error::{Error, Result};
use crate::{library, output};
use cuota_config::{DeviceInfo, Limit, printable};
use shards::{Allocation, Share};
use std::ffi::OsString;
use std::process::Command;

const GROUPS: &str = "slurm/job-";

/// Hold a Slurm job to its shards' share of its GPUs' memory
///
/// Prints the lines that a task prolog gives to Slurm. When Slurm starts cuota itself as the task
/// prolog, this is what it does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  TaskProlog=/usr/bin/cuota    in slurm.conf
  /usr/bin/cuota slurm-prolog  in a task prolog that you have already")]
pub struct Args {}

/// Returns the command line. Slurm's `TaskProlog` can take no arguments, so the subcommand is added here.
pub fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.len() == 1 && variable("SLURM_SCRIPT_CONTEXT").is_ok_and(|is| is == "prolog_task") {
        words.push("slurm-prolog".into());
    }
    words
}

impl Args {
    /// An error fails the task, which would otherwise run with no limit.
    pub fn run(self) -> Result {
        let job = variable("SLURM_JOB_ID")?;
        let lines = lines_for(&job).inspect_err(|error| {
            // Slurm puts this in the job's own output.
            _ = output::line(format_args!("print cuota: {}", printable(&error.message)));
        })?;
        lines.iter().try_for_each(output::line)
    }
}

fn lines_for(job: &str) -> Result<Vec<String>> {
    let shares = match variable("SLURM_SHARDS_ON_NODE") {
        Ok(_) => shares_of(job)?,
        Err(_) => Vec::new(),
    };
    // `cuota run` takes a name of this shape for a job, and stays inside it.
    let group = format!("{GROUPS}{job}-shards");
    if shares.is_empty() {
        // A job inherits the variables of the job that submitted it.
        let is_stale = |now: String| now.starts_with(GROUPS) && !now.starts_with(&group);
        return Ok(match variable("CUOTA_GROUP").is_ok_and(is_stale) {
            true => vec!["unset CUOTA_GROUP".into(), "unset CUOTA_GROUP_MAX".into()],
            false => Vec::new(),
        });
    }
    let mut lines = vec![
        format!("export CUOTA_GROUP={group}"),
        format!("export CUOTA_GROUP_MAX={}", limit(&shares)?),
    ];
    if !library::is_preloaded() {
        let preloads = library::preloads_and(library::find_as_one_word()?.as_os_str());
        lines.push(format!("export LD_PRELOAD={}", preloads.display()));
    }
    Ok(lines)
}

/// Asks for the job's shares on this node. The environment gives only the step's shards, and not
/// how many of them make a GPU.
fn shares_of(job: &str) -> Result<Vec<Share>> {
    let node = variable("SLURMD_NODENAME")?;
    let report = scontrol(&["--details", "show", "job", job])?;
    let parts = shards::by_nodes(&report, job);
    for (nodes, gres) in &parts {
        let names_node = |list: String| list.lines().any(|name| name == node);
        if parts.len() > 1 && !names_node(scontrol(&["show", "hostnames", nodes])?) {
            continue;
        }
        let shares = match Allocation::parse(gres) {
            Some(Allocation::Exact(shares)) => Some(shares),
            Some(Allocation::Counted(held)) => held.on_node(&scontrol(&["show", "node", &node])?),
            None => None,
        };
        return shares.ok_or_else(|| {
            Error::new(format_args!(
                "cannot tell what share of a GPU GRES={gres} is on {node}"
            ))
        });
    }
    Err(Error::new(format_args!(
        "scontrol does not show job {job} on {node}"
    )))
}

fn limit(shares: &[Share]) -> Result<Limit> {
    let parse = |text: String| {
        text.parse()
            .map_err(|bad| Error::new(format_args!("{text}: {bad}")))
    };
    let largest = shares.iter().map(|share| share.percent).fold(0.0, f64::max);
    let everywhere = parse(format!("{largest}%"));
    if shares.iter().all(|share| share.percent == largest) {
        return everywhere;
    }
    // Slurm's numbers are the node's, and a task may be shown other ones.
    let numbers = variable("SLURM_STEP_GPUS").or_else(|_| variable("SLURM_JOB_GPUS"))?;
    let devices = Devices::find()?;
    let seen = devices.visible()?;
    if seen.len() != numbers.split(',').count() {
        // The numbers cannot be matched to devices, and too high a limit does less harm than too low.
        return everywhere;
    }
    let numbered = |(number, device): (&str, &Device)| DeviceInfo {
        ordinal: number.parse().ok(),
        ..device.info()
    };
    let known: Vec<_> = numbers.split(',').zip(seen).map(numbered).collect();
    let entries = shares
        .iter()
        .filter(|share| known.iter().any(|device| device.ordinal == Some(share.gpu)))
        .map(|share| format!("{}={}%", share.gpu, share.percent));
    let limit = parse(entries.collect::<Vec<_>>().join(","))?;
    devices::bind(limit, "Slurm", &known)
}

fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    let missing = || format!("{name} is not set; this command is for Slurm's TaskProlog");
    value.ok_or_else(|| Error::new(missing()))
}

fn scontrol(arguments: &[&str]) -> Result<String> {
    let failed = |reason: String| {
        Error::new(format_args!(
            "the job's share is unknown, because scontrol failed: {}",
            reason.trim()
        ))
    };
    let mut command = Command::new("scontrol");
    // A job's environment may ask for another format or another cluster.
    for name in ["SLURM_JSON", "SLURM_YAML", "SLURM_CLUSTERS"] {
        command.env_remove(name);
    }
    let ended = command
        .args(arguments)
        .output()
        .map_err(|error| failed(error.to_string()))?;
    match ended.status.success() {
        true => Ok(String::from_utf8_lossy(&ended.stdout).into_owned()),
        false => Err(failed(String::from_utf8_lossy(&ended.stderr).into_owned())),
    }
}
