//! What would fault a GPU or corrupt data aborts the process.

use crate::support::*;

#[test]
fn a_kernel_on_freed_memory_faults() {
    aborts(&[], "fault: kernel fill touches 4 bytes", || {
        start();
        let data = get!(cuMemAlloc_v2(512));
        ok!(cuMemFree_v2(data));
        launch(c"fill", 0, &[data, 1, 7]);
    });
}

#[test]
fn a_kernel_on_a_mapping_without_access_faults() {
    aborts(&[], "freed, unmapped or inaccessible", || {
        start();
        launch(c"fill", 0, &[map(create(2 * MIB), 2 * MIB), 1, 7]);
    });
}

#[test]
fn a_kernel_on_another_device_s_memory_faults_once_peer_access_is_off() {
    aborts(&[], "fault: kernel add_constant touches", || {
        let owner = start();
        let data = get!(cuMemAlloc_v2(512));
        get!(cuCtxCreate_v2(0, 1));
        ok!(cuCtxEnablePeerAccess(owner, 0));
        launch(c"fill", 0, &[data, 1, 7]);
        ok!(cuCtxDisablePeerAccess(owner));
        launch(c"add_constant", 0, &[data, 1, 7]);
    });
}

#[test]
fn an_unmap_under_any_pending_kernel_faults() {
    aborts(&[], "while kernel empty is pending on its device", || {
        start();
        let address = map(create(2 * MIB), 2 * MIB);
        launch(c"empty", 0, &[]);
        ok!(cuMemUnmap(address, 2 * MIB));
    });
}

#[test]
fn reusing_bytes_under_another_stream_s_work_faults() {
    aborts(&[], "fault: a memset reuses", || {
        start();
        let data = get!(cuMemAlloc_v2(512));
        launch(c"fill", get!(cuStreamCreate(1)), &[data, 128, 7]);
        ok!(cuMemsetD8_v2(data, 0, 512));
        ok!(cuCtxSynchronize());
    });
}

#[test]
fn freeing_pool_memory_under_pending_work_faults() {
    aborts(&[], "fault: cuMemFree takes away", || {
        start();
        let data = get!(cuMemAllocAsync(512, 0));
        launch(c"fill", 0, &[data, 1, 7]);
        ok!(cuMemFree_v2(data));
    });
}

#[test]
fn a_bad_variable_is_named() {
    aborts(
        &[("CUSIM_DEVICES", "8 gigs")],
        "CUSIM_DEVICES=\"8 gigs\" is not valid",
        || ok!(cuInit(0)),
    );
}

#[test]
fn a_misspelt_entry_point_is_named() {
    aborts(
        &[("CUSIM_FAIL", "cuMemAloc@1")],
        "\"cuMemAloc\" names no entry point",
        || ok!(cuInit(0)),
    );
}
