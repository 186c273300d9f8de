//! Handles, and the version.

use crate::prelude::*;
use cuota_sim_toolkit::{context, export, kernel};

/// Frameworks refuse a minor version below the one that they were built with, so this is the highest.
const RELEASE: [i32; 3] = [9, 99, 0];
const OLDEST_CUDA: i32 = 12;

/// The stream of each handle.
static STREAMS: Objects<Handle> = Objects::empty();

pub fn compute(handle: Handle) -> Result {
    Ok(kernel::launch_empty(
        STREAMS.with(handle, |stream| *stream)?,
    )?)
}

exports! { status:
    [cudnnCreate] fn(out: Out<Handle>) {
        context::start(OLDEST_CUDA).and_then(|()| context::ensure_current()).map_err(|_| Status::NOT_INITIALIZED)?;
        out.fill(|| Ok(STREAMS.add(0)))
    }

    [cudnnDestroy] fn(handle: Handle) {
        Ok(STREAMS.remove(handle)?)
    }

    [cudnnSetStream] fn(handle: Handle, stream: Handle) {
        Ok(STREAMS.with(handle, |known| *known = stream)?)
    }

    [cudnnGetStream] fn(handle: Handle, out: Out<Handle>) {
        out.set(STREAMS.with(handle, |stream| *stream)?)
    }

    [cudnnGetProperty] fn(which: u32, out: Out<i32>) {
        out.set(export::property(RELEASE, which)?)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetVersion() -> usize {
    export::version(RELEASE) as usize
}

/// One library serves programs of both major versions, so it claims whatever the driver supports.
#[unsafe(no_mangle)]
extern "C" fn cudnnGetCudartVersion() -> usize {
    context::driver_version() as usize
}
