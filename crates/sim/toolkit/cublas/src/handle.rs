//! Handles and their settings.

use cuota_sim_toolkit::blas::{self, Status, status};
use cuota_sim_toolkit::objects::Objects;
use cuota_sim_toolkit::{Handle, Out, Result, context, export, exports};
use std::ffi::c_char;

const RELEASE: [i32; 3] = blas::release(cfg!(major = "12"));

#[derive(Default)]
pub struct Settings {
    pub stream: Handle,
    pointer_mode: u32,
    math_mode: u32,
    atomics_mode: u32,
    multiprocessors: u32,
}

static HANDLES: Objects<Settings> = Objects::empty();

pub fn with<T>(handle: Handle, action: impl FnOnce(&mut Settings) -> T) -> Result<T, Status> {
    HANDLES
        .with(handle, action)
        .map_err(|_| Status::NOT_INITIALIZED)
}

macro_rules! settings {
    ($($get:ident $set:ident $field:ident: $type:ty,)*) => {
        exports! { status: $(
            [$get] fn(handle: Handle, out: Out<$type>) {
                out.set(with(handle, |settings| settings.$field)?)
            }

            [$set] fn(handle: Handle, value: $type) {
                with(handle, |settings| settings.$field = value)
            }
        )* }
    };
}

settings! {
    cublasGetStream_v2 cublasSetStream_v2 stream: Handle,
    cublasGetPointerMode_v2 cublasSetPointerMode_v2 pointer_mode: u32,
    cublasGetMathMode cublasSetMathMode math_mode: u32,
    cublasGetAtomicsMode cublasSetAtomicsMode atomics_mode: u32,
    cublasGetSmCountTarget cublasSetSmCountTarget multiprocessors: u32,
}

exports! { status:
    [cublasCreate_v2] fn(out: Out<Handle>) {
        context::start(RELEASE[0]).and_then(|()| context::ensure_current()).map_err(|_| Status::NOT_INITIALIZED)?;
        out.fill(|| Ok(HANDLES.add(Settings::default())))
    }

    [cublasDestroy_v2] fn(handle: Handle) {
        HANDLES.remove(handle).map_err(|_| Status::NOT_INITIALIZED)
    }

    [cublasSetWorkspace_v2] fn(handle: Handle) {
        with(handle, |_| ())
    }

    [cublasGetVersion_v2] fn(_: Handle, out: Out<i32>) {
        out.set(export::version(RELEASE))
    }

    [cublasGetProperty] fn(which: u32, out: Out<i32>) {
        out.set(export::property(RELEASE, which)?)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetCudartVersion() -> usize {
    RELEASE[0] as usize * 1000
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(status: i32) -> *const c_char {
    blas::name(status)
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(status: i32) -> *const c_char {
    blas::name(status)
}
