//! The driver's and NVML's types as they cross the C boundary. Enumerations are plain integers here,
//! because a newer driver's value in a Rust enum would be undefined behaviour.

mod copy;
mod handle;
pub mod nvml;
mod ptr;
mod status;

pub use copy::*;
pub use handle::*;
pub use ptr::{Ptr, Word, ask, ask_text};
pub use status::{Outcome, Status};

use cudarc::driver::sys;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    pub const DEVICE: u32 = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32;
    pub const HOST_NUMA: u32 = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA as u32;
    /// Its `id` holds the device in one byte and the domain in the next.
    const DEVICE_LOCALITY_DOMAIN: u32 = 6;

    pub fn of_device(ordinal: u32) -> Self {
        Self {
            kind: Self::DEVICE,
            id: ordinal as i32,
        }
    }

    /// The device whose memory this is, if it is a device's.
    pub fn device(self) -> Option<i32> {
        match self.kind {
            Self::DEVICE => Some(self.id),
            Self::DEVICE_LOCALITY_DOMAIN => Some(self.id.to_ne_bytes()[0].into()),
            _ => None,
        }
    }
}

pub const PINNED: u32 = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as u32;
pub const FILE_DESCRIPTOR: u32 =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.0;

/// The arguments of any checkpoint call. Only the lock reads the timeout, and the others need it zero.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default)]
pub struct CheckpointArguments {
    pub timeout_ms: u32,
    pub reserved: [u32; 15],
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AllocationProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub windows_metadata: usize,
    pub compression: u8,
    pub rdma_capable: u8,
    pub usage: u16,
    pub reserved: [u8; 4],
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    rest: [u64; 9],
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AllocationNode {
    pub pool: PoolProperties,
    access: [usize; 2],
    pub size: u64,
    pub addr: u64,
}

/// `CUDA_ARRAY_DESCRIPTOR`, with 32-bit sizes in the oldest ABI.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Array2d<W> {
    pub width: W,
    pub height: W,
    pub format: u32,
    pub channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Array3d<W> {
    pub width: W,
    pub height: W,
    pub depth: W,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// `CUarrayMapInfo`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ArrayMapping {
    resource_kind: u32,
    pub array: Handle,
    pub part_kind: u32,
    padding: u32,
    pub part: [u32; 8],
    pub operation: u32,
    handle_kind: u32,
    pub handle: u64,
    rest: [u64; 3],
}

/// `CUipcMemHandle`, which is passed by value.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpcHandle(pub [u8; 64]);

/// `CUeglFrame`, which is passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct EglFrame(pub [u64; 8]);

const _: () = {
    assert!(size_of::<AllocationProperties>() == size_of::<sys::CUmemAllocationProp>());
    assert!(size_of::<Access>() == size_of::<sys::CUmemAccessDesc>());
    assert!(size_of::<PoolProperties>() == size_of::<sys::CUmemPoolProps>());
    assert!(size_of::<AllocationNode>() == size_of::<sys::CUDA_MEM_ALLOC_NODE_PARAMS>());
    assert!(size_of::<Array2d<u64>>() == size_of::<sys::CUDA_ARRAY_DESCRIPTOR>());
    assert!(size_of::<Array3d<u64>>() == size_of::<sys::CUDA_ARRAY3D_DESCRIPTOR>());
    assert!(size_of::<ArrayMapping>() == size_of::<sys::CUarrayMapInfo>());
    assert!(
        std::mem::offset_of!(ArrayMapping, handle)
            == std::mem::offset_of!(sys::CUarrayMapInfo, memHandle)
    );
    assert!(size_of::<IpcHandle>() == size_of::<sys::CUipcMemHandle>());
};
