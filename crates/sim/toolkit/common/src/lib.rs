//! What the simulated CUDA runtime, cuBLAS and cuDNN share. `docs/frameworks.md` describes them.
//!
//! They are ordinary clients of the public driver API, so a preloaded library sees their calls as it sees those of
//! NVIDIA's. Each library links its own copy of this crate, and so starts the driver by itself.

pub mod blas;
pub mod context;
pub mod driver;
pub mod export;
pub mod kernel;
pub mod objects;

pub use cuota_sim_machine::abi::{In, Null, Out};

/// A handle or an address that is only passed on.
pub type Handle = usize;

/// A `cudaError_t`. Since CUDA 10.1 a `CUresult` has the number of the runtime's error of the same meaning.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Error(pub i32);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const INVALID_CONFIGURATION: Self = Self(9);
    pub const INVALID_PITCH_VALUE: Self = Self(12);
    pub const INVALID_SYMBOL: Self = Self(13);
    pub const INVALID_CHANNEL_DESCRIPTOR: Self = Self(20);
    pub const INVALID_MEMCPY_DIRECTION: Self = Self(21);
    pub const INSUFFICIENT_DRIVER: Self = Self(35);
    pub const CALL_REQUIRES_NEWER_DRIVER: Self = Self(36);
    pub const MISSING_CONFIGURATION: Self = Self(52);
    pub const INVALID_DEVICE_FUNCTION: Self = Self(98);
    pub const INVALID_HANDLE: Self = Self(400);
    pub const NOT_READY: Self = Self(600);
    pub const NOT_SUPPORTED: Self = Self(801);

    /// For `map_err`, where the runtime has a more exact error than the driver's.
    pub fn replace(self, general: Self, exact: Self) -> Self {
        if self == general { exact } else { self }
    }
}

impl From<Null> for Error {
    fn from(_: Null) -> Self {
        Self::INVALID_VALUE
    }
}

pub fn ensure<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}
