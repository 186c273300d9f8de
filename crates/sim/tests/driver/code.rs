//! Machine code, the linker, and what programs ask about kernels.

use crate::support::*;
use std::ffi::CStr;

const NOT_FOUND: i32 = 500;

#[test]
fn any_kernel_of_machine_code_launches_and_does_nothing() {
    passes(&[], || {
        start();
        let data = get!(cuMemAlloc_v2(512));
        ok!(cuMemsetD32_v2(data, 7, 1));
        ok!(cuCtxSynchronize());
        for image in [
            b"\x7fELF\x02\0",
            b"\x50\xed\x55\xba\x01\0",
            b"\xb1\x43\x62\x46\x01\0",
        ] {
            let (module, library) = (
                get!(cuModuleLoadData(image.as_ptr())),
                get!(cuLibraryLoadData(image.as_ptr())),
            );
            // The name of a built-in kernel means nothing here.
            let find = || get!(cuModuleGetFunction(module, c"fill".as_ptr()));
            assert_eq!(find(), find());
            for function in [find(), get!(cuLibraryGetKernel(library, c"other".as_ptr()))] {
                ok!(cuLaunchKernel(
                    function,
                    1,
                    1,
                    1,
                    32,
                    1,
                    1,
                    0,
                    0,
                    [&data, &1, &9].as_ptr(),
                    0
                ));
            }
            assert_eq!((raw!(cusim_pending()), word_at(data)), (2, 7));
            ok!(cuModuleUnload(module));
            ok!(cuLibraryUnload(library));
        }
        let mut out = 0_u64;
        assert_eq!(
            status!(cuModuleLoadData(&raw mut out, c"text".as_ptr())),
            200
        );
        assert_eq!(
            status!(cuModuleGetFunction(
                &raw mut out,
                load(""),
                c"other".as_ptr()
            )),
            NOT_FOUND
        );
    });
}

#[test]
fn linked_ptx_keeps_the_kernels_and_globals_of_every_input() {
    passes(&[], || {
        start();
        let (mut link, mut image) = (0_u64, 0_u64);
        ok!(cuLinkCreate_v2(0, 0, 0, &raw mut link));
        let inputs: [&CStr; 2] = [
            c".version 7.0\n.const .align 4 .b8 table[8] = {1, 2};\n.entry one() { ret; }",
            c".version 7.0\n.global .b8 ballast[4194304];\n.entry two() { ret; }",
        ];
        for input in inputs {
            ok!(cuLinkAddData_v2(
                link,
                1,
                input.as_ptr(),
                input.count_bytes() + 1
            ));
        }
        ok!(cuLinkComplete(link, &raw mut image, 0));
        let module = get!(cuModuleLoadData(image));
        ok!(cuLinkDestroy(link));
        let mut functions = [0_u64; 2];
        ok!(cuModuleEnumerateFunctions(
            functions.as_mut_ptr(),
            2,
            module
        ));
        assert_eq!(
            functions,
            [c"one", c"two"].map(|name| get!(cuModuleGetFunction(module, name.as_ptr())))
        );
        assert_eq!(
            (get!(cuModuleGetFunctionCount(module)), used()),
            (2, CONTEXT + 6 * MIB)
        );
        let mut size = 0_u64;
        get!(cuModuleGetGlobal_v2(
            &raw mut size,
            module,
            c"table".as_ptr()
        ));
        assert_eq!(size, 8);
    });
}

#[test]
fn occupancy_is_bounded_by_threads_blocks_and_shared_memory() {
    const DYNAMIC_SHARED_MEMORY: u32 = 8;
    passes(&[], || {
        start();
        let function = get!(cuModuleGetFunction(load(""), c"empty".as_ptr()));
        let most = get!(cuDeviceGetAttribute(97, 0));
        assert_eq!(
            status!(cuFuncSetAttribute(
                function,
                DYNAMIC_SHARED_MEMORY,
                most + 1
            )),
            INVALID_VALUE
        );
        assert_eq!(status!(cuFuncSetAttribute(function, 0, 512)), INVALID_VALUE);
        ok!(cuFuncSetAttribute(function, DYNAMIC_SHARED_MEMORY, most));
        assert_eq!(
            get!(cuFuncGetAttribute(DYNAMIC_SHARED_MEMORY, function)),
            163 << 10
        );

        let shapes = [
            (32, 0),
            (250, 0),
            (256, 64 << 10),
            (256, most + 1),
            (1025, 0),
        ];
        let blocks = shapes.map(|(threads, bytes)| {
            get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                function, threads, bytes
            ))
        });
        assert_eq!(blocks, [32, 8, 2, 0, 0]);
        let mut threads = 0_u32;
        let grid = get!(cuOccupancyMaxPotentialBlockSize(
            &raw mut threads,
            function,
            0,
            0,
            600
        ));
        assert_eq!((grid, threads), (4 * 16, 512));
    });
}
