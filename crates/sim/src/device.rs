//! Devices and their attributes. Inside the driver a device is its position in the machine, not its ordinal.

use crate::memory::vmm::host_handles_since;
use crate::prelude::*;
use cuota_sim_machine::identity::{self, COMPUTE_CAPABILITY};
use cuota_sim_machine::settings::THREADS_PER_SM;

pub const WARP: u64 = 32;
pub const LARGEST_BLOCK: u64 = 1024;
pub const BLOCKS_PER_SM: u64 = 32;
pub const SHARED_PER_BLOCK: u64 = 48 * KIB;

pub fn shared_memory_per_sm() -> u64 {
    if COMPUTE_CAPABILITY.0 >= 9 {
        228 * KIB
    } else {
        164 * KIB
    }
}

/// What one block can have if its kernel asks. The driver keeps the rest.
pub fn shared_memory_with_opt_in() -> u64 {
    shared_memory_per_sm() - KIB
}

/// Applies `CUDA_VISIBLE_DEVICES`.
pub fn visible_devices() -> Vec<usize> {
    let all = 0..settings().devices.len();
    let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") else {
        return all.collect();
    };
    let named = |name: &str| {
        let has_name = |device: &usize| match name.starts_with("GPU-") {
            true => identity::uuid_text(*device).starts_with(name),
            false => name.parse() == Ok(*device),
        };
        let mut matches = all.clone().filter(has_name);
        matches.next().filter(|_| matches.next().is_none())
    };
    let visible: Vec<usize> = list
        .to_string_lossy()
        .split(',')
        .map_while(|name| named(name.trim()))
        .collect();
    let has_repeat = (0..visible.len()).any(|index| visible[..index].contains(&visible[index]));
    if has_repeat { Vec::new() } else { visible }
}

impl State {
    pub fn device(&self, ordinal: i32) -> Result<usize> {
        self.visible
            .get(ordinal as usize)
            .copied()
            .ok_or(Error::INVALID_DEVICE)
    }

    pub fn ordinal(&self, device: usize) -> Option<i32> {
        self.visible
            .iter()
            .position(|visible| *visible == device)
            .map(|ordinal| ordinal as i32)
    }
}

/// The number of the last `CUdevice_attribute` that a driver knows.
fn last_attribute() -> u32 {
    match settings().driver_version {
        ..12000 => 124,
        12000..12020 => 132,
        12020..12080 => 135,
        12080..12090 => 143,
        12090..13000 => 144,
        13000..13010 => 147,
        13010.. => 161,
    }
}

/// By `CUdevice_attribute`. Features that are not listed are absent.
fn attribute(device: usize, attribute: u32) -> i32 {
    match attribute {
        1..=3 => 1024,               // threads in a block, and along its x and y
        4 => 64,                     // along its z
        5 | 11 => i32::MAX,          // grid x, pitch
        6 | 7 => 65535,              // grid y and z
        9 | 12 | 82 => 65536,        // constant memory, registers
        10 | 51 | 106 => 32,         // warp, texture pitch alignment, blocks on a multiprocessor
        13 | 36 => 1_000_000,        // clock rates
        14 | 30 => 512,              // texture and surface alignment
        37 => 256,                   // memory bus width
        38 => 4 << 20,               // L2 cache
        40 | 87 => 2,                // copy engines, precision ratio
        131 => -1,                   // the device's own NUMA node
        15 | 31 | 78..=80 | 90 => 1, // overlap, priorities, caches, preemption
        19 | 41 | 91 | 99 => 1,      // mapped, unified and registered memory
        83 | 89 | 95 => 1,           // managed memory, cooperative launches
        115 | 142 | 144 => 1,        // pools, on the device and the host
        116 | 121..=124 => 1,        // RDMA, deferred arrays, stream memory operations, dma-buf
        8 => SHARED_PER_BLOCK as i32,
        81 => shared_memory_per_sm() as i32,
        97 => shared_memory_with_opt_in() as i32,
        125 => 1, // interprocess events
        16 => settings().sms as i32,
        18 => settings().integrated.into(),
        33 => identity::pci_bus(device) as i32,
        39 => THREADS_PER_SM as i32,
        75 => COMPUTE_CAPABILITY.0,
        76 => COMPUTE_CAPABILITY.1,
        102 | 103 | 110 => settings().vmm.into(), // with descriptors and RDMA
        141 => host_handles_since(12020).into(),  // HOST_NUMA
        145 => host_handles_since(13000).into(),  // HOST
        // Texture and surface extents.
        21..=29 | 42 | 43 | 45..=49 | 52..=74 | 77 => 65536,
        _ => 0,
    }
}

entries! { locked:
    [cuDeviceGetCount 2000] fn(driver, out: Out<i32>) {
        out.set(driver.visible.len() as i32)
    }

    [cuDeviceGet 2000] fn(driver, out: Out<i32>, ordinal: i32) {
        driver.device(ordinal)?;
        out.set(ordinal)
    }

    [cuDeviceGetName 2000] fn(driver, out: Out<u8>, room: i32, ordinal: i32) {
        driver.device(ordinal)?;
        out.set_text(identity::NAME, room.max(0) as usize)
    }

    [cuDeviceGetUuid 9020, cuDeviceGetUuid_v2 11040] fn(driver, out: Out<[u8; 16]>, ordinal: i32) {
        out.set(identity::uuid(driver.device(ordinal)?))
    }

    [cuDeviceGetPCIBusId 4010] fn(driver, out: Out<u8>, room: i32, ordinal: i32) {
        out.set_text(&identity::pci_bus_id(driver.device(ordinal)?), room.max(0) as usize)
    }

    [cuDeviceGetByPCIBusId 4010] fn(driver, out: Out<i32>, bus_id: In<c_char>) {
        let bus_id = bus_id.text()?;
        let ordinal = driver.visible.iter().position(|device| identity::is_at_pci_bus_id(*device, &bus_id));
        out.set(ordinal.ok_or(Error::INVALID_DEVICE)? as i32)
    }

    [cuDeviceTotalMem_v2 3020] fn(driver, out: Out<u64>, ordinal: i32) {
        out.set(settings().capacity(driver.device(ordinal)?))
    }

    [cuDeviceGetAttribute 2000] fn(driver, out: Out<i32>, which: u32, ordinal: i32) {
        let device = driver.device(ordinal)?;
        ensure((1..=last_attribute()).contains(&which), Error::INVALID_VALUE)?;
        out.set(attribute(device, which))
    }

    [cuDeviceComputeCapability 2000] fn(driver, major: Out<i32>, minor: Out<i32>, ordinal: i32) {
        driver.device(ordinal)?;
        major.set::<Error>(COMPUTE_CAPABILITY.0)?;
        minor.set(COMPUTE_CAPABILITY.1)
    }

    [cuDeviceCanAccessPeer 4000] fn(driver, out: Out<i32>, ordinal: i32, peer: i32) {
        out.set((driver.device(ordinal)? != driver.device(peer)?).into())
    }

    [cuDeviceGetP2PAttribute 8000] fn(driver, out: Out<i32>, which: u32, ordinal: i32, peer: i32) {
        const ACCESS_SUPPORTED: u32 = 2;
        ensure(driver.device(ordinal)? != driver.device(peer)?, Error::INVALID_DEVICE)?;
        ensure((1..=5).contains(&which), Error::INVALID_VALUE)?;
        out.set((which == ACCESS_SUPPORTED).into())
    }
}
