//! The descriptions of copies in two and three dimensions.

use super::Handle;
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER};
use std::mem::offset_of;

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct End2d {
    pub origin: [u64; 2],
    pub kind: u32,
    pub host: usize,
    pub addr: u64,
    pub array: Handle,
    pub pitch: u64,
}

/// `CUDA_MEMCPY2D`: the source, the destination, and the width and height.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy2d(pub [End2d; 2], pub [u64; 2]);

/// One end of a `CUDA_MEMCPY3D_PEER`. In `CUDA_MEMCPY3D` the place of the context is reserved.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct End3d {
    pub origin: [u64; 3],
    pub level: u64,
    pub kind: u32,
    pub host: usize,
    pub addr: u64,
    pub array: Handle,
    pub context: Handle,
    pub pitch: u64,
    pub rows: u64,
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`: the source, the destination, and the extent.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy3d(pub [End3d; 2], pub [u64; 3]);

const _: () = {
    assert!(size_of::<Copy2d>() == size_of::<CUDA_MEMCPY2D>());
    assert!(size_of::<Copy3d>() == size_of::<CUDA_MEMCPY3D>());
    assert!(size_of::<Copy3d>() == size_of::<CUDA_MEMCPY3D_PEER>());
    assert!(offset_of!(End3d, context) == offset_of!(CUDA_MEMCPY3D_PEER, srcContext));
};
