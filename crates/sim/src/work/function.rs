//! What programs ask about kernels, and set on them. A kernel uses no static shared memory, and few registers.

use super::image::Kernel;
use crate::device::{
    BLOCKS_PER_SM, LARGEST_BLOCK, SHARED_PER_BLOCK, WARP, shared_memory_per_sm,
    shared_memory_with_opt_in,
};
use crate::prelude::*;
use cuota_sim_machine::identity::COMPUTE_CAPABILITY;
use cuota_sim_machine::settings::THREADS_PER_SM;

const DYNAMIC_SHARED_MEMORY: u32 = 8;
const CARVEOUT: u32 = 9;
/// So few that they never limit occupancy.
const REGISTERS: i32 = 32;
pub const LAST_CACHE_CONFIG: u32 = 3;

impl Kernel {
    /// By `CUfunction_attribute`.
    fn attribute(&self, attribute: u32) -> Result<i32> {
        let initial = match attribute {
            0 => LARGEST_BLOCK as i32,
            3 => self.stack as i32,
            4 => REGISTERS,
            5 | 6 => COMPUTE_CAPABILITY.0 * 10 + COMPUTE_CAPABILITY.1, // PTX and binary versions
            DYNAMIC_SHARED_MEMORY => SHARED_PER_BLOCK as i32,
            CARVEOUT => -1,
            1..=17 => 0,
            _ => return Err(Error::INVALID_VALUE),
        };
        Ok(self
            .attributes
            .borrow()
            .get(&attribute)
            .copied()
            .unwrap_or(initial))
    }

    fn set_attribute(&self, attribute: u32, value: i32) -> Result {
        let allowed = match attribute {
            DYNAMIC_SHARED_MEMORY => 0..=shared_memory_with_opt_in() as i32,
            CARVEOUT => -1..=100,
            11..=15 | 17 => 0..=i32::MAX, // clusters, and the shared memory mode
            _ => return Err(Error::INVALID_VALUE),
        };
        ensure(allowed.contains(&value), Error::INVALID_VALUE)?;
        self.attributes.borrow_mut().insert(attribute, value);
        Ok(())
    }

    fn parameter_list(&self) -> Result<&[(u64, u64)]> {
        self.parameters.as_deref().ok_or(Error::NOT_SUPPORTED)
    }
}

/// How many such blocks a multiprocessor holds at once.
fn resident_blocks(threads: u64, shared_memory: u64) -> u64 {
    if threads > LARGEST_BLOCK || shared_memory > shared_memory_with_opt_in() {
        return 0;
    }
    let by_threads = THREADS_PER_SM / threads.next_multiple_of(WARP);
    by_threads
        .min(shared_memory_per_sm() / shared_memory.max(1))
        .min(BLOCKS_PER_SM)
}

fn positive(number: i32) -> Result<u64> {
    ensure(number > 0, Error::INVALID_VALUE).map(|()| number as u64)
}

entries! { locked:
    [cuFuncGetAttribute 2020, cuKernelGetAttribute 12000] fn(driver, out: Out<i32>, attribute: u32, function: Handle) {
        out.set(driver.code.kernel(function)?.attribute(attribute)?)
    }

    [cuFuncSetAttribute 9000] fn(driver, function: Handle, attribute: u32, value: i32) {
        driver.code.kernel(function)?.set_attribute(attribute, value)
    }

    [cuKernelSetAttribute 12000] fn(driver, attribute: u32, value: i32, kernel: Handle, ordinal: i32) {
        driver.device(ordinal)?;
        driver.code.kernel(kernel)?.set_attribute(attribute, value)
    }

    // These are hints, which no call reads back.
    [cuFuncSetCacheConfig 3000, cuKernelSetCacheConfig 12000, cuFuncSetSharedMemConfig 4020]
    fn(driver, function: Handle, config: u32) {
        driver.code.kernel(function)?;
        ensure(config <= LAST_CACHE_CONFIG, Error::INVALID_VALUE)
    }

    [cuFuncGetName 12030, cuKernelGetName 12030] fn(driver, out: Out<*const c_char>, function: Handle) {
        out.set(driver.code.kernel(function)?.name.as_ptr())
    }

    [cuFuncGetParamCount 13020, cuKernelGetParamCount 13020] fn(driver, function: Handle, out: Out<usize>) {
        out.set(driver.code.kernel(function)?.parameter_list()?.len())
    }

    [cuFuncGetParamInfo 12040, cuKernelGetParamInfo 12040]
    fn(driver, function: Handle, index: usize, offset: Out<u64>, size: Out<u64>) {
        let parameter = *driver.code.kernel(function)?.parameter_list()?.get(index).ok_or(Error::INVALID_VALUE)?;
        size.offer(parameter.1);
        offset.set(parameter.0)
    }

    [cuOccupancyMaxActiveBlocksPerMultiprocessor 6050, cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags 7000]
    fn(driver, out: Out<i32>, function: Handle, threads: i32, shared_memory: u64) {
        driver.code.kernel(function)?;
        out.set(resident_blocks(positive(threads)?, shared_memory) as i32)
    }

    [cuOccupancyMaxPotentialBlockSize 6050, cuOccupancyMaxPotentialBlockSizeWithFlags 7000] fn(
        driver, grid: Out<i32>, block: Out<i32>, function: Handle, shared_memory_of: Option<extern "C" fn(i32) -> u64>,
        shared_memory: u64, limit: i32,
    ) {
        driver.code.kernel(function)?;
        let limit = if limit == 0 { LARGEST_BLOCK } else { positive(limit)?.min(LARGEST_BLOCK) };
        let sizes = (1..=limit.div_ceil(WARP)).map(|warps| (warps * WARP).min(limit));
        let with_blocks = |threads: u64| {
            (threads, resident_blocks(threads, shared_memory_of.map_or(shared_memory, |of| of(threads as i32))))
        };
        let best = sizes.map(with_blocks).filter(|(_, blocks)| *blocks > 0).max_by_key(|(threads, blocks)| threads * blocks);
        let (threads, blocks) = best.unwrap_or_default();
        grid.set::<Error>((blocks * settings().sms) as i32)?;
        block.set(threads as i32)
    }

    [cuOccupancyAvailableDynamicSMemPerBlock 10020]
    fn(driver, out: Out<u64>, function: Handle, blocks: i32, threads: i32) {
        let allowed = driver.code.kernel(function)?.attribute(DYNAMIC_SHARED_MEMORY)? as u64;
        ensure(positive(blocks)? <= resident_blocks(positive(threads)?, 0), Error::INVALID_VALUE)?;
        out.set(allowed.min(shared_memory_per_sm() / blocks as u64))
    }
}
