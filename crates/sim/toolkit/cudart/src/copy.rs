//! Copies and memsets.

use crate::prelude::*;
use crate::registry;

// The `cudaMemcpyKind`s.
const HOST_TO_HOST: u32 = 0;
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const DEVICE_TO_DEVICE: u32 = 3;
const DEFAULT: u32 = 4;

/// With no stream, the copy is synchronous.
fn copy(to: Handle, from: Handle, size: usize, kind: u32, stream: Option<Handle>) -> Result {
    match (kind, stream) {
        (0..=DEFAULT, _) if size == 0 => Ok(()),
        (HOST_TO_DEVICE, None) => driver!(cuMemcpyHtoD(to, from, size)),
        (DEVICE_TO_HOST, None) => driver!(cuMemcpyDtoH(to, from, size)),
        (DEVICE_TO_DEVICE, None) => driver!(cuMemcpyDtoD(to, from, size)),
        (HOST_TO_HOST | DEFAULT, None) => driver!(cuMemcpy(to, from, size)),
        (HOST_TO_DEVICE, Some(stream)) => driver!(cuMemcpyHtoDAsync(to, from, size, stream)),
        (DEVICE_TO_HOST, Some(stream)) => driver!(cuMemcpyDtoHAsync(to, from, size, stream)),
        (DEVICE_TO_DEVICE, Some(stream)) => driver!(cuMemcpyDtoDAsync(to, from, size, stream)),
        (HOST_TO_HOST | DEFAULT, Some(stream)) => driver!(cuMemcpyAsync(to, from, size, stream)),
        _ => Err(Error::INVALID_MEMCPY_DIRECTION),
    }
}

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Rows {
    start: [usize; 2],
    memory_type: u32,
    host: Handle,
    device: Handle,
    array: Handle,
    pitch: usize,
}

/// `CUDA_MEMCPY2D`: the source, the destination, the width and the height.
#[repr(C)]
struct Copy2d(Rows, Rows, usize, usize);

/// Each end is an address and a pitch.
fn copy_rows(
    to: (Handle, usize),
    from: (Handle, usize),
    [width, height]: [usize; 2],
    kind: u32,
    stream: Option<Handle>,
) -> Result {
    // The `CUmemorytype`s.
    const HOST: u32 = 1;
    const DEVICE: u32 = 2;
    const UNIFIED: u32 = 4;
    let (source, destination) = match kind {
        HOST_TO_HOST => (HOST, HOST),
        HOST_TO_DEVICE => (HOST, DEVICE),
        DEVICE_TO_HOST => (DEVICE, HOST),
        DEVICE_TO_DEVICE => (DEVICE, DEVICE),
        DEFAULT => (UNIFIED, UNIFIED),
        _ => return Err(Error::INVALID_MEMCPY_DIRECTION),
    };
    if width == 0 || height == 0 {
        return Ok(());
    }
    ensure(width <= to.1.min(from.1), Error::INVALID_PITCH_VALUE)?;
    let rows = |(address, pitch), memory_type| Rows {
        start: [0; 2],
        memory_type,
        host: address,
        device: address,
        array: 0,
        pitch,
    };
    let copy = Copy2d(rows(from, source), rows(to, destination), width, height);
    match stream {
        None => driver!(cuMemcpy2DUnaligned(&raw const copy)),
        Some(stream) => driver!(cuMemcpy2DAsync(&raw const copy, stream)),
    }
}

/// The address of `size` bytes at `offset` in a `__device__` variable.
fn in_symbol(symbol: Handle, offset: usize, size: usize) -> Result<Handle> {
    let (address, room) = registry::variable(symbol)?;
    ensure(offset.saturating_add(size) <= room, Error::INVALID_VALUE)?;
    Ok(address + offset)
}

exports! { in_context:
    [cudaMemcpy _ptds] fn(to: Handle, from: Handle, size: usize, kind: u32) {
        copy(to, from, size, kind, None)
    }

    [cudaMemcpyAsync _ptsz] fn(to: Handle, from: Handle, size: usize, kind: u32, stream: Handle) {
        copy(to, from, size, kind, Some(stream))
    }

    [cudaMemcpy2D _ptds]
    fn(to: Handle, to_pitch: usize, from: Handle, from_pitch: usize, width: usize, height: usize, kind: u32) {
        copy_rows((to, to_pitch), (from, from_pitch), [width, height], kind, None)
    }

    [cudaMemcpy2DAsync _ptsz] fn(
        to: Handle, to_pitch: usize, from: Handle, from_pitch: usize, width: usize, height: usize, kind: u32,
        stream: Handle,
    ) {
        copy_rows((to, to_pitch), (from, from_pitch), [width, height], kind, Some(stream))
    }

    [cudaMemcpyPeer] fn(to: Handle, to_device: i32, from: Handle, from_device: i32, size: usize) {
        driver!(cuMemcpyPeer(to, context::primary(to_device)?, from, context::primary(from_device)?, size))
    }

    [cudaMemcpyPeerAsync] fn(to: Handle, to_device: i32, from: Handle, from_device: i32, size: usize, stream: Handle) {
        driver!(cuMemcpyPeerAsync(to, context::primary(to_device)?, from, context::primary(from_device)?, size, stream))
    }

    [cudaMemcpyToSymbol _ptds] fn(symbol: Handle, from: Handle, size: usize, offset: usize, kind: u32) {
        copy(in_symbol(symbol, offset, size)?, from, size, kind, None)
    }

    [cudaMemcpyToSymbolAsync _ptsz]
    fn(symbol: Handle, from: Handle, size: usize, offset: usize, kind: u32, stream: Handle) {
        copy(in_symbol(symbol, offset, size)?, from, size, kind, Some(stream))
    }

    [cudaMemcpyFromSymbol _ptds] fn(to: Handle, symbol: Handle, size: usize, offset: usize, kind: u32) {
        copy(to, in_symbol(symbol, offset, size)?, size, kind, None)
    }

    [cudaMemcpyFromSymbolAsync _ptsz]
    fn(to: Handle, symbol: Handle, size: usize, offset: usize, kind: u32, stream: Handle) {
        copy(to, in_symbol(symbol, offset, size)?, size, kind, Some(stream))
    }

    [cudaMemset _ptds] fn(to: Handle, value: i32, size: usize) {
        if size == 0 { Ok(()) } else { driver!(cuMemsetD8(to, value as u8, size)) }
    }

    [cudaMemsetAsync _ptsz] fn(to: Handle, value: i32, size: usize, stream: Handle) {
        if size == 0 { Ok(()) } else { driver!(cuMemsetD8Async(to, value as u8, size, stream)) }
    }

    [cudaMemset2D _ptds] fn(to: Handle, pitch: usize, value: i32, width: usize, height: usize) {
        driver!(cuMemsetD2D8(to, pitch, value as u8, width, height))
    }

    [cudaMemset2DAsync _ptsz] fn(to: Handle, pitch: usize, value: i32, width: usize, height: usize, stream: Handle) {
        driver!(cuMemsetD2D8Async(to, pitch, value as u8, width, height, stream))
    }
}
