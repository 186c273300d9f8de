//! The last error, and the names of errors.

use crate::gate::LAST_ERROR;

macro_rules! errors {
    ($($code:literal $name:ident $text:literal,)*) => {
        /// The name and a description, both terminated.
        fn describe(code: i32) -> [&'static str; 2] {
            match code {
                $($code => [concat!(stringify!($name), "\0"), concat!($text, "\0")],)*
                _ => ["unrecognized error code\0"; 2],
            }
        }
    };
}

// Those that this library or the simulated driver can return.
errors! {
    0 cudaSuccess "no error",
    1 cudaErrorInvalidValue "invalid argument",
    2 cudaErrorMemoryAllocation "out of memory",
    3 cudaErrorInitializationError "initialization error",
    4 cudaErrorCudartUnloading "driver shutting down",
    9 cudaErrorInvalidConfiguration "invalid configuration argument",
    12 cudaErrorInvalidPitchValue "invalid pitch argument",
    13 cudaErrorInvalidSymbol "invalid device symbol",
    20 cudaErrorInvalidChannelDescriptor "invalid channel descriptor",
    21 cudaErrorInvalidMemcpyDirection "invalid copy direction",
    35 cudaErrorInsufficientDriver "the driver is missing, or older than the runtime",
    36 cudaErrorCallRequiresNewerDriver "the call needs a newer driver",
    46 cudaErrorDevicesUnavailable "the device is unavailable",
    52 cudaErrorMissingConfiguration "the launch has no configuration",
    98 cudaErrorInvalidDeviceFunction "invalid device function",
    100 cudaErrorNoDevice "no CUDA-capable device is detected",
    101 cudaErrorInvalidDevice "invalid device ordinal",
    200 cudaErrorInvalidKernelImage "invalid kernel image",
    201 cudaErrorDeviceUninitialized "invalid device context",
    205 cudaErrorMapBufferObjectFailed "mapping failed",
    209 cudaErrorNoKernelImageForDevice "no kernel image suits the device",
    215 cudaErrorUnsupportedLimit "the device has no such limit",
    217 cudaErrorPeerAccessUnsupported "the devices cannot reach each other",
    218 cudaErrorInvalidPtx "invalid PTX",
    301 cudaErrorFileNotFound "file not found",
    304 cudaErrorOperatingSystem "a system call failed",
    400 cudaErrorInvalidResourceHandle "invalid resource handle",
    401 cudaErrorIllegalState "the resource is in the wrong state",
    500 cudaErrorSymbolNotFound "named symbol not found",
    600 cudaErrorNotReady "device not ready",
    700 cudaErrorIllegalAddress "illegal memory access",
    701 cudaErrorLaunchOutOfResources "the launch needs too many resources",
    704 cudaErrorPeerAccessAlreadyEnabled "peer access is already enabled",
    705 cudaErrorPeerAccessNotEnabled "peer access is not enabled",
    708 cudaErrorSetOnActiveProcess "the primary context is active",
    709 cudaErrorContextIsDestroyed "context is destroyed",
    712 cudaErrorHostMemoryAlreadyRegistered "the host memory is already registered",
    713 cudaErrorHostMemoryNotRegistered "the host memory is not registered",
    719 cudaErrorLaunchFailure "a kernel failed",
    800 cudaErrorNotPermitted "operation not permitted",
    801 cudaErrorNotSupported "operation not supported",
    802 cudaErrorSystemNotReady "the system is not ready",
    900 cudaErrorStreamCaptureUnsupported "not permitted during a stream capture",
    901 cudaErrorStreamCaptureInvalidated "an earlier error ended the capture",
    902 cudaErrorStreamCaptureMerge "two captures would merge",
    903 cudaErrorStreamCaptureUnmatched "the capture began in another stream",
    904 cudaErrorStreamCaptureUnjoined "the capture has a fork that was not joined",
    905 cudaErrorStreamCaptureIsolation "a dependency would cross the capture's boundary",
    906 cudaErrorStreamCaptureImplicit "the legacy stream would depend on a capturing stream",
    907 cudaErrorCapturedEvent "the event was last recorded in a capturing stream",
    908 cudaErrorStreamCaptureWrongThread "the capture began in another thread",
    910 cudaErrorGraphExecUpdateFailure "the graph cannot be updated in place",
    999 cudaErrorUnknown "unknown error",
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: i32) -> *const u8 {
    describe(code)[0].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: i32) -> *const u8 {
    describe(code)[1].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> i32 {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> i32 {
    LAST_ERROR.get()
}
