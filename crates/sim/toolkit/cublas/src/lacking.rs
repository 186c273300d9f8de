//! The rest of `cublas_api.h`. It exists, so that programs load, and fails with the call's name.

use cuota_sim_toolkit::blas::fail;
use cuota_sim_toolkit::lacking;

lacking! { fail:
    cublasGetEmulationSpecialValuesSupport, cublasGetEmulationStrategy,
    cublasGetFixedPointEmulationMantissaBitCountPointer, cublasGetFixedPointEmulationMantissaBitOffset,
    cublasGetFixedPointEmulationMantissaControl, cublasGetFixedPointEmulationMaxMantissaBitCount,
    cublasGetLoggerCallback, cublasGetMatrix _64, cublasGetMatrixAsync _64, cublasGetVector _64,
    cublasGetVectorAsync _64, cublasLoggerConfigure, cublasSetEmulationSpecialValuesSupport, cublasSetEmulationStrategy,
    cublasSetFixedPointEmulationMantissaBitCountPointer, cublasSetFixedPointEmulationMantissaBitOffset,
    cublasSetFixedPointEmulationMantissaControl, cublasSetFixedPointEmulationMaxMantissaBitCount,
    cublasSetLoggerCallback, cublasSetMatrix _64, cublasSetMatrixAsync _64, cublasSetVector _64,
    cublasSetVectorAsync _64, cublasUint8gemmBias, cublasXerbla,
}
