//! A process's settings, read from its environment and from the machine's and the user's files.
//!
//! A new variable is a row in `table.rs` and one in `docs/settings.md`. If users must not be able to
//! loosen what the machine's file sets for it, it also needs a line in `settings/imposed.rs`.

pub mod command;
pub mod file;
mod group_path;
mod hami;
mod limit;
pub mod parse;
mod places;
mod settings;
mod table;
pub mod text;
pub mod users;

pub use file::GroupLimits;
pub use group_path::{GroupKey, GroupPath};
pub use limit::{DeviceInfo, Limit};
pub use places::Places;
pub use settings::{Settings, SettingsError};
pub use table::{FreeMode, PoolMode, Values};
pub use text::printable;
pub use users::{Uid, current_user, user_name};
