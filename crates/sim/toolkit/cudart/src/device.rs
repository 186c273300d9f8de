//! Choosing, describing and configuring devices.

use crate::gate::VERSION;
use crate::prelude::*;

/// `cudaDeviceMapHost`, which always holds.
const MAP_HOST: u32 = 8;
const INIT_FLAGS_ARE_VALID: u32 = 1;

fn set_flags(device: i32, flags: u32) -> Result {
    driver!(cuDevicePrimaryCtxSetFlags(device, flags & !MAP_HOST))
}

exports! { anytime:
    [cudaGetDeviceCount] fn(out: Out<i32>) {
        out.set::<Error>(0)?;
        context::start(VERSION / 1000)?;
        driver!(cuDeviceGetCount(out))
    }
}

exports! { started:
    [cudaGetDevice] fn(out: Out<i32>) {
        out.fill(context::device)
    }

    // From CUDA 12 this creates the context.
    [cudaSetDevice] fn(device: i32) {
        context::set_device(device)
    }

    [cudaInitDevice] fn(device: i32, device_flags: u32, flags: u32) {
        ensure(flags <= INIT_FLAGS_ARE_VALID, Error::INVALID_VALUE)?;
        if flags == INIT_FLAGS_ARE_VALID {
            set_flags(device, device_flags)?;
        }
        context::primary(device).map(drop)
    }

    [cudaSetDeviceFlags] fn(flags: u32) {
        set_flags(context::device()?, flags)
    }

    [cudaGetDeviceFlags] fn(out: Out<u32>) {
        let (device, mut is_active) = (context::device()?, 0);
        let flags: u32 = fetch(|flags| driver!(cuDevicePrimaryCtxGetState(device, flags, &raw mut is_active)))?;
        out.set(flags | MAP_HOST)
    }

    [cudaDeviceReset] fn() {
        context::reset()
    }
}

forward! { started:
    [cudaDeviceGetAttribute] cuDeviceGetAttribute(out: Handle, attribute: u32, device: i32);
    [cudaDeviceGetPCIBusId] cuDeviceGetPCIBusId(out: Handle, room: i32, device: i32);
    [cudaDeviceGetByPCIBusId] cuDeviceGetByPCIBusId(out: Handle, bus_id: Handle);
    [cudaDeviceCanAccessPeer] cuDeviceCanAccessPeer(out: Handle, device: i32, peer: i32);
    [cudaDeviceGetP2PAttribute] cuDeviceGetP2PAttribute(out: Handle, attribute: u32, device: i32, peer: i32);
}

forward! { in_context:
    [cudaDeviceSynchronize] cuCtxSynchronize();
    [cudaDeviceGetLimit] cuCtxGetLimit(out: Handle, limit: u32);
    [cudaDeviceSetLimit] cuCtxSetLimit(limit: u32, value: usize);
    [cudaDeviceGetCacheConfig] cuCtxGetCacheConfig(out: Handle);
    [cudaDeviceSetCacheConfig] cuCtxSetCacheConfig(config: u32);
    [cudaDeviceGetStreamPriorityRange] cuCtxGetStreamPriorityRange(least: Handle, greatest: Handle);
    [cudaProfilerStart] cuProfilerStart();
    [cudaProfilerStop] cuProfilerStop();
}

exports! { in_context:
    [cudaDeviceEnablePeerAccess] fn(peer: i32, flags: u32) {
        driver!(cuCtxEnablePeerAccess(context::primary(peer)?, flags))
    }

    [cudaDeviceDisablePeerAccess] fn(peer: i32) {
        driver!(cuCtxDisablePeerAccess(context::primary(peer)?))
    }
}
