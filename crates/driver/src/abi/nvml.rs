//! NVML's structures.

/// NVML gives this for a process's memory where the driver does not know it.
pub const NOT_AVAILABLE: u64 = u64::MAX;
/// NVML gives this for an instance id outside MIG.
const NO_INSTANCE: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub total: u64,
    pub free: u64,
    /// Includes what the driver reserves.
    pub used: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryV2 {
    pub version: u32,
    pub total: u64,
    pub reserved: u64,
    pub free: u64,
    pub used: u64,
}

impl MemoryV2 {
    pub const VERSION: u32 = 2 << 24 | size_of::<Self>() as u32;
}

/// An entry of a process list. The versions differ only in what follows the memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Process<const EXTRA_WORDS: usize> {
    pub pid: u32,
    pub used: u64,
    /// The GPU and compute instance ids, and then the bytes of protected memory.
    extra: [[u32; 2]; EXTRA_WORDS],
}

pub type ProcessV1 = Process<0>;
pub type ProcessV2 = Process<1>;
pub type ProcessDetail = Process<2>;

impl<const EXTRA_WORDS: usize> Default for Process<EXTRA_WORDS> {
    fn default() -> Self {
        Self {
            pid: 0,
            used: 0,
            extra: std::array::from_fn(|word| if word == 0 { [NO_INSTANCE; 2] } else { [0; 2] }),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ProcessDetails<'a> {
    pub version: u32,
    /// 0 for compute processes.
    pub mode: u32,
    pub count: u32,
    pub entries: super::Ptr<'a, ProcessDetail>,
}

impl<const EXTRA_WORDS: usize> Process<EXTRA_WORDS> {
    /// The same entry with another figure for its memory.
    pub fn using(self, used: u64) -> Self {
        Self { used, ..self }
    }
}
