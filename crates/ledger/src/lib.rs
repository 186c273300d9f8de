//! Settings, and the accounts that processes share.

mod group_path;
pub mod settings;
mod text;
mod users;

pub use group_path::GroupPath;
pub use settings::{DeviceInfo, FreeMode, Limit, Places, PoolMode, Settings, SettingsError};
pub use text::printable;
pub use users::{Uid, current_user, user_name};
