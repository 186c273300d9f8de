//! `CUresult`, and faults.

use crate::prelude::*;
use cuota_sim_machine::abi::Null;

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Error(pub i32);

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        impl Error {
            $(pub const $name: Self = Self($code);)*

            /// The name and a description, both terminated.
            fn describe(self) -> Option<[&'static str; 2]> {
                match self {
                    Self(0) => Some(["CUDA_SUCCESS\0", "no error\0"]),
                    $(Self::$name => Some([concat!("CUDA_ERROR_", stringify!($name), "\0"), concat!($text, "\0")]),)*
                    _ => None,
                }
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1, "invalid argument";
    OUT_OF_MEMORY = 2, "out of memory";
    NOT_INITIALIZED = 3, "the driver is not initialized";
    DEINITIALIZED = 4, "the driver is shutting down";
    DEVICE_UNAVAILABLE = 46, "the device is unavailable";
    NO_DEVICE = 100, "no CUDA-capable device is detected";
    INVALID_DEVICE = 101, "invalid device ordinal";
    INVALID_IMAGE = 200, "invalid kernel image";
    INVALID_CONTEXT = 201, "invalid device context";
    MAP_FAILED = 205, "mapping failed";
    NO_BINARY_FOR_GPU = 209, "no kernel image suits the device";
    UNSUPPORTED_LIMIT = 215, "the device has no such limit";
    INVALID_PTX = 218, "invalid PTX";
    FILE_NOT_FOUND = 301, "file not found";
    OPERATING_SYSTEM = 304, "a system call failed";
    INVALID_HANDLE = 400, "invalid resource handle";
    ILLEGAL_STATE = 401, "the resource is in the wrong state";
    NOT_FOUND = 500, "not found";
    NOT_READY = 600, "work is still pending";
    ILLEGAL_ADDRESS = 700, "illegal memory access";
    PEER_ACCESS_ALREADY_ENABLED = 704, "peer access is already enabled";
    PEER_ACCESS_NOT_ENABLED = 705, "peer access is not enabled";
    PRIMARY_CONTEXT_ACTIVE = 708, "the primary context is active";
    CONTEXT_IS_DESTROYED = 709, "the context is destroyed";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "the host memory is already registered";
    HOST_MEMORY_NOT_REGISTERED = 713, "the host memory is not registered";
    LAUNCH_FAILED = 719, "a kernel failed";
    NOT_PERMITTED = 800, "operation not permitted";
    NOT_SUPPORTED = 801, "operation not supported";
    SYSTEM_NOT_READY = 802, "the system is not ready";
    STREAM_CAPTURE_UNSUPPORTED = 900, "not permitted during a stream capture";
    STREAM_CAPTURE_INVALIDATED = 901, "an earlier error ended the capture";
    STREAM_CAPTURE_MERGE = 902, "two captures would merge";
    STREAM_CAPTURE_UNMATCHED = 903, "the capture began in another stream";
    STREAM_CAPTURE_UNJOINED = 904, "the capture has a fork that was not joined";
    STREAM_CAPTURE_ISOLATION = 905, "a dependency would cross the capture's boundary";
    STREAM_CAPTURE_IMPLICIT = 906, "the legacy stream would depend on a capturing stream";
    CAPTURED_EVENT = 907, "the event was last recorded in a capturing stream";
    STREAM_CAPTURE_WRONG_THREAD = 908, "the capture began in another thread";
    GRAPH_EXEC_UPDATE_FAILURE = 910, "the executable graph cannot be updated";
    UNKNOWN = 999, "unknown error";
}

impl From<Null> for Error {
    fn from(_: Null) -> Self {
        Self::INVALID_VALUE
    }
}

#[inline(always)]
pub fn status(result: Result) -> i32 {
    result.err().map_or(0, |error| error.0)
}

pub fn ensure(condition: bool, otherwise: Error) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Ends the process over what would fault a GPU or corrupt data.
macro_rules! fault {
    ($($message:tt)*) => {
        cuota_sim_machine::abort(format_args!("fault: {}", format_args!($($message)*)))
    };
}
pub(crate) use fault;

fn set_description(code: i32, part: usize, out: Out<*const u8>) -> Result {
    out.offer(std::ptr::null());
    out.set(Error(code).describe().ok_or(Error::INVALID_VALUE)?[part].as_ptr())
}

entries! { anytime:
    [cuGetErrorName 6000] fn(_, code: i32, out: Out<*const u8>) {
        set_description(code, 0, out)
    }

    [cuGetErrorString 6000] fn(_, code: i32, out: Out<*const u8>) {
        set_description(code, 1, out)
    }
}
