//! Allocating, sharing and describing memory.

use crate::prelude::*;

/// `cudaIpcMemHandle_t` and `cudaIpcEventHandle_t`, which are passed by value.
#[repr(C)]
pub struct IpcHandle([u8; 64]);

/// `cudaMemLocation`, which is passed by value.
#[repr(C)]
struct Location(u32, i32);

#[repr(C)]
struct PointerAttributes {
    kind: u32,
    device: i32,
    device_pointer: Handle,
    host_pointer: Handle,
    #[cfg(major = "13")]
    reserved: [u64; 8],
}

/// A request for no bytes succeeds and gives a null pointer, where the driver would refuse it.
fn allocate(out: Out<Handle>, size: usize, call: impl FnOnce(Out<Handle>) -> Result) -> Result {
    if size == 0 { out.set(0) } else { call(out) }
}

/// Freeing a null pointer does nothing but start the runtime.
fn free(address: Handle, call: impl FnOnce() -> Result) -> Result {
    if address == 0 { Ok(()) } else { call() }
}

fn pointer_attributes(address: Handle) -> Result<PointerAttributes> {
    // The `CUpointer_attribute`s: memory type, managed, ordinal, device pointer and host pointer.
    let attributes = [2_u32, 8, 9, 3, 4];
    let mut values = [0_usize; 5];
    let outs = values.each_mut().map(std::ptr::from_mut);
    driver!(cuPointerGetAttributes(
        attributes.len() as u32,
        attributes.as_ptr(),
        outs.as_ptr(),
        address
    ))?;
    let [kind, is_managed, device, device_pointer, host_pointer] = values;
    const UNREGISTERED: usize = 0;
    const MANAGED: u32 = 3;
    const INVALID_DEVICE_ID: i32 = -2;
    Ok(PointerAttributes {
        kind: if is_managed == 0 {
            kind as u32
        } else {
            MANAGED
        },
        device: if kind == UNREGISTERED {
            INVALID_DEVICE_ID
        } else {
            device as i32
        },
        device_pointer,
        host_pointer: if kind == UNREGISTERED {
            address
        } else {
            host_pointer
        },
        #[cfg(major = "13")]
        reserved: [0; 8],
    })
}

exports! { in_context:
    [cudaMalloc] fn(out: Out<Handle>, size: usize) {
        allocate(out, size, |out| driver!(cuMemAlloc(out, size)))
    }

    [cudaMallocManaged] fn(out: Out<Handle>, size: usize, flags: u32) {
        allocate(out, size, |out| driver!(cuMemAllocManaged(out, size, flags)))
    }

    [cudaMallocPitch] fn(out: Out<Handle>, pitch: Out<usize>, width: usize, height: usize) {
        const ELEMENT_SIZE: u32 = 4;
        pitch.set::<Error>(0)?;
        allocate(out, width.min(height), |out| driver!(cuMemAllocPitch(out, pitch, width, height, ELEMENT_SIZE)))
    }

    [cudaMallocHost] fn(out: Out<Handle>, size: usize) {
        allocate(out, size, |out| driver!(cuMemHostAlloc(out, size, 0)))
    }

    [cudaHostAlloc] fn(out: Out<Handle>, size: usize, flags: u32) {
        allocate(out, size, |out| driver!(cuMemHostAlloc(out, size, flags)))
    }

    [cudaMallocAsync _ptsz] fn(out: Out<Handle>, size: usize, stream: Handle) {
        allocate(out, size, |out| driver!(cuMemAllocAsync(out, size, stream)))
    }

    [cudaMallocFromPoolAsync _ptsz] fn(out: Out<Handle>, size: usize, pool: Handle, stream: Handle) {
        allocate(out, size, |out| driver!(cuMemAllocFromPoolAsync(out, size, pool, stream)))
    }

    [cudaFree] fn(address: Handle) {
        free(address, || driver!(cuMemFree(address)))
    }

    [cudaFreeHost] fn(address: Handle) {
        free(address, || driver!(cuMemFreeHost(address)))
    }

    [cudaFreeAsync _ptsz] fn(address: Handle, stream: Handle) {
        free(address, || driver!(cuMemFreeAsync(address, stream)))
    }

    [cudaMemGetInfo] fn(free: Out<usize>, total: Out<usize>) {
        let mut all = 0_usize;
        free.offer(fetch(|free| driver!(cuMemGetInfo(free, &raw mut all)))?);
        total.offer(all);
        Ok(())
    }
}

exports! { started:
    [cudaPointerGetAttributes] fn(out: Out<PointerAttributes>, address: Handle) {
        out.fill(|| pointer_attributes(address))
    }
}

forward! { in_context:
    [cudaHostRegister] cuMemHostRegister(address: Handle, size: usize, flags: u32);
    [cudaHostUnregister] cuMemHostUnregister(address: Handle);
    [cudaHostGetDevicePointer] cuMemHostGetDevicePointer(out: Handle, address: Handle, flags: u32);
    [cudaHostGetFlags] cuMemHostGetFlags(out: Handle, address: Handle);
    [cudaIpcGetMemHandle] cuIpcGetMemHandle(out: Handle, address: Handle);
    [cudaIpcOpenMemHandle] cuIpcOpenMemHandle(out: Handle, handle: IpcHandle, flags: u32);
    [cudaIpcCloseMemHandle] cuIpcCloseMemHandle(address: Handle);
    [cudaStreamAttachMemAsync _ptsz] cuStreamAttachMemAsync(stream: Handle, address: Handle, size: usize, flags: u32);

    #[cfg(major = "12")]
    [cudaMemAdvise] cuMemAdvise(address: Handle, size: usize, advice: u32, device: i32);
    #[cfg(major = "12")]
    [cudaMemAdvise_v2] cuMemAdvise @12020 (address: Handle, size: usize, advice: u32, location: Location);
    #[cfg(major = "13")]
    [cudaMemAdvise] cuMemAdvise @12020 (address: Handle, size: usize, advice: u32, location: Location);

    #[cfg(major = "12")]
    [cudaMemPrefetchAsync _ptsz] cuMemPrefetchAsync(address: Handle, size: usize, device: i32, stream: Handle);
    #[cfg(major = "12")]
    [cudaMemPrefetchAsync_v2 _ptsz]
    cuMemPrefetchAsync @12020 (address: Handle, size: usize, location: Location, flags: u32, stream: Handle);
    #[cfg(major = "13")]
    [cudaMemPrefetchAsync _ptsz]
    cuMemPrefetchAsync @12020 (address: Handle, size: usize, location: Location, flags: u32, stream: Handle);
}

forward! { started:
    [cudaDeviceGetDefaultMemPool] cuDeviceGetDefaultMemPool(out: Handle, device: i32);
    [cudaDeviceGetMemPool] cuDeviceGetMemPool(out: Handle, device: i32);
    [cudaDeviceSetMemPool] cuDeviceSetMemPool(device: i32, pool: Handle);
    [cudaMemPoolCreate] cuMemPoolCreate(out: Handle, properties: Handle);
    [cudaMemPoolDestroy] cuMemPoolDestroy(pool: Handle);
    [cudaMemPoolGetAttribute] cuMemPoolGetAttribute(pool: Handle, attribute: u32, out: Handle);
    [cudaMemPoolSetAttribute] cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: Handle);
    [cudaMemPoolGetAccess] cuMemPoolGetAccess(out: Handle, pool: Handle, location: Handle);
    [cudaMemPoolSetAccess] cuMemPoolSetAccess(pool: Handle, list: Handle, count: usize);
    [cudaMemPoolTrimTo] cuMemPoolTrimTo(pool: Handle, keep: usize);
    #[cfg(major = "13")]
    [cudaMemGetDefaultMemPool] cuMemGetDefaultMemPool @13000 (out: Handle, location: Handle, kind: u32);
    #[cfg(major = "13")]
    [cudaMemGetMemPool] cuMemGetMemPool @13000 (out: Handle, location: Handle, kind: u32);
    #[cfg(major = "13")]
    [cudaMemSetMemPool] cuMemSetMemPool @13000 (location: Handle, kind: u32, pool: Handle);
}
