//! `cudnnStatus_t`.

use cuota_sim_toolkit::{Error, Null, Out};
use std::ffi::c_char;

#[derive(Clone, Copy)]
pub struct Status(pub i32);

pub type Result<T = ()> = std::result::Result<T, Status>;

impl Status {
    pub const NOT_INITIALIZED: Self = Self(1001);
    pub const BAD_PARAM: Self = Self(2000);
    pub const NOT_SUPPORTED: Self = Self(3000);
    const EXECUTION_FAILED: Self = Self(5000);
}

impl From<Null> for Status {
    fn from(_: Null) -> Self {
        Self::BAD_PARAM
    }
}

impl From<Error> for Status {
    fn from(_: Error) -> Self {
        Self::EXECUTION_FAILED
    }
}

/// The gate for `exports!`.
pub fn status(_symbol: &str, body: impl FnOnce() -> Result) -> i32 {
    body().err().map_or(0, |status| status.0)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetErrorString(status: i32) -> *const c_char {
    let name = match status {
        0 => c"CUDNN_STATUS_SUCCESS",
        1001 => c"CUDNN_STATUS_NOT_INITIALIZED",
        2000 => c"CUDNN_STATUS_BAD_PARAM",
        3000 => c"CUDNN_STATUS_NOT_SUPPORTED",
        5000 => c"CUDNN_STATUS_EXECUTION_FAILED",
        _ => c"CUDNN_UNKNOWN_STATUS",
    };
    name.as_ptr()
}

/// No error has more to say than its status.
#[unsafe(no_mangle)]
extern "C" fn cudnnGetLastErrorString(out: Out<u8>, room: usize) {
    _ = out.set_text::<Null>("", room);
}
