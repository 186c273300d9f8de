//! One state for all the users of a machine.

use super::{Doorbell, StateDir};
use crate::error::{LedgerError, Result};
use cuota_config::Places;
use cuota_config::users::{self, ROOT};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const TEMPLATE: &str = r#"# cuota's settings for this machine. Check them with: cuota config check
version = 1

# A limit for every user, on each device:
# [users.default]
# max = "50%"

# A group that several users share:
# [groups.lab]
# max = "40GiB"
"#;

/// Makes the shared state folder and, if there is none, a configuration file of comments, on the
/// machine whose root directory is `root`. Running it again is harmless. Running members move over.
pub fn set_up_machine(root: &Path) -> Result<Places> {
    let places = Places::under(root);
    let (state, file) = (&places.machine_state, &places.machine_file);
    if users::current_user() != ROOT {
        return Err(LedgerError::about(
            state,
            "must belong to root; run this with sudo",
        ));
    }
    let at = |path| move |error| LedgerError::io(path, error);
    if !file.exists() {
        make_folder(file.parent().unwrap_or(root), 0o755).map_err(at(file))?;
        fs::write(file, TEMPLATE)
            .and_then(|()| fs::set_permissions(file, Permissions::from_mode(0o644)))
            .map_err(at(file))?;
    }
    if StateDir::find(state, ROOT, None)?.is_none() {
        // Prepared under another name, so that no user can get in before root's own files.
        let draft = state.with_extension("new");
        make_folder(&draft, 0o700).map_err(at(state))?;
        make_roots_files(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o1777))
            .and_then(|()| fs::rename(&draft, state))
            .map_err(at(state))?;
    }
    fs::set_permissions(state, Permissions::from_mode(0o1777)).map_err(at(state))?;
    make_roots_files(state)?;
    Ok(places)
}

fn make_roots_files(path: &Path) -> Result<()> {
    let mut state = StateDir::find_or_make(path, ROOT, None)?;
    state.is_shared = true;
    state.own_dir()?;
    Doorbell::make(&state)
}

/// Makes what is missing of `path`, with modes that do not depend on the umask.
fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    if !path.exists() {
        path.parent()
            .filter(|parent| *parent != Path::new(""))
            .map_or(Ok(()), |parent| make_folder(parent, 0o755))?;
        fs::create_dir(path)?;
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}
