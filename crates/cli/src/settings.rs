//! Settings for the commands that must work whatever is wrong with them, since that is when people look.

use crate::output;
use cuota_config::Settings;

/// Returns what could be understood, and a message for each mistake.
pub fn load() -> (Settings, Vec<String>) {
    let (settings, errors) = Settings::load_with_errors();
    let fatal = |error| format!("{error} (CUDA programs cannot start until this is corrected)");
    let warnings = settings.warnings.iter().cloned();
    let mistakes = errors.into_iter().map(fatal).chain(warnings).collect();
    (settings, mistakes)
}

/// Prints each mistake as a warning.
pub fn load_and_warn() -> Settings {
    let (settings, mistakes) = load();
    mistakes.iter().for_each(output::warn);
    settings
}
