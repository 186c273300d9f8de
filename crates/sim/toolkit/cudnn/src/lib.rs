//! A simulated `libcudnn`. Each computation needs no workspace, queues an empty kernel on the handle's stream and
//! succeeds.

mod backend;
mod handle;
mod lacking;
mod operations;
mod recurrent;
mod status;
mod tensor;

/// What nearly every module needs.
mod prelude {
    pub(crate) use crate::status::{Result, Status, status};
    pub use cuota_sim_toolkit::objects::Objects;
    pub use cuota_sim_toolkit::{Handle, In, Out, ensure, exports};
}
