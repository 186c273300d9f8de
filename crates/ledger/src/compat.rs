//! Old names, for callers that have not moved yet.

pub use crate::format::ReservationRequest as Wish;
pub use crate::member::AccountId as Seat;
pub use crate::snapshot::AccountReport as SeatReport;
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
) -> crate::error::Result<()> {
    crate::standing::set_standing_group(settings, path, limits, &[])
}
