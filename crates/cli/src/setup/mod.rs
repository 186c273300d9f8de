//! `cuota setup`: works out the changes to a machine, and then prints or makes them.

mod mode;
mod step;

use crate::error::{Error, Result};
use crate::library::{self, list};
use crate::output;
use cuota_ledger::Places;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use step::Step;

/// A copy that only root can change, and that outlasts a virtual environment or a home folder.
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
    /// Have programs count their memory and never be refused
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
            true => undoing(root)?,
            false => self.installing(root, library.as_deref())?,
        };
        if steps.is_empty() {
            return output::line("nothing to change");
        }
        for step in &steps {
            if !self.dry_run {
                step.take()?;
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

    /// The list comes last, so that no program meets a machine that is half set up.
    fn installing<'a>(&self, root: &Path, library: Option<&'a [u8]>) -> Result<Vec<Step<'a>>> {
        let places = Places::under(root);
        let wanted = (self.observe_only || self.enforce).then_some(self.observe_only);
        let mut steps = Vec::new();
        if !is_shared(&places) || !places.machine_file.exists() {
            steps.push(Step::Share);
        }
        steps.extend(mode::check_and_change(&places, wanted)?.map(Step::Observe));
        if let Some(library) = library {
            if read(&under(root, LIBRARY))? != library {
                steps.push(Step::Install(library));
            }
            steps.extend(relisting(root, Some(Path::new(LIBRARY)))?.map(Step::List));
        }
        Ok(steps)
    }
}

/// It reads no settings, so that it works whatever is wrong with them.
fn undoing(root: &Path) -> Result<Vec<Step<'static>>> {
    let places = Places::under(root);
    let steps = [
        relisting(root, None)?.map(Step::Unlist),
        under(root, LIBRARY).exists().then_some(Step::Remove),
        mode::is_marked(&places).then_some(Step::Observe(false)),
        is_shared(&places).then_some(Step::Unshare),
    ];
    Ok(steps.into_iter().flatten().collect())
}

/// Makes `root` this process's root directory, so that no link in an image leads out of it.
fn enter(root: &Path) -> Result<&'static Path> {
    if cuota_ledger::current_user() != 0 {
        return Err(Error::new(
            "only root can set up the machine; run this with sudo, or add --dry-run",
        ));
    }
    if root != "/" {
        std::os::unix::fs::chroot(root).map_err(Error::at(root))?;
        std::env::set_current_dir("/")?;
    }
    // SAFETY: `umask` cannot fail. Every user must be able to reach what is made here.
    unsafe { libc::umask(0o022) };
    Ok(Path::new("/"))
}

/// The list's new text, unless it is right already.
fn relisting(root: &Path, library: Option<&Path>) -> Result<Option<Vec<u8>>> {
    let text = read(&under(root, list::MACHINE_LIST))?;
    Ok(Some(list::naming(&text, library)).filter(|edited| *edited != text))
}

fn is_shared(places: &Places) -> bool {
    let state = places.machine_state.symlink_metadata();
    state.is_ok_and(|state| state.mode() & 0o7777 == 0o1777)
}

fn under(root: &Path, absolute: &str) -> PathBuf {
    root.join(absolute.trim_start_matches('/'))
}

/// A file that is not there is an empty one.
fn read(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        found => found.map_err(Error::at(path)),
    }
}
