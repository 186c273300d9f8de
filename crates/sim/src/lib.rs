//! A simulated `libcuda.so.1`. `docs/simulator.md` describes what it models.
//!
//! Each module holds one part of the driver: its share of the `State`, then its entry points. One lock guards the
//! state, and is let go during every wait.

#[macro_use]
mod entry;

mod checkpoint;
mod context;
mod control;
mod device;
mod error;
mod gate;
mod green;
mod limits;
mod memory;
mod primary;
mod resolve;
mod state;
mod thread;
mod unsupported;
mod work;

/// What nearly every module needs.
mod prelude {
    pub(crate) use crate::error::{Error, Result, ensure, fault};
    pub(crate) use crate::state::{Driver, Handle, State, register, unique};
    pub use cuota_sim_machine::abi::{In, Out};
    pub use cuota_sim_machine::settings::settings;
    pub use cuota_sim_machine::{HOST, KIB, MIB, PLACES};
    pub use std::collections::BTreeMap;
    pub use std::ffi::c_char;
    pub use std::rc::Rc;
    pub use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
}
