//! A small CUDA program, which the doctor starts under a limit.

use crate::devices::cuda::LIBRARY;
use crate::devices::loader::{Library, call};
use crate::error::Result;
use crate::output;
use cuota_policy::Bytes;
use serde::{Deserialize, Serialize};
use std::ffi::c_void;
use std::path::Path;

pub const SMALL: Bytes = Bytes::mib(1);
const OUT_OF_MEMORY: u32 = 2;

/// The hidden subcommand.
#[derive(clap::Args)]
pub struct Args {
    /// In bytes
    limit: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    /// As the program was told it.
    pub total: Bytes,
    pub keeps_bytes: bool,
    /// A block as large as the limit, which cannot fit beside the small one.
    pub is_refused: bool,
}

pub type Outcome = std::result::Result<Findings, String>;

impl Args {
    pub fn run(self) -> Result {
        output::json(&allocate(self.limit))
    }
}

fn allocate(limit: usize) -> Outcome {
    let cuda = Library::open_as_client(Path::new(LIBRARY))?;
    let written: Vec<_> = (0..SMALL.0).map(|index| (index % 251) as u8).collect();
    let (len, mut read) = (written.len(), vec![0; written.len()]);
    let (mut device, mut context, mut free, mut total) = (0, std::ptr::null_mut(), 0, 0);
    let (mut small, mut large) = (0, 0);
    // SAFETY: the types are those of cuda.h, and both buffers have the length given.
    let large = unsafe {
        call!(cuda, c"cuInit", 0 => u32)?;
        call!(cuda, c"cuDeviceGet", &mut device => *mut i32, 0 => i32)?;
        call!(cuda, c"cuDevicePrimaryCtxRetain", &mut context => *mut *mut c_void, device => i32)?;
        call!(cuda, c"cuCtxSetCurrent", context => *mut c_void)?;
        call!(cuda, c"cuMemGetInfo_v2", &mut free => *mut usize, &mut total => *mut usize)?;
        call!(cuda, c"cuMemAlloc_v2", &mut small => *mut u64, len => usize)?;
        call!(cuda, c"cuMemcpyHtoD_v2", small => u64, written.as_ptr() => *const u8, len => usize)?;
        call!(cuda, c"cuMemcpyDtoH_v2", read.as_mut_ptr() => *mut u8, small => u64, len => usize)?;
        call!(cuda, c"cuMemAlloc_v2", &mut large => *mut u64, limit => usize)
    };
    Ok(Findings {
        total: Bytes(total as u64),
        keeps_bytes: read == written,
        is_refused: large.is_err_and(|failure| failure.code == Some(OUT_OF_MEMORY)),
    })
}
