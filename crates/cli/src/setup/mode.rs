//! Observe-only mode: one marked line of the machine's configuration file.

use crate::error::{Error, Result};
use crate::output;
use cuota_config::{Places, Settings};
use std::path::Path;

/// This line goes first in the file, where a key is a default whatever tables follow.
const LINE: &str = "observe_only = true  # until: sudo cuota setup --enforce";

fn is_ours(line: &str) -> bool {
    line.trim_start_matches('\u{feff}').trim() == LINE
}

pub fn is_marked(places: &Places) -> bool {
    std::fs::read_to_string(&places.machine_file).is_ok_and(|text| text.lines().any(is_ours))
}

/// Returns the file's text, with or without the line.
pub fn edited(file: &Path, on: bool) -> Result<String> {
    let text =
        String::from_utf8(super::read(file)?).map_err(|_| by_hand(file, "is not UTF-8", on))?;
    let lines = text.trim_start_matches('\u{feff}').split_inclusive('\n');
    let rest: String = lines.filter(|line| !is_ours(line)).collect();
    Ok(if on { format!("{LINE}\n{rest}") } else { rest })
}

/// Returns `wanted` if that is a change. A mistake in the file is an error here, because it would
/// otherwise fail every CUDA program on the machine.
pub fn needed_change(places: &Places, wanted: Option<bool>) -> Result<Option<bool>> {
    let file = &places.machine_file;
    let now = Settings::resolve(places.clone(), &[], &[])?.observe_only;
    let Some(on) = wanted.filter(|on| *on != now) else {
        return Ok(None);
    };
    // Another setting of the mode in the file would clash with the line, or remain after its removal.
    let text = edited(file, false)?.to_lowercase().replace('-', "_");
    let mut defaults = true;
    for line in text.lines().map(str::trim) {
        if line.starts_with('[') {
            defaults = line.trim_start_matches(['[', ' ']).starts_with("default");
        } else if defaults && !line.starts_with('#') && line.contains("observe_only") {
            return Err(by_hand(file, "has a line of its own for the mode", on));
        }
    }
    Ok(Some(on))
}

fn by_hand(file: &Path, reason: &str, on: bool) -> Error {
    Error::new(format_args!(
        "{} {reason}; set observe_only = {on} there by hand",
        output::path(file)
    ))
}
