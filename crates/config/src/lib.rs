//! What a process is told by its environment and by the machine's and the user's files.

pub mod command;
pub mod file;
mod group_path;
mod hami;
mod hints;
mod imposed;
mod limit;
pub mod parse;
mod places;
mod reader;
mod settings;
mod table;
pub mod text;
pub mod users;

pub use file::GroupLimits;
pub use group_path::{GroupKey, GroupPath};
pub use limit::{DeviceInfo, Limit};
pub use places::Places;
pub use settings::{FreeMode, PoolMode, Settings, SettingsError};
pub use text::printable;
pub use users::{Uid, current_user, user_name};
