//! The part of the C API through which a program registers a cache provider.
#![allow(non_camel_case_types)]

use super::api::with_shim;
use crate::process::boundary;
use crate::reclaim::providers;
use crate::shim::providers::Provider;
use cuota_driver::abi::Status;
use cuota_policy::Bytes;
use cuota_policy::providers::{CacheUse, Occasion, Reading};
use std::ffi::{c_int, c_void};
use std::sync::Arc;

/// What a cache provider holds on one device, in bytes. Later releases only add fields at the end.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct cuota_provider_usage_t {
    /// What the program is using.
    pub in_use: u64,
    /// What is kept for reuse.
    pub cached: u64,
    /// The most that `in_use` has been, and the most that the sum of both has been. Leave both 0 if
    /// either is unknown.
    pub peak_in_use: u64,
    pub peak_held: u64,
    /// The most cache that has lain between blocks in use, where a release cannot reach it.
    pub peak_gaps: u64,
}

/// Fills in `usage`, which starts as zeros, and returns 0. Any other result means that there is nothing to say.
pub type cuota_measure_fn = Option<
    unsafe extern "C-unwind" fn(
        data: *mut c_void,
        device: c_int,
        usage: *mut cuota_provider_usage_t,
    ) -> c_int,
>;

/// Frees what is cached on the device, and returns 0. Any other result means that it could not.
pub type cuota_release_fn =
    Option<unsafe extern "C-unwind" fn(data: *mut c_void, device: c_int) -> c_int>;

struct Callbacks {
    measure: cuota_measure_fn,
    release: cuota_release_fn,
    /// The program's pointer, which is only handed back to it.
    data: usize,
}

impl Provider for Callbacks {
    fn measure(&self, device: u32) -> Option<Reading> {
        let (measure, mut usage) = (self.measure?, cuota_provider_usage_t::default());
        let out = &raw mut usage;
        // SAFETY: the program promised at registration that the function may be called like this.
        let call = || unsafe { measure(self.data as *mut c_void, device as c_int, out) };
        (boundary::without_thread_exit(call) == 0).then_some(Reading {
            now: CacheUse {
                tensors: Bytes(usage.in_use),
                cached: Bytes(usage.cached),
            },
            peak_tensors: Bytes(usage.peak_in_use),
            peak_held: Bytes(usage.peak_held),
            peak_gaps: Bytes(usage.peak_gaps),
        })
    }

    fn release(&self, device: u32) -> bool {
        self.release.is_some_and(|release| {
            // SAFETY: as above.
            let call = || unsafe { release(self.data as *mut c_void, device as c_int) };
            boundary::without_thread_exit(call) == 0
        })
    }
}

/// Registers a cache that the program keeps for itself, so that cuota can show it and ask for it back.
///
/// A thread of cuota's calls the two functions, one call at a time, with a context of the device current.
/// They may call the driver, where their cuMemFree does not wait, and must not throw. No call begins
/// during a stream capture, and a capture waits up to five seconds for a release that is under way.
/// With CUOTA_FRAMEWORKS=off they are never called.
///
/// # Safety
/// The functions and `data` stay valid until cuota_unregister_provider has succeeded. `id`, which
/// receives what that call needs, is valid or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuota_register_provider(
    measure: cuota_measure_fn,
    release: cuota_release_fn,
    data: *mut c_void,
    id: *mut u64,
) -> c_int {
    with_shim(|shim| {
        if measure.is_none() || release.is_none() {
            return Err(Status::INVALID_VALUE);
        }
        let data = data as usize;
        let registered = shim.providers.register(Arc::new(Callbacks {
            measure,
            release,
            data,
        }));
        // SAFETY: the caller's promise.
        if let Some(id) = unsafe { id.as_mut() } {
            *id = registered;
        }
        providers::start(shim, || ());
        providers::post(shim, Occasion::Routine);
        Ok(())
    })
}

/// Measures the provider a last time, and removes it. No call to it begins after this. Returns
/// CUDA_ERROR_NOT_READY if one has run for five seconds and has still not returned.
#[unsafe(no_mangle)]
pub extern "C" fn cuota_unregister_provider(id: u64) -> c_int {
    with_shim(|shim| {
        if !shim.providers.is_registered(id) {
            return Err(Status::INVALID_VALUE);
        }
        providers::ask(shim, Occasion::Routine);
        let has_returned = shim.providers.unregister(id);
        has_returned.then_some(()).ok_or(Status::NOT_READY)
    })
}
