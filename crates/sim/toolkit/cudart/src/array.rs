//! Allocating arrays.

use crate::prelude::*;

/// `cudaChannelFormatDesc`.
#[repr(C)]
struct Channels {
    bits: [i32; 4],
    kind: u32,
}

/// `cudaExtent`.
#[repr(C)]
struct Extent([usize; 3]);

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
struct Descriptor {
    extent: Extent,
    format: u32,
    channels: u32,
    flags: u32,
}

const SIGNED: u32 = 0;
const UNSIGNED: u32 = 1;
const FLOAT: u32 = 2;

fn create(out: Handle, Channels { bits, kind }: Channels, extent: Extent, flags: u32) -> Result {
    let channels = bits.iter().take_while(|width| **width == bits[0]).count();
    ensure(
        bits[channels..].iter().all(|width| *width == 0),
        Error::INVALID_CHANNEL_DESCRIPTOR,
    )?;
    // The `CUarray_format`.
    let format = match (kind, bits[0]) {
        (UNSIGNED, 8) => 0x01,
        (UNSIGNED, 16) => 0x02,
        (UNSIGNED, 32) => 0x03,
        (SIGNED, 8) => 0x08,
        (SIGNED, 16) => 0x09,
        (SIGNED, 32) => 0x0a,
        (FLOAT, 16) => 0x10,
        (FLOAT, 32) => 0x20,
        (SIGNED..=FLOAT, _) => return Err(Error::INVALID_CHANNEL_DESCRIPTOR),
        _ => return Err(Error::NOT_SUPPORTED),
    };
    let descriptor = Descriptor {
        extent,
        format,
        channels: channels as u32,
        flags,
    };
    driver!(cuArray3DCreate(out, &raw const descriptor))
}

#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(x: i32, y: i32, z: i32, w: i32, kind: u32) -> Channels {
    Channels {
        bits: [x, y, z, w],
        kind,
    }
}

exports! { in_context:
    [cudaMallocArray] fn(out: Handle, channels: In<Channels>, width: usize, height: usize, flags: u32) {
        create(out, channels.get()?, Extent([width, height, 0]), flags)
    }

    [cudaMalloc3DArray] fn(out: Handle, channels: In<Channels>, extent: Extent, flags: u32) {
        create(out, channels.get()?, extent, flags)
    }

    [cudaFreeArray] fn(array: Handle) {
        if array == 0 { Ok(()) } else { driver!(cuArrayDestroy(array)) }
    }
}
