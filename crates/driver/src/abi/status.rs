//! Result codes.

use cudarc::driver::sys::CUresult;

/// A `CUresult` or an `nvmlReturn_t`. Zero is success in both.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Status(pub u32);

pub type Outcome<T = ()> = Result<T, Status>;

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_VALUE: Self = Self(CUresult::CUDA_ERROR_INVALID_VALUE as u32);
    pub const OUT_OF_MEMORY: Self = Self(CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32);
    pub const NOT_INITIALIZED: Self = Self(CUresult::CUDA_ERROR_NOT_INITIALIZED as u32);
    pub const DEINITIALIZED: Self = Self(CUresult::CUDA_ERROR_DEINITIALIZED as u32);
    pub const NO_DEVICE: Self = Self(CUresult::CUDA_ERROR_NO_DEVICE as u32);
    pub const INVALID_DEVICE: Self = Self(CUresult::CUDA_ERROR_INVALID_DEVICE as u32);
    pub const INVALID_CONTEXT: Self = Self(CUresult::CUDA_ERROR_INVALID_CONTEXT as u32);
    pub const OPERATING_SYSTEM: Self = Self(CUresult::CUDA_ERROR_OPERATING_SYSTEM as u32);
    pub const NOT_READY: Self = Self(CUresult::CUDA_ERROR_NOT_READY as u32);
    pub const NOT_REGISTERED: Self = Self(CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED as u32);
    pub const NOT_SUPPORTED: Self = Self(CUresult::CUDA_ERROR_NOT_SUPPORTED as u32);
    pub const CAPTURE_UNSUPPORTED: Self =
        Self(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as u32);
    pub const UNKNOWN: Self = Self(CUresult::CUDA_ERROR_UNKNOWN as u32);

    pub const NVML_UNINITIALIZED: Self = Self(1);
    pub const NVML_INVALID_ARGUMENT: Self = Self(2);
    pub const NVML_INSUFFICIENT_SIZE: Self = Self(7);
    pub const NVML_LIBRARY_NOT_FOUND: Self = Self(12);
    pub const NVML_FUNCTION_NOT_FOUND: Self = Self(13);

    #[inline]
    pub fn ok(self) -> Outcome {
        if self == Self::SUCCESS {
            Ok(())
        } else {
            Err(self)
        }
    }

    #[inline]
    pub fn succeeded(self) -> bool {
        self == Self::SUCCESS
    }
}

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        outcome.err().unwrap_or(Self::SUCCESS)
    }
}
