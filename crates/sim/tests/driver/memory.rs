//! What each allocator costs.

use crate::support::*;

#[test]
fn small_blocks_share_pages_and_large_ones_are_rounded() {
    passes(&[("CUSIM_DEVICES", "72MiB")], || {
        start();
        let small = [1, 513, MIB].map(|size| get!(cuMemAlloc_v2(size)));
        assert_eq!(
            [small[1] - small[0], small[2] - small[1], used() - CONTEXT],
            [512, 1024, 2 * MIB]
        );
        let large = get!(cuMemAlloc_v2(4 * MIB + 1));
        assert_eq!(
            status!(cuMemAlloc_v2([0_u64].as_mut_ptr(), MIB)),
            OUT_OF_MEMORY
        );
        assert_eq!(status!(cuMemFree_v2(large + 512)), INVALID_VALUE);
        ok!(cuMemFree_v2(small[1]));
        assert_eq!(get!(cuMemAlloc_v2(1024)), small[1]);
        small
            .into_iter()
            .chain([large])
            .for_each(|address| ok!(cuMemFree_v2(address)));
        assert_eq!([used(), raw!(cusim_peak(0))], [CONTEXT, 72 * MIB]);
    });
}

#[test]
fn modules_stacks_arrays_and_narrow_pointers_cost_memory() {
    passes(&[], || {
        start();
        load(".visible .global .align 4 .b8 ballast[33554432];");
        assert_eq!(used(), CONTEXT + 32 * MIB);
        let out = get!(cuMemAlloc(2 * MIB));
        launch(c"big_stack", 0, &[out, 1030]);
        assert_eq!((word_at(out), used()), (6, CONTEXT + 130 * MIB));
        get!(cuArrayCreate_v2([1024_u64, 1024, 0x20 | 4 << 32].as_ptr()));
        assert_eq!(used(), CONTEXT + 146 * MIB);
    });
}

#[test]
fn a_handle_maps_only_whole_and_lasts_until_its_last_user() {
    passes(&[], || {
        start();
        let handle = create(4 * MIB);
        let address = map(handle, 4 * MIB);
        assert_eq!(status!(cuMemsetD32_v2(address, 5, 1)), INVALID_VALUE);
        assert_eq!(status!(cuMemUnmap(address, 2 * MIB)), INVALID_VALUE);
        assert_eq!(
            status!(cuMemMap(
                get!(cuMemAddressReserve(2 * MIB, 0, 0, 0)),
                2 * MIB,
                0,
                handle,
                0
            )),
            NOT_SUPPORTED
        );
        assert_eq!(
            status!(cuIpcGetMemHandle([0_u64; 8].as_mut_ptr(), address)),
            INVALID_VALUE
        );
        grant(address, 4 * MIB);
        ok!(cuMemsetD32_v2(address, 5, 1));
        ok!(cuCtxSynchronize());
        let descriptor = get!(cuMemExportToShareableHandle(handle, 1, 0));
        ok!(cuMemRelease(handle));
        ok!(cuMemUnmap(address, 4 * MIB));
        assert_eq!(used(), CONTEXT + 4 * MIB);

        let imported = get!(cuMemImportFromShareableHandle(descriptor, 1));
        // SAFETY: the descriptor is ours.
        unsafe { libc::close(descriptor as i32) };
        ok!(cuMemMap(address, 4 * MIB, 0, imported, 0));
        ok!(cuMemRelease(imported));
        grant(address, 4 * MIB);
        assert_eq!((word_at(address), used()), (5, CONTEXT + 4 * MIB));
        ok!(cuMemUnmap(address, 4 * MIB));
        assert_eq!(used(), CONTEXT);
    });
}

#[test]
fn a_pool_reserves_chunks_and_keeps_them_up_to_its_threshold() {
    passes(&[], || {
        start();
        let pool = get!(cuDeviceGetDefaultMemPool(0));
        ok!(cuMemPoolSetAttribute(pool, 4, [32 * MIB].as_ptr()));
        ok!(cuMemFreeAsync(get!(cuMemAllocAsync(33 * MIB, 0)), 0));
        ok!(cuMemPoolTrimTo(pool, 0));
        assert_eq!(used(), CONTEXT + 64 * MIB);
        ok!(cuCtxSynchronize());
        assert_eq!(used(), CONTEXT + 32 * MIB);
        ok!(cuMemPoolTrimTo(pool, 0));
        assert_eq!(used(), CONTEXT);
    });
}

#[test]
fn nvml_agrees_with_cuda_but_leaves_managed_memory_out_of_a_process() {
    passes(
        &[("CUSIM_RESERVED", "100MiB"), ("CUSIM_NVML_PID_OFFSET", "7")],
        || {
            start();
            get!(cuMemAllocManaged(4 * MIB, 1));
            ok!(nvmlInit_v2());
            let (mut device, mut memory, mut count, mut process) =
                (0_u64, [0_u64; 3], 0_u32, [0_u64; 3]);
            ok!(nvmlDeviceGetHandleByIndex_v2(0, &raw mut device));
            ok!(nvmlDeviceGetMemoryInfo(device, &raw mut memory));
            assert_eq!(
                memory,
                [8 << 30, get!(cuMemGetInfo_v2(0)), CONTEXT + 104 * MIB]
            );
            assert_eq!(
                status!(nvmlDeviceGetComputeRunningProcesses_v3(
                    device,
                    &raw mut count,
                    0
                )),
                7
            );
            ok!(nvmlDeviceGetComputeRunningProcesses_v3(
                device,
                &raw mut count,
                &raw mut process
            ));
            assert_eq!(
                (count, process[0] as u32, process[1]),
                (1, std::process::id() + 7, CONTEXT)
            );
        },
    );
}
