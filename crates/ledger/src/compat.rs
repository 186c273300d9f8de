//! Old names, for callers that have not moved yet.

pub use cuota_config::{
    DeviceInfo, FreeMode, GroupKey, GroupLimits, GroupPath, Limit, Places, PoolMode, Settings,
    SettingsError, Uid, current_user, printable, user_name,
};

pub mod settings {
    pub use cuota_config::{file as config, *};
}

pub fn state_path(settings: &Settings) -> &std::path::Path {
    settings.state_path()
}

pub fn set_group(
    settings: &Settings,
    path: &GroupPath,
    limits: GroupLimits,
) -> Result<(), crate::LedgerError> {
    crate::set_standing_group(settings, path, limits, &[])
}
