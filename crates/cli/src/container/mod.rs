//! `cuota docker-args` and `cuota apptainer-args`: what puts a container on this user's ledger.

mod plan;

use crate::error::Result;
use crate::output;
use plan::{Limits, Mount, Plan};

/// Print the arguments that put a container under a limit
///
/// All the container's processes become one group on this user's ledger, also after a restart. The
/// image needs nothing but glibc. The arguments suit Docker and Podman.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  docker run --gpus all $(cuota docker-args --name trainer --max 8GiB) IMAGE
  docker run --gpus all $(cuota docker-args --group lab/serving) IMAGE
  cuota docker-args --compose web,worker --group app --max 8GiB > compose.override.yaml")]
pub struct DockerArgs {
    #[command(flatten)]
    limits: Limits,
    /// The container's name, for Docker and for `cuota status`
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Print a Compose file that adds the same to these services
    #[arg(long, value_name = "SERVICE", value_parser = name, value_delimiter = ',', conflicts_with = "name")]
    compose: Vec<String>,
}

/// Print the arguments that put an Apptainer or Singularity container under a limit
///
/// All the container's processes become one group on this user's ledger. The image needs nothing but
/// glibc.
#[derive(clap::Args)]
#[command(after_help = "Example:
  apptainer exec --nv $(cuota apptainer-args --max 8GiB) image.sif python train.py")]
pub struct ApptainerArgs {
    #[command(flatten)]
    limits: Limits,
    /// The container's name in `cuota status`
    #[arg(long, value_parser = name)]
    name: Option<String>,
}

/// Docker and Compose allow these characters in a name.
fn name(typed: &str) -> std::result::Result<String, &'static str> {
    let (name, is_plain) = (typed.trim(), |c: char| c.is_ascii_alphanumeric());
    match name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || "_.-".contains(c)) {
        true => Ok(name.into()),
        false => Err("a name starts with a letter or a digit, and may also hold _, . and -"),
    }
}

/// The shell drops a failed `$(...)` and starts the container anyway, with no limit. So a failure
/// prints a flag that no engine accepts.
fn print(command: &str, text: Result<String>) -> Result {
    let failed = |_: &_| _ = output::line(format_args!("--cuota-{command}-failed"));
    output::line(text.inspect_err(failed)?)
}

impl DockerArgs {
    pub fn run(self) -> Result {
        let text = match self.compose.is_empty() {
            true => self.flags(),
            false => self.compose_file(),
        };
        print("docker-args", text)
    }

    fn flags(&self) -> Result<String> {
        let Plan { mounts, variables } = self.limits.plan(self.name.as_deref())?;
        // Unlike `--volume`, `--mount` fails if the source has gone.
        let mount = |Mount {
                         source,
                         target,
                         is_read_only,
                     }| {
            let access = if is_read_only { ",readonly" } else { "" };
            format!("--mount=type=bind,source={source},target={target}{access}")
        };
        let variable = |(name, value)| format!("--env={name}={value}");
        let name = self.name.iter().map(|name| format!("--name={name}"));
        let words = mounts.into_iter().map(mount);
        let words = words.chain(variables.into_iter().map(variable)).chain(name);
        Ok(words.collect::<Vec<_>>().join(" "))
    }

    fn compose_file(&self) -> Result<String> {
        // A JSON string is a YAML string too.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let mut text = String::from("# Written by cuota docker-args, for this machine.\nservices:");
        for service in &self.compose {
            let Plan { mounts, variables } = self.limits.plan(Some(service))?;
            text += &format!("\n  {}:\n    volumes:", quoted(service));
            for mount in mounts {
                let (source, target) = (quoted(&mount.source), quoted(&mount.target));
                text += &format!(
                    "\n      - {{type: bind, source: {source}, target: {target}, read_only: {}}}",
                    mount.is_read_only
                );
            }
            text += "\n    environment:";
            for (name, value) in variables {
                text += &format!("\n      {name}: {}", quoted(&value));
            }
        }
        Ok(text)
    }
}

impl ApptainerArgs {
    pub fn run(self) -> Result {
        print("apptainer-args", self.flags())
    }

    fn flags(&self) -> Result<String> {
        let Plan { mounts, variables } = self.limits.plan(self.name.as_deref())?;
        let mount = |Mount {
                         source,
                         target,
                         is_read_only,
                     }| {
            let access = if is_read_only { "ro" } else { "rw" };
            format!("--bind={source}:{target}:{access}")
        };
        // Apptainer reads a value that has its own `=` as a line of CSV.
        let variable = |(name, value): (_, String)| match value.contains('=') {
            true => format!("--env=\"{name}={value}\""),
            false => format!("--env={name}={value}"),
        };
        let words = mounts.into_iter().map(mount);
        let words = words.chain(variables.into_iter().map(variable));
        Ok(words.collect::<Vec<_>>().join(" "))
    }
}
