//! Looks at a command line before it runs, for reasons why the limit would not reach the real program.

use crate::{executable, output};
use std::path::Path;

/// Programs that start a later word of their command line, in the same environment.
const WRAPPERS: &str = "env nice ionice chrt nohup setsid stdbuf taskset numactl time timeout flock \
    sh bash dash zsh nsys ncu systemd-run";

/// What the job's programs need in a container.
pub struct Paths<'a> {
    pub library: &'a Path,
    pub state: &'a Path,
}

/// Follows wrappers such as `nice` and `sh -c` to the program that they start.
pub fn warning(command: &[String], paths: &Paths) -> Option<String> {
    let (program, arguments) = command.split_first()?;
    let name = program.rsplit('/').next()?;
    let mut options: Vec<_> = arguments.iter().map(String::as_str).collect();
    let mut wrapped = Vec::new();
    if WRAPPERS.split_whitespace().any(|wrapper| wrapper == name) {
        options = options
            .iter()
            .flat_map(|word| word.split_whitespace())
            .collect();
        let is_program = |word: &&str| executable::locate(word.as_ref()).is_ok();
        let start = options.iter().position(is_program).unwrap_or(options.len());
        wrapped.extend(options.drain(start..).map(String::from));
        if drops_preload(name, &options) {
            return Some(format!(
                "{name} clears or replaces LD_PRELOAD, so the limit will not hold; put `cuota run` after it"
            ));
        }
    }
    let about_file = || {
        let file = executable::locate(program.as_ref()).ok()?;
        let file = executable::interpreter(&file).unwrap_or(file);
        let reason = executable::why_not_preloaded(&file)?;
        Some(format!("{} {reason}", output::path(&file)))
    };
    let is_prepared = options.iter().any(|word| word.contains("libcuota.so"));
    match about_launcher(name, &options, paths) {
        Some(_) if is_prepared => None,
        Some(reason) => Some(format!("{name} {reason}")),
        None => about_file().or_else(|| warning(&wrapped, paths)),
    }
}

fn drops_preload(wrapper: &str, options: &[&str]) -> bool {
    let replaces = |list: &str| !list.contains("libcuota") && !list.contains("LD_PRELOAD");
    options.iter().any(|option| match *option {
        "-" | "-i" | "--ignore-environment" => wrapper == "env",
        "LD_PRELOAD" | "-uLD_PRELOAD" | "--unset=LD_PRELOAD" => wrapper == "env",
        other => other.strip_prefix("LD_PRELOAD=").is_some_and(replaces),
    })
}

/// For a launcher that loses the preload, the rest of a sentence that starts with its name.
fn about_launcher(name: &str, arguments: &[&str], paths: &Paths) -> Option<String> {
    let has = |wanted: &[&str]| arguments.iter().any(|word| wanted.contains(word));
    let (library, state) = (output::path(paths.library), output::path(paths.state));
    let container = |remedy: String| {
        format!(
            "starts a container that may lack the preload and the ledger, and then the limit will not hold; {remedy}"
        )
    };
    let apptainer = || {
        container(format!(
            "run it with --bind {library},{state} --env LD_PRELOAD={library},CUOTA_STATE_DIR={state} and without --cleanenv or --containall"
        ))
    };
    Some(match name {
        "docker" | "podman" | "podman-hpc" | "nerdctl" | "docker-compose" | "podman-compose"
            if has(&["run", "exec", "start", "up"]) =>
        {
            "starts a container that does not inherit the preload, so the limit will not reach it; see `cuota docker-args`".into()
        }
        "apptainer" | "singularity" if has(&["run", "exec", "shell", "test", "start"]) => apptainer(),
        image if image == "run-singularity" || image.ends_with(".sif") => apptainer(),
        "enroot" if has(&["start", "exec", "batch"]) => container(format!(
            "start it with --mount {library}:{library} --mount {state}:{state} --env LD_PRELOAD={library} --env CUOTA_STATE_DIR={state} --env CUOTA_GROUP --env CUOTA_GROUP_MAX"
        )),
        "ch-run" | "shifter" | "sarus" | "udocker" | "bwrap" | "firejail" => container(format!(
            "mount {library} and {state} at the same paths, and keep LD_PRELOAD and the variables that start with CUOTA_"
        )),
        "mpirun" | "mpiexec" | "orterun" | "prterun" | "oshrun" | "mpirun.openmpi" | "mpiexec.openmpi"
        | "mpirun.mpich" | "mpiexec.mpich" | "mpiexec.hydra" | "horovodrun" => format!(
            "may start ranks on other machines, which this limit will not reach; to limit each rank, write `{name} ... cuota run ... PROGRAM`"
        ),
        "systemd-run" if has(&["--scope"]) => return None,
        "ssh" | "pdsh" | "systemd-run" | "srun" | "sbatch" | "qsub" | "bsub" | "kubectl" => {
            "starts the real program elsewhere, out of this limit's reach; put `cuota run` in front of that program".into()
        }
        "sudo" | "doas" | "su" | "pkexec" => {
            "is setuid and drops the preload, so the limit will not hold; put `cuota run` after it".into()
        }
        _ => return None,
    })
}
