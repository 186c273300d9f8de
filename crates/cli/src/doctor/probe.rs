//! A small CUDA program, which the doctor starts under a limit.

use crate::devices::cuda::LIBRARY;
use crate::devices::{failed, load};
use crate::error::Result;
use crate::output;
use cuota_driver::abi::{Status, ask};
use cuota_driver::{cuda, real};
use cuota_policy::Bytes;
use serde::{Deserialize, Serialize};
use std::path::Path;

pub const SMALL: Bytes = Bytes::mib(1);

/// The hidden subcommand.
#[derive(clap::Args)]
pub struct Args {
    /// In bytes
    limit: u64,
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

fn allocate(limit: u64) -> Outcome {
    // The calls go through the preloaded library, as any program's do.
    let _driver = load(Path::new(LIBRARY))?;
    real::cuInit(0).ok().map_err(failed("cuInit"))?;
    let device = ask(|out| real::cuDeviceGet(out, 0)).map_err(failed("cuDeviceGet"))?;
    let context = ask(|out| real::cuDevicePrimaryCtxRetain(out, device));
    let context = context.map_err(failed("cuDevicePrimaryCtxRetain"))?;
    real::cuCtxSetCurrent(context)
        .ok()
        .map_err(failed("cuCtxSetCurrent"))?;
    let (_, total) = cuda::memory().map_err(failed("cuMemGetInfo_v2"))?;
    let alloc = |size| ask(|out| real::cuMemAlloc_v2(out, size));
    let small = alloc(SMALL.0).map_err(failed("cuMemAlloc_v2"))?;
    let written: Vec<_> = (0..SMALL.0).map(|index| (index % 251) as u8).collect();
    let mut read = vec![0; written.len()];
    cuda::copy_to_device(small, &written).map_err(failed("cuMemcpyHtoD_v2"))?;
    cuda::copy_from_device(&mut read, small).map_err(failed("cuMemcpyDtoH_v2"))?;
    Ok(Findings {
        total,
        keeps_bytes: read == written,
        is_refused: alloc(limit) == Err(Status::OUT_OF_MEMORY),
    })
}
