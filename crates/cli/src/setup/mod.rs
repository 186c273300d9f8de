//! `cuota setup`: works out the changes to a machine, and then prints or makes them.

mod mode;
mod step;

use crate::error::{Error, Result};
use crate::library::{self, list};
use crate::output;
use cuota_config::Places;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use step::Step;

/// Only root can change this copy, and it outlasts a virtual environment or a home folder.
/// AppArmor's base profile lets confined programs load from /usr/lib, and not from /usr/local.
const LIBRARY: &str = "/usr/lib/cuota/libcuota.so";

/// Put every program on the machine under cuota, on one ledger (needs root)
///
/// Makes the shared state folder and /etc/cuota/config.toml, and lists a copy of the library in
/// /etc/ld.so.preload, which reaches notebook servers and services too. Running it again is harmless,
/// and renews that copy.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota setup --dry-run            see what would change
  sudo cuota setup --observe-only  count, and refuse nothing
  sudo cuota setup --enforce       then start refusing
  sudo cuota setup --undo")]
pub struct Args {
    /// Make only the shared state folder and a configuration file of comments
    #[arg(long)]
    state_only: bool,
    /// Count programs' memory, and refuse nothing
    #[arg(long, group = "mode")]
    observe_only: bool,
    /// End --observe-only
    #[arg(long, group = "mode")]
    enforce: bool,
    /// Stop preloading and sharing the ledger. The configuration and standing groups are kept
    #[arg(long, group = "mode", conflicts_with = "state_only")]
    undo: bool,
    /// Print the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Set up the machine whose root directory is here, such as an image
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl Args {
    pub fn run(self) -> Result {
        let shown = self.root.canonicalize().map_err(Error::at(&self.root))?;
        let wants_library = !self.state_only && !self.undo;
        let library = wants_library.then(library::bytes).transpose()?;
        let root = match self.dry_run {
            true => shown.as_path(),
            false => enter(&shown)?,
        };
        let steps = match self.undo {
            true => undo_steps(root)?,
            false => self.install_steps(root, library.as_deref())?,
        };
        if steps.is_empty() {
            return output::line("nothing to change");
        }
        for step in &steps {
            if !self.dry_run {
                step.apply()?;
            }
            let would = if self.dry_run { "would " } else { "" };
            // A closed pipe must not leave the machine half set up.
            _ = output::line(format_args!("{would}{}", step.describe(&shown)));
        }
        match self.dry_run || self.state_only {
            true => Ok(()),
            false => output::line("done; programs that are running change when they restart"),
        }
    }

    /// The list of preloads is changed last, so that no program meets a machine that is half set up.
    fn install_steps<'a>(&self, root: &Path, library: Option<&'a [u8]>) -> Result<Vec<Step<'a>>> {
        let places = Places::under(root);
        let wanted = (self.observe_only || self.enforce).then_some(self.observe_only);
        let mut steps = Vec::new();
        if !is_shared(&places) || !places.machine_file.exists() {
            steps.push(Step::Share);
        }
        steps.extend(mode::needed_change(&places, wanted)?.map(Step::Observe));
        if let Some(library) = library {
            if read(&under(root, LIBRARY))? != library {
                steps.push(Step::Install(library));
            }
            steps.extend(edited_preloads(root, Some(Path::new(LIBRARY)))?.map(Step::List));
        }
        Ok(steps)
    }
}

/// Undoing reads no settings, so that it works whatever is wrong with them.
fn undo_steps(root: &Path) -> Result<Vec<Step<'static>>> {
    let places = Places::under(root);
    let steps = [
        edited_preloads(root, None)?.map(Step::Unlist),
        under(root, LIBRARY).exists().then_some(Step::Remove),
        mode::is_marked(&places).then_some(Step::Observe(false)),
        is_shared(&places).then_some(Step::Unshare),
    ];
    Ok(steps.into_iter().flatten().collect())
}

/// Makes `root` this process's root directory, so that no link in an image leads out of it.
fn enter(root: &Path) -> Result<&'static Path> {
    if cuota_config::current_user() != 0 {
        return Err(Error::new(
            "only root can set up the machine; run this with sudo, or add --dry-run",
        ));
    }
    if root != "/" {
        std::os::unix::fs::chroot(root).map_err(Error::at(root))?;
        std::env::set_current_dir("/")?;
    }
    // Every user must be able to reach what is made here.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    Ok(Path::new("/"))
}

/// Returns the new text of the list of preloads, or `None` if it is right already.
fn edited_preloads(root: &Path, library: Option<&Path>) -> Result<Option<Vec<u8>>> {
    let text = read(&under(root, list::MACHINE_LIST))?;
    Ok(Some(list::with_library(&text, library)).filter(|edited| *edited != text))
}

fn is_shared(places: &Places) -> bool {
    let state = places.machine_state.symlink_metadata();
    state.is_ok_and(|state| state.mode() & 0o7777 == 0o1777)
}

fn under(root: &Path, absolute: &str) -> PathBuf {
    root.join(absolute.trim_start_matches('/'))
}

/// A missing file reads as empty.
fn read(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        found => found.map_err(Error::at(path)),
    }
}
