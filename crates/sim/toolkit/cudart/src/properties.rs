//! `cudaDeviceProp`. After a head, each of its fields is an attribute of the device, so a table describes it.

use crate::prelude::*;
use Fields::*;

/// Fields in a row, by their `CUdevice_attribute`.
enum Fields {
    Ints(&'static [u32]),
    Sizes(&'static [u32]),
    /// `int` fields that only the structure of that major version has.
    Only(i32, &'static [u32]),
}

#[repr(C)]
struct Head {
    name: [u8; 256],
    uuid: [u8; 16],
    luid: [u8; 8],
    luid_node_mask: u32,
    total_memory: usize,
}

#[rustfmt::skip]
const FIELDS: &[Fields] = &[
    Sizes(&[8]), Ints(&[12, 10]), Sizes(&[11]),           // sharedMemPerBlock to memPitch
    Ints(&[1, 2, 3, 4, 5, 6, 7]), Only(12, &[13]),        // maxThreadsPerBlock to clockRate
    Sizes(&[9]), Ints(&[75, 76]), Sizes(&[14, 51]),       // totalConstMem to texturePitchAlignment
    Only(12, &[15]), Ints(&[16]), Only(12, &[17]),        // deviceOverlap to kernelExecTimeoutEnabled
    Ints(&[18, 19]), Only(12, &[20]),                     // integrated to computeMode
    Ints(&[21, 77]), Only(12, &[69]),                     // maxTexture1D to maxTexture1DLinear
    Ints(&[22, 23, 73, 74, 70, 71, 72, 45, 46]),          // maxTexture2D to maxTexture2DGather
    Ints(&[24, 25, 26, 47, 48, 49, 52]),                  // maxTexture3D to maxTextureCubemap
    Ints(&[42, 43, 27, 28, 29, 53, 54]),                  // the layered textures
    Ints(&[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65]),  // maxSurface1D to maxSurface2DLayered
    Ints(&[66, 67, 68]), Sizes(&[30]),                    // maxSurfaceCubemap to surfaceAlignment
    Ints(&[31, 32, 33, 34, 50, 35, 40, 41]),              // concurrentKernels to unifiedAddressing
    Only(12, &[36]), Ints(&[37, 38, 108, 39]),            // memoryClockRate to maxThreadsPerMultiProcessor
    Ints(&[78, 79, 80]), Sizes(&[81]),                    // streamPrioritiesSupported to sharedMemPerMultiprocessor
    Ints(&[82, 83, 84, 85, 86]), Only(12, &[87]),         // regsPerMultiprocessor to singleToDoublePrecisionPerfRatio
    Ints(&[88, 89, 90, 91, 95]), Only(12, &[96]),         // pageableMemoryAccess to cooperativeMultiDeviceLaunch
    Sizes(&[97]), Ints(&[100, 101, 106, 109]),            // sharedMemPerBlockOptin to accessPolicyMaxWindowSize
    Sizes(&[111]), Ints(&[99, 112, 113, 114, 115]),       // reservedSharedMemPerBlock to memoryPoolsSupported
    Ints(&[116, 117, 118, 119, 121, 125, 120, 129]),      // gpuDirectRDMASupported to unifiedFunctionPointers
    Only(13, &[130, 131, 133, 134, 139, 140, 143]),       // deviceNumaConfig to hostNumaMultinodeIpcSupported
];

const RESERVED_INTS: usize = if cfg!(major = "12") { 63 } else { 56 };

pub fn attribute(which: u32, device: i32) -> Result<i32> {
    fetch(|value| driver!(cuDeviceGetAttribute(value, which, device)))
}

fn describe(out: Out<Head>, device: i32) -> Result {
    let mut name = [0; 256];
    driver!(cuDeviceGetName(
        name.as_mut_ptr(),
        name.len() as i32,
        device
    ))?;
    out.set::<Error>(Head {
        name,
        uuid: fetch(|uuid| driver!(cuDeviceGetUuid(uuid, device)))?,
        luid: [0; 8],
        luid_node_mask: 0,
        total_memory: fetch(|total| driver!(cuDeviceTotalMem(total, device)))?,
    })?;
    let mut bytes = Vec::new();
    for fields in FIELDS {
        let (attributes, width) = match *fields {
            Ints(attributes) => (attributes, size_of::<i32>()),
            Sizes(attributes) => (attributes, size_of::<usize>()),
            Only(major, attributes) if major == crate::gate::VERSION / 1000 => {
                (attributes, size_of::<i32>())
            }
            Only(..) => continue,
        };
        bytes.resize(bytes.len().next_multiple_of(width), 0);
        for which in attributes {
            bytes.extend(&i64::from(attribute(*which, device)?).to_le_bytes()[..width]);
        }
    }
    bytes.resize(bytes.len() + RESERVED_INTS * size_of::<i32>(), 0);
    let tail = out.at(1).cast();
    bytes
        .into_iter()
        .enumerate()
        .try_for_each(|(index, byte)| tail.at(index).set(byte))
}

exports! { started:
    // The headers of CUDA 12 give the plain name this suffix.
    #[cfg(major = "12")]
    [cudaGetDeviceProperties_v2] fn(out: Out<Head>, device: i32) {
        describe(out, device)
    }

    #[cfg(major = "13")]
    [cudaGetDeviceProperties] fn(out: Out<Head>, device: i32) {
        describe(out, device)
    }
}
