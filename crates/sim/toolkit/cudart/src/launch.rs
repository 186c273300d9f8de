//! Launching kernels, asking about them, and loading them from libraries.

use crate::prelude::*;
use crate::{properties, registry};
use std::cell::RefCell;

/// `dim3`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dimensions(pub u32, pub u32, pub u32);

/// `cudaLaunchConfig_t`.
#[repr(C)]
struct Config {
    grid: Dimensions,
    block: Dimensions,
    shared_memory: usize,
    stream: Handle,
    attributes: Handle,
    attribute_count: u32,
}

/// `CUlaunchConfig`.
#[repr(C)]
struct DriverConfig(Dimensions, Dimensions, u32, Handle, Handle, u32);

/// `cudaFuncAttributes`.
#[repr(C)]
struct Attributes {
    /// Shared, constant and local memory.
    sizes: [usize; 3],
    max_threads: i32,
    registers: i32,
    ptx_version: i32,
    binary_version: i32,
    cache_mode: i32,
    max_dynamic_shared_memory: i32,
    preferred_carveout: i32,
    clusters_and_reserved: [i32; 22],
}

thread_local! {
    /// What `<<<…>>>` has pushed. It is a stack, because a kernel's arguments may launch kernels.
    static CONFIGURATIONS: RefCell<Vec<(Dimensions, Dimensions, usize, Handle)>> = const { RefCell::new(Vec::new()) };
}

/// The `CUfunction` of a kernel in the current context.
pub fn function(kernel: Handle) -> Result<Handle> {
    let kernel = registry::kernel(kernel)?;
    fetch(|function| driver!(cuKernelGetFunction(function, kernel)))
        .map_err(|error| error.replace(Error::INVALID_HANDLE, Error::INVALID_DEVICE_FUNCTION))
}

fn narrow(shared_memory: usize) -> Result<u32> {
    shared_memory.try_into().map_err(|_| Error::INVALID_VALUE)
}

fn as_launch_error(error: Error) -> Error {
    error.replace(Error::INVALID_VALUE, Error::INVALID_CONFIGURATION)
}

fn attributes(function: Handle) -> Result<Attributes> {
    // By `CUfunction_attribute`.
    let get =
        |which: u32| fetch::<i32>(|value| driver!(cuFuncGetAttribute(value, which, function)));
    // CUB and CUTLASS choose their kernels by this, so every kernel claims to be built for the device.
    let device = context::device()?;
    let capability = properties::attribute(75, device)? * 10 + properties::attribute(76, device)?;
    Ok(Attributes {
        sizes: [get(1)? as usize, get(2)? as usize, get(3)? as usize],
        max_threads: get(0)?,
        registers: get(4)?,
        ptx_version: capability,
        binary_version: capability,
        cache_mode: get(7)?,
        max_dynamic_shared_memory: get(8)?,
        preferred_carveout: get(9)?,
        clusters_and_reserved: [0; 22],
    })
}

exports! { anytime:
    [__cudaPushCallConfiguration] fn(grid: Dimensions, block: Dimensions, shared_memory: usize, stream: Handle) {
        CONFIGURATIONS.with_borrow_mut(|stack| stack.push((grid, block, shared_memory, stream)));
        Ok(())
    }

    [__cudaPopCallConfiguration]
    fn(grid: Out<Dimensions>, block: Out<Dimensions>, shared_memory: Out<usize>, stream: Out<Handle>) {
        let pushed = CONFIGURATIONS.with_borrow_mut(Vec::pop).ok_or(Error::MISSING_CONFIGURATION)?;
        grid.offer(pushed.0);
        block.offer(pushed.1);
        shared_memory.offer(pushed.2);
        stream.set(pushed.3)
    }
}

exports! { in_context:
    [cudaLaunchKernel _ptsz, __cudaLaunchKernel _ptsz]
    fn(kernel: Handle, grid: Dimensions, block: Dimensions, arguments: Handle, shared_memory: usize, stream: Handle) {
        driver!(cuLaunchKernel(
            registry::kernel(kernel)?, grid.0, grid.1, grid.2, block.0, block.1, block.2, narrow(shared_memory)?,
            stream, arguments, 0_usize,
        ))
        .map_err(as_launch_error)
    }

    [cudaLaunchCooperativeKernel _ptsz]
    fn(kernel: Handle, grid: Dimensions, block: Dimensions, arguments: Handle, shared_memory: usize, stream: Handle) {
        driver!(cuLaunchCooperativeKernel(
            registry::kernel(kernel)?, grid.0, grid.1, grid.2, block.0, block.1, block.2, narrow(shared_memory)?,
            stream, arguments,
        ))
        .map_err(as_launch_error)
    }

    [cudaLaunchKernelExC _ptsz] fn(config: In<Config>, kernel: Handle, arguments: Handle) {
        let Config { grid, block, shared_memory, stream, attributes, attribute_count } = config.get()?;
        let config = DriverConfig(grid, block, narrow(shared_memory)?, stream, attributes, attribute_count);
        driver!(cuLaunchKernelEx(&raw const config, registry::kernel(kernel)?, arguments, 0_usize))
            .map_err(as_launch_error)
    }

    [cudaGetKernel] fn(out: Out<Handle>, kernel: Handle) {
        function(kernel)?;
        out.set(registry::kernel(kernel)?)
    }

    [cudaGetFuncBySymbol] fn(out: Out<Handle>, kernel: Handle) {
        out.set(function(kernel)?)
    }

    [cudaFuncGetName] fn(out: Handle, kernel: Handle) {
        driver!(cuFuncGetName @12030 (out, function(kernel)?))
    }

    [cudaFuncGetAttributes] fn(out: Out<Attributes>, kernel: Handle) {
        out.set(attributes(function(kernel)?)?)
    }

    [cudaFuncSetAttribute] fn(kernel: Handle, attribute: u32, value: i32) {
        driver!(cuFuncSetAttribute(function(kernel)?, attribute, value))
    }

    [cudaFuncSetCacheConfig] fn(kernel: Handle, config: u32) {
        driver!(cuFuncSetCacheConfig(function(kernel)?, config))
    }

    [cudaKernelSetAttributeForDevice] fn(kernel: Handle, attribute: u32, value: i32, device: i32) {
        driver!(cuKernelSetAttribute(attribute, value, kernel, device))
    }

    [cudaOccupancyMaxActiveBlocksPerMultiprocessor] fn(out: Handle, kernel: Handle, block: i32, shared_memory: usize) {
        driver!(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, function(kernel)?, block, shared_memory, 0))
    }

    [cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags]
    fn(out: Handle, kernel: Handle, block: i32, shared_memory: usize, flags: u32) {
        let function = function(kernel)?;
        driver!(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, function, block, shared_memory, flags))
    }
}

forward! { started:
    [cudaLibraryLoadData] cuLibraryLoadData(
        out: Handle, code: Handle, jit_options: Handle, jit_values: Handle, jit_count: u32,
        options: Handle, values: Handle, count: u32,
    );
    [cudaLibraryLoadFromFile] cuLibraryLoadFromFile(
        out: Handle, path: Handle, jit_options: Handle, jit_values: Handle, jit_count: u32,
        options: Handle, values: Handle, count: u32,
    );
    [cudaLibraryUnload] cuLibraryUnload(library: Handle);
    [cudaLibraryGetKernel] cuLibraryGetKernel(out: Handle, library: Handle, name: Handle);
    [cudaLibraryGetKernelCount] cuLibraryGetKernelCount @12040 (out: Handle, library: Handle);
    [cudaLibraryEnumerateKernels] cuLibraryEnumerateKernels @12040 (out: Handle, room: u32, library: Handle);
}

forward! { in_context:
    [cudaLibraryGetGlobal] cuLibraryGetGlobal(address: Handle, size: Handle, library: Handle, name: Handle);
}
