//! Versions, and the driver's entry points.

use crate::gate::VERSION;
use crate::prelude::*;
use cuota_sim_toolkit::driver::{PER_THREAD, look_up};
use std::ffi::c_char;

const DEFAULT_FLAG: u64 = 0;
const PER_THREAD_FLAG: u64 = 2;

fn entry_point(
    name: *const c_char,
    out: Out<usize>,
    version: i32,
    flags: u64,
    status: Out<u32>,
) -> Result {
    let is_per_thread = flags == DEFAULT_FLAG && PER_THREAD.get();
    let (address, found) = look_up(
        name,
        version,
        if is_per_thread {
            PER_THREAD_FLAG
        } else {
            flags
        },
    )?;
    status.offer(found);
    out.set(address)
}

exports! { anytime:
    [cudaRuntimeGetVersion] fn(out: Out<i32>) {
        out.set(VERSION)
    }

    [cudaDriverGetVersion] fn(out: Out<i32>) {
        out.set(context::driver_version())
    }
}

exports! { started:
    [cudaGetDriverEntryPoint _ptsz] fn(name: *const c_char, out: Out<usize>, flags: u64, status: Out<u32>) {
        entry_point(name, out, VERSION.min(context::driver_version()), flags, status)
    }

    [cudaGetDriverEntryPointByVersion _ptsz]
    fn(name: *const c_char, out: Out<usize>, version: i32, flags: u64, status: Out<u32>) {
        entry_point(name, out, version, flags, status)
    }
}
