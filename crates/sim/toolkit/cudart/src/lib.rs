//! A simulated `libcudart`: the public Runtime API, over the driver API. This source is built once for CUDA 12 and
//! once for CUDA 13.

#[macro_use]
mod gate;

mod array;
mod copy;
mod device;
mod error;
mod graph;
mod lacking;
mod launch;
mod memory;
mod properties;
mod registry;
mod stream;
mod version;

/// What nearly every module needs.
mod prelude {
    pub(crate) use crate::gate::{anytime, in_context, started};
    pub use cuota_sim_toolkit::driver::fetch;
    pub use cuota_sim_toolkit::{Error, Handle, In, Out, Result, context, driver, ensure, exports};
}
