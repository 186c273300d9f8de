//! The driver crate's calls with plain integers for handles, for the modules that do not yet use the typed
//! ones. These functions are not sound: each trusts its caller as the unsafe one behind it would.
//! New code uses `cuota_driver`.

#![allow(clippy::undocumented_unsafe_blocks)]

pub mod abi {
    pub use cuota_driver::abi::{
        Handle as CuContext, Handle as CuEvent, Handle as CuGraph, Handle as CuGraphNode,
        Handle as CuPool, Handle as CuStream, Handle as NvmlDevice, *,
    };
}

pub mod table {
    pub use cuota_driver::dl::Function;
    pub use cuota_driver::table::*;

    #[allow(dead_code, non_snake_case, clippy::too_many_arguments)]
    pub mod real {
        use crate::abi::{nvml::*, *};
        use std::ffi::c_char;

        macro_rules! functions {
            ($($_safe:tt $_kind:ident $arguments:tt [$($symbol:ident $_since:literal)+] $_handler:tt;)*) => {
                $($(functions!(@one $symbol $arguments);)+)*
            };
            (@one $symbol:ident ($($argument:ident: $type:ty),*)) => {
                #[inline]
                pub fn $symbol($($argument: $type),*) -> Status {
                    unsafe { cuota_driver::invoke!($symbol($($argument: $type),*)) }
                }
            };
        }
        cuota_driver::entry_points!(functions);
    }
}

/// Defines functions that pass their first argument on as a typed handle.
macro_rules! with_raw_handle {
    ($($module:ident::$name:ident($type:ident $(, $argument:ident: $other:ty)*) $(.$convert:ident($($how:expr)?))? -> $result:ty;)*) => {$(
        pub fn $name(handle: usize $(, $argument: $other)*) -> $result {
            let handle = unsafe { cuota_driver::abi::$type::from_raw(handle) };
            cuota_driver::$module::$name(handle $(, $argument)*) $(.$convert($($how)?))?
        }
    )*};
}

pub mod cuda {
    pub use cuota_driver::abi::ask;
    use cuota_driver::abi::{CuContext, CuEvent, CuStream, Handle, Outcome};
    pub use cuota_driver::cuda::*;

    pub const PER_THREAD_STREAM: Handle = CuStream::PER_THREAD.raw();

    with_raw_handle! {
        cuda::explicit_stream(CuStream, per_thread: bool).raw() -> Handle;
        cuda::is_capturing(CuStream) -> Outcome<bool>;
        cuda::stream_context(CuStream).map(CuContext::raw) -> Outcome<Handle>;
    }

    #[inline]
    pub fn current_context() -> Outcome<Handle> {
        cuota_driver::cuda::current_context().map(CuContext::raw)
    }

    pub fn within<T>(context: Handle, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        cuota_driver::cuda::within(unsafe { CuContext::from_raw(context) }, work)
    }

    pub fn new_event() -> Outcome<Handle> {
        cuota_driver::cuda::new_event().map(CuEvent::raw)
    }
}

pub mod nvml {
    use cuota_driver::abi::{Handle, NvmlDevice, nvml::ProcessV2};
    pub use cuota_driver::nvml::*;
    use cuota_policy::{Bytes, DeviceId};

    with_raw_handle! {
        nvml::uuid(NvmlDevice) -> Option<DeviceId>;
        nvml::memory(NvmlDevice) -> Option<(Bytes, Bytes)>;
        nvml::compute_processes(NvmlDevice) -> Option<Vec<ProcessV2>>;
        nvml::has_mps_clients(NvmlDevice) -> bool;
    }

    pub fn device(id: DeviceId) -> Option<Handle> {
        cuota_driver::nvml::device(id).map(NvmlDevice::raw)
    }
}
