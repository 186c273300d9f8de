//! How `cuota run` was called, kept for `cuota rerun`.
//!
//! The file is a list of strings that each end in a zero byte: the format's name, the working folder,
//! the number of arguments, the arguments, and then the variables as `NAME=VALUE`.

use crate::error::{Error, Result};
use crate::output;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const FORMAT: &str = "cuota-invocation-1";
const FILE: &str = "invocation";

static OWN_VARIABLES: OnceLock<Vec<(OsString, OsString)>> = OnceLock::new();

/// Call this before anything changes the environment.
pub fn note_own_variables() {
    OWN_VARIABLES.get_or_init(|| std::env::vars_os().collect());
}

pub struct Invocation {
    pub folder: PathBuf,
    /// The command's own name is not among them.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

impl Invocation {
    pub fn save_own(job_folder: &Path) -> io::Result<()> {
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let count = arguments.len().to_string();
        let mut strings: Vec<OsString> =
            vec![FORMAT.into(), std::env::current_dir()?.into(), count.into()];
        strings.extend(arguments);
        let variables = OWN_VARIABLES.get().into_iter().flatten();
        strings.extend(variables.map(|(name, value)| [name.as_os_str(), value].join("=".as_ref())));
        let mut bytes = strings.join("\0".as_ref());
        bytes.push("\0");
        super::log::check_file_size(bytes.len() as u64)?;
        // Half an environment must never be run.
        let draft = job_folder.join("draft");
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o600);
        options.open(&draft)?.write_all(bytes.as_bytes())?;
        fs::rename(draft, job_folder.join(FILE))
    }

    pub fn load(job_folder: &Path) -> Result<Self> {
        let path = job_folder.join(FILE);
        let bytes = fs::read(&path).map_err(Error::at(&path))?;
        let unreadable = || format!("{} is damaged, or of a newer cuota", output::path(&path));
        Self::parse(&bytes).ok_or_else(|| Error::new(unreadable()))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut strings = bytes.strip_suffix(b"\0")?.split(|byte| *byte == 0);
        strings.next().filter(|name| *name == FORMAT.as_bytes())?;
        let owned = |bytes| OsStr::from_bytes(bytes).to_owned();
        let folder = owned(strings.next()?).into();
        let count = str::from_utf8(strings.next()?).ok()?.parse().ok()?;
        let arguments = (0..count).map(|_: usize| strings.next().map(owned));
        let arguments = arguments.collect::<Option<_>>()?;
        let variable = |entry| {
            let entry: &[u8] = entry;
            let at = 1 + entry.iter().skip(1).position(|byte| *byte == b'=')?;
            Some((owned(&entry[..at]), owned(&entry[at + 1..])))
        };
        Some(Self {
            folder,
            arguments,
            variables: strings.map(variable).collect::<Option<_>>()?,
        })
    }
}
