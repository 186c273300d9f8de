//! Resolving, versions, visibility, counts and injected failures.

use crate::support::*;
use std::ffi::CStr;

/// The address and the status.
fn resolve(name: &CStr, version: u64, flags: u64) -> (u64, u32) {
    let (mut address, mut found) = (1_u64, 9_u32);
    ok!(cuGetProcAddress_v2(
        name.as_ptr(),
        &raw mut address,
        version,
        flags,
        &raw mut found
    ));
    (address, found)
}

#[test]
fn the_resolver_picks_by_version_and_stream_flag() {
    passes(&[("CUSIM_DRIVER_VERSION", "12040")], || {
        assert_eq!(resolve(c"cuMemAlloc", 3010, 0), (symbol("cuMemAlloc"), 0));
        assert_eq!(
            resolve(c"cuMemAlloc", 12040, 2),
            (symbol("cuMemAlloc_v2"), 0)
        );
        assert_eq!(
            resolve(c"cuMemcpyHtoD", 7000, 2),
            (symbol("cuMemcpyHtoD_v2_ptds"), 0)
        );
        assert_eq!(
            resolve(c"cuMemcpyHtoD", 7000, 1),
            (symbol("cuMemcpyHtoD_v2"), 0)
        );
        assert_eq!(resolve(c"cuMemCreate", 10010, 0), (0, 2));
        for absent in [c"", c"cuMemAlloc_v2", c"cuCtxRecordEvent"] {
            assert_eq!(resolve(absent, 12040, 0), (0, 1));
        }
        assert_eq!(resolve(c"cuMemcpyHtoD", 6999, 2), (0, 2));
        assert_eq!(resolve(c"cuInit", 12050, 0), (symbol("cuInit"), 0));
        assert_eq!(status!(cuCtxRecordEvent(start(), 0)), NOT_SUPPORTED);
    });
}

#[test]
fn the_old_resolver_reports_a_missing_name_and_a_new_driver_refuses_a_newer_version() {
    passes(&[("CUSIM_DRIVER_VERSION", "13020")], || {
        let mut address = 1_u64;
        let mut ask = |name: &CStr, version: u64| {
            status!(cuGetProcAddress(
                name.as_ptr(),
                &raw mut address,
                version,
                0
            ))
        };
        assert_eq!(
            [ask(c"cuNothing", 13020), ask(c"cuInit", 13021)],
            [500, INVALID_VALUE]
        );
        assert_eq!(address, 1);
    });
}

#[test]
fn visible_devices_are_renumbered_and_an_invalid_entry_ends_the_list() {
    passes(
        &[
            ("CUSIM_DEVICES", "1G,2G,3T"),
            ("CUDA_VISIBLE_DEVICES", "GPU-a2,0,7,1"),
        ],
        || {
            ok!(cuInit(0));
            assert_eq!(get!(cuDeviceGetCount()), 2);
            assert_eq!(
                [get!(cuDeviceTotalMem_v2(0)), get!(cuDeviceTotalMem_v2(1))],
                [3 << 40, 1 << 30]
            );
            ok!(nvmlInit_v2());
            assert_eq!(get!(nvmlDeviceGetCount_v2()), 3);
        },
    );
}

#[test]
fn rules_fail_the_chosen_calls_and_every_call_is_counted() {
    passes(&[("CUSIM_FAIL", "cuInit@1;nvmlInit*@1=9")], || {
        assert_eq!(
            [
                status!(cuInit(0)),
                status!(nvmlInit_v2()),
                status!(nvmlInit_v2())
            ],
            [999, 9, 0]
        );
        start();
        raw!(cusim_fail(c"cuMemAlloc".as_ptr(), 2, 2, 0));
        let outcomes = [(); 4].map(|()| status!(cuMemAlloc_v2([0_u64].as_mut_ptr(), 2 * MIB)));
        assert_eq!(outcomes, [0, OUT_OF_MEMORY, OUT_OF_MEMORY, 0]);
        assert_eq!(used(), CONTEXT + 4 * MIB);
        assert_eq!(
            [
                raw!(cusim_calls(c"cuMemAlloc,cuInit".as_ptr())),
                raw!(cusim_failures())
            ],
            [6, 3]
        );
    });
}

#[test]
fn a_reset_keeps_the_handle_and_drops_only_the_context_s_own_memory() {
    passes(&[], || {
        let context = start();
        let id = || {
            let mut id = 0_u64;
            ok!(cuCtxGetId(context, &raw mut id));
            id
        };
        let before = id();
        get!(cuMemAlloc_v2(8 * MIB));
        create(2 * MIB);
        ok!(cuDevicePrimaryCtxReset(0));
        assert_eq!((status!(cuCtxSynchronize()), used()), (709, 2 * MIB));
        assert_eq!(get!(cuDevicePrimaryCtxRetain(0)), context);
        assert_ne!(id(), before);
    });
}
