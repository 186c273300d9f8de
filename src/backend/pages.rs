//! How the pages of a movable pool are described to the driver.

use cudarc::driver::sys::CUdevice_attribute::*;
use cuota_driver::abi::{AllocationProperties, FILE_DESCRIPTOR, Location, PINNED, ask};
use cuota_driver::{cuda, real};
use cuota_policy::alloc::GRANULE;

pub fn device_page(ordinal: u32) -> AllocationProperties {
    let has = |attribute| cuda::attribute(ordinal, attribute) != 0;
    AllocationProperties {
        kind: PINNED,
        handle_types: if has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) {
            FILE_DESCRIPTOR
        } else {
            0
        },
        location: Location::of_device(ordinal),
        rdma_capable: has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED).into(),
        ..AllocationProperties::default()
    }
}

pub fn host_page(ordinal: u32) -> AllocationProperties {
    AllocationProperties {
        kind: PINNED,
        // Exportable, so that IPC works while a block is on the host.
        handle_types: device_page(ordinal).handle_types,
        location: Location {
            kind: Location::HOST_NUMA,
            id: cuda::attribute(ordinal, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID) as i32,
        },
        ..AllocationProperties::default()
    }
}

pub fn fits_granules(mut properties: AllocationProperties) -> bool {
    let granularity =
        ask(|out| real::cuMemGetAllocationGranularity(out, (&mut properties).into(), 0));
    granularity.is_ok_and(|granularity| GRANULE.0.is_multiple_of(granularity))
}
