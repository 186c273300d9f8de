//! The computations. None reads its operands or writes its results.

use crate::handle;
use cuota_sim_toolkit::blas::{Status, status};
use cuota_sim_toolkit::{Handle, Out, Result, exports, kernel};

fn compute(handle: Handle) -> Result<(), Status> {
    Ok(kernel::launch_empty(handle::with(handle, |settings| {
        settings.stream
    })?)?)
}

/// Defines each routine for each of the prefixes before it, also with the suffix of the 64-bit interface.
macro_rules! routines {
    ($($prefixes:tt: $($routine:ident)+;)*) => { $($(routines!(@routine $prefixes $routine);)+)* };
    (@routine [$($prefix:literal)+] $routine:ident) => {$(
        exports!(@one status concat!("cublas", $prefix, stringify!($routine)), (handle: Handle) { compute(handle) });
        exports!(@one status concat!("cublas", $prefix, stringify!($routine), "_64"), (handle: Handle) {
            compute(handle)
        });
    )+};
}

routines! {
    ["S" "D" "C" "Z" "H"]: gemmBatched gemmStridedBatched;
    ["S" "D" "C" "Z"]:
        axpy_v2 copy_v2 dgmm gbmv_v2 geam gemm_v2 gemvBatched gemvStridedBatched gemv_v2 rot_v2 scal_v2 swap_v2 symm_v2
        symv_v2 syr2_v2 syr2k_v2 syr_v2 syrk_v2 syrkx tbmv_v2 tbsv_v2 tpmv_v2 tpsv_v2 trmm_v2 trmv_v2 trsmBatched
        trsm_v2 trsv_v2;
    ["S" "D"]: asum_v2 dot_v2 gemmGroupedBatched ger_v2 nrm2_v2 rotm_v2 sbmv_v2 spmv_v2 spr2_v2 spr_v2;
    ["C" "Z"]:
        dotc_v2 dotu_v2 gemm3m gerc_v2 geru_v2 hbmv_v2 hemm_v2 hemv_v2 her2_v2 her2k_v2 her_v2 herk_v2 herkx hpmv_v2
        hpr2_v2 hpr_v2;
    ["Sc" "Dz"]: asum_v2 nrm2_v2;
    ["Cs" "Zd"]: rot_v2 scal_v2;
    ["Is" "Id" "Ic" "Iz"]: amax_v2 amin_v2;
    ["HSH" "HSS" "TSS" "TST"]: gemvBatched gemvStridedBatched;
    ["C"]: gemm3mBatched gemm3mEx gemm3mStridedBatched gemmEx herk3mEx herkEx syrk3mEx syrkEx;
    [""]:
        AsumEx AxpyEx CopyEx DotEx DotcEx GemmBatchedEx GemmEx GemmGroupedBatchedEx GemmStridedBatchedEx Hgemm IamaxEx
        IaminEx Nrm2Ex RotEx RotmEx ScalEx SgemmEx SwapEx;
}

/// For routines that also report bad arguments in a variable on the host.
fn compute_and_report(handle: Handle, info: Out<i32>) -> Result<(), Status> {
    compute(handle)?;
    info.set(0)
}

// Those with no 64-bit interface.
exports! { status:
    [
        cublasSgetrfBatched, cublasDgetrfBatched, cublasCgetrfBatched, cublasZgetrfBatched,
        cublasSgetriBatched, cublasDgetriBatched, cublasCgetriBatched, cublasZgetriBatched,
        cublasSmatinvBatched, cublasDmatinvBatched, cublasCmatinvBatched, cublasZmatinvBatched,
        cublasSrotg_v2, cublasDrotg_v2, cublasCrotg_v2, cublasZrotg_v2, cublasRotgEx,
        cublasSrotmg_v2, cublasDrotmg_v2, cublasRotmgEx,
        cublasStpttr, cublasDtpttr, cublasCtpttr, cublasZtpttr,
        cublasStrttp, cublasDtrttp, cublasCtrttp, cublasZtrttp,
    ] fn(handle: Handle) {
        compute(handle)
    }

    [cublasSgeqrfBatched, cublasDgeqrfBatched, cublasCgeqrfBatched, cublasZgeqrfBatched]
    fn(handle: Handle, _m: i32, _n: i32, _a: Handle, _lda: i32, _tau: Handle, info: Out<i32>) {
        compute_and_report(handle, info)
    }

    [cublasSgetrsBatched, cublasDgetrsBatched, cublasCgetrsBatched, cublasZgetrsBatched] fn(
        handle: Handle, _operation: u32, _n: i32, _nrhs: i32, _a: Handle, _lda: i32, _pivots: Handle, _b: Handle,
        _ldb: i32, info: Out<i32>,
    ) {
        compute_and_report(handle, info)
    }

    [cublasSgelsBatched, cublasDgelsBatched, cublasCgelsBatched, cublasZgelsBatched] fn(
        handle: Handle, _operation: u32, _m: i32, _n: i32, _nrhs: i32, _a: Handle, _lda: i32, _c: Handle, _ldc: i32,
        info: Out<i32>,
    ) {
        compute_and_report(handle, info)
    }
}
