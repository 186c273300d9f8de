//! A simulated `libcublasLt`. It offers one algorithm, which needs no workspace and is an empty kernel. This source is
//! built once for CUDA 12 and once for CUDA 13.

mod descriptor;

use cuota_sim_toolkit::blas::{self, Status, fail, status};
use cuota_sim_toolkit::{Handle, Out, context, ensure, export, exports, kernel, lacking};
use std::ffi::c_char;

const RELEASE: [i32; 3] = blas::release(cfg!(major = "12"));

/// `cublasLtMatmulAlgo_t`.
type Algorithm = [u64; 8];

/// `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
#[derive(Default)]
struct Choice {
    algorithm: Algorithm,
    workspace: usize,
    status: i32,
    waves: f32,
    reserved: [i32; 4],
}

exports! { status:
    [cublasLtMatmulAlgoGetHeuristic] fn(
        _handle: Handle, _operation: Handle, _a: Handle, _b: Handle, _c: Handle, _d: Handle, _preference: Handle,
        room: i32, choices: Out<Choice>, count: Out<i32>,
    ) {
        ensure(room > 0, Status::INVALID_VALUE)?;
        choices.set::<Status>(Choice::default())?;
        count.set(1)
    }

    [cublasLtMatmulAlgoCheck] fn(
        _handle: Handle, _operation: Handle, _a: Handle, _b: Handle, _c: Handle, _d: Handle, _algorithm: Handle,
        out: Out<Choice>,
    ) {
        out.set(Choice::default())
    }

    // The handle may be one of cuBLAS, so it is not checked.
    [cublasLtMatmul] fn(
        _handle: Handle, operation: Handle, _alpha: Handle, _a: Handle, _a_layout: Handle, _b: Handle,
        _b_layout: Handle, _beta: Handle, _c: Handle, _c_layout: Handle, _d: Handle, _d_layout: Handle,
        _algorithm: Handle, _workspace: Handle, _workspace_size: usize, stream: Handle,
    ) {
        descriptor::check(operation)?;
        context::start(RELEASE[0]).map_err(|_| Status::NOT_INITIALIZED)?;
        Ok(kernel::launch_empty(stream)?)
    }

    [cublasLtGetProperty] fn(which: u32, out: Out<i32>) {
        out.set(export::property(RELEASE, which)?)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    export::version(RELEASE) as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetCudartVersion() -> usize {
    RELEASE[0] as usize * 1000
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusName(status: i32) -> *const c_char {
    blas::name(status)
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusString(status: i32) -> *const c_char {
    blas::name(status)
}

lacking! { fail:
    cublasLtDisableCpuInstructionsSetMask, cublasLtEmulationDescCreate, cublasLtEmulationDescDestroy,
    cublasLtEmulationDescGetAttribute, cublasLtEmulationDescInit_internal, cublasLtEmulationDescSetAttribute,
    cublasLtGroupedMatrixLayoutCreate, cublasLtGroupedMatrixLayoutInit_internal, cublasLtHeuristicsCacheGetCapacity,
    cublasLtHeuristicsCacheSetCapacity, cublasLtLoggerForceDisable, cublasLtLoggerOpenFile, cublasLtLoggerSetCallback,
    cublasLtLoggerSetFile, cublasLtLoggerSetLevel, cublasLtLoggerSetMask, cublasLtMatmulAlgoCapGetAttribute,
    cublasLtMatmulAlgoConfigGetAttribute, cublasLtMatmulAlgoConfigSetAttribute, cublasLtMatmulAlgoGetIds,
    cublasLtMatmulAlgoInit, cublasLtMatmulDescInit_internal, cublasLtMatmulPreferenceInit_internal,
    cublasLtMatrixLayoutInit_internal, cublasLtMatrixTransform, cublasLtMatrixTransformDescInit_internal,
}
