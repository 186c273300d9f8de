//! `cublasStatus_t` and the version, which cuBLAS and cuBLASLt share.

use crate::{Error, Null, Result, export};

#[derive(Clone, Copy)]
pub struct Status(i32);

impl Status {
    pub const NOT_INITIALIZED: Self = Self(1);
    pub const ALLOC_FAILED: Self = Self(3);
    pub const INVALID_VALUE: Self = Self(7);
    pub const EXECUTION_FAILED: Self = Self(13);
    pub const NOT_SUPPORTED: Self = Self(15);
}

impl From<Null> for Status {
    fn from(_: Null) -> Self {
        Self::INVALID_VALUE
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        if error == Error::OUT_OF_MEMORY {
            Self::ALLOC_FAILED
        } else {
            Self::EXECUTION_FAILED
        }
    }
}

/// The gate for `exports!`.
pub fn status(_symbol: &str, body: impl FnOnce() -> Result<(), Status>) -> i32 {
    body().err().map_or(0, |status| status.0)
}

/// The function for `lacking!`.
pub fn fail(symbol: &'static str) -> i32 {
    export::report_lack(symbol);
    Status::NOT_SUPPORTED.0
}

pub fn name(status: i32) -> *const std::ffi::c_char {
    let name = match status {
        0 => c"CUBLAS_STATUS_SUCCESS",
        1 => c"CUBLAS_STATUS_NOT_INITIALIZED",
        3 => c"CUBLAS_STATUS_ALLOC_FAILED",
        7 => c"CUBLAS_STATUS_INVALID_VALUE",
        13 => c"CUBLAS_STATUS_EXECUTION_FAILED",
        15 => c"CUBLAS_STATUS_NOT_SUPPORTED",
        _ => c"unknown status",
    };
    name.as_ptr()
}

/// The major, minor and patch level of the release whose headers the libraries follow.
pub const fn release(is_12: bool) -> [i32; 3] {
    if is_12 { [12, 9, 1] } else { [13, 4, 0] }
}
