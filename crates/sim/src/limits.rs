//! A context's settings: limits, which cost memory, flags and peers.

use crate::context::ALL_FLAGS;
use crate::memory::{PAGE, physical::Charge, round_up};
use crate::prelude::*;
use crate::work::function::LAST_CACHE_CONFIG;
use cuota_sim_machine::settings::THREADS_PER_SM;

const STACK: usize = 0;
const LARGEST_STACK: u64 = 512 * KIB;
/// By `CUlimit`: stack, printf buffer, heap, sync depth, pending launches, L2 fetch, persisting L2.
const DEFAULTS: [u64; 7] = [KIB, MIB, 8 * MIB, 2, 2048, 64, 0];

pub struct Limits {
    values: [u64; 7],
    /// What the values cost above the defaults, which are part of the context's own memory.
    extra: Charge,
}

impl Limits {
    pub fn new(device: usize) -> Self {
        Self {
            values: DEFAULTS,
            extra: Charge::none(device, false),
        }
    }

    fn set(&mut self, limit: usize, value: u64) -> Result {
        let mut values = self.values;
        *values.get_mut(limit).ok_or(Error::UNSUPPORTED_LIMIT)? = value;
        ensure(values[STACK] <= LARGEST_STACK, Error::INVALID_VALUE)?;
        let bytes_per_unit = [settings().sms * THREADS_PER_SM, 1, 1, 0, KIB, 0, 0];
        let cost = |limit: usize| {
            values[limit]
                .saturating_sub(DEFAULTS[limit])
                .saturating_mul(bytes_per_unit[limit])
        };
        let total = (0..values.len()).map(cost).fold(0, u64::saturating_add);
        self.extra.resize(round_up(total, PAGE)?)?;
        self.values = values;
        Ok(())
    }

    /// A launch that needs more stack than the limit raises it for good.
    pub fn grow_stack(&mut self, bytes: u64) -> Result {
        if bytes > self.values[STACK] {
            self.set(STACK, bytes)
        } else {
            Ok(())
        }
    }
}

entries! { locked:
    [cuCtxSetLimit 3010] fn(driver, limit: u32, value: u64) {
        driver.context_mut(0)?.limits.set(limit as usize, value)
    }

    [cuCtxGetLimit 3010] fn(driver, out: Out<u64>, limit: u32) {
        out.set(*driver.context(0)?.limits.values.get(limit as usize).ok_or(Error::UNSUPPORTED_LIMIT)?)
    }

    [cuCtxGetFlags 7000] fn(driver, out: Out<u32>) {
        out.set(driver.context(0)?.flags)
    }

    [cuCtxSetFlags 12010] fn(driver, flags: u32) {
        ensure(flags & !ALL_FLAGS == 0, Error::INVALID_VALUE)?;
        driver.context_mut(0).map(|context| context.flags = flags)
    }

    [cuCtxGetCacheConfig 3020] fn(driver, out: Out<u32>) {
        out.set(driver.context(0)?.cache_config)
    }

    [cuCtxSetCacheConfig 3020] fn(driver, config: u32) {
        ensure(config <= LAST_CACHE_CONFIG, Error::INVALID_VALUE)?;
        driver.context_mut(0).map(|context| context.cache_config = config)
    }

    // The banks are four bytes wide, and on such a device a request for another width has no effect.
    [cuCtxGetSharedMemConfig 4020] fn(driver, out: Out<u32>) {
        driver.current()?;
        out.set(1)
    }

    [cuCtxSetSharedMemConfig 4020] fn(driver, config: u32) {
        driver.current()?;
        ensure(config <= 2, Error::INVALID_VALUE)
    }

    // With no persisting lines and no profiler attached, these have nothing to do.
    [cuCtxResetPersistingL2Cache 11000, cuProfilerStart 4000, cuProfilerStop 4000] fn(driver) {
        driver.current().map(drop)
    }

    [cuCtxGetApiVersion 3020] fn(driver, context: Handle, out: Out<u32>) {
        driver.context(context)?;
        out.set(3020)
    }

    [cuCtxGetStreamPriorityRange 5050] fn(driver, least: Out<i32>, greatest: Out<i32>) {
        driver.current()?;
        least.offer(0);
        greatest.offer(crate::work::stream::GREATEST_PRIORITY);
        Ok(())
    }

    [cuCtxEnablePeerAccess 4000] fn(driver, peer: Handle, flags: u32) {
        ensure(peer != 0, Error::INVALID_CONTEXT)?;
        ensure(flags == 0, Error::INVALID_VALUE)?;
        ensure(driver.context(0)?.device != driver.context(peer)?.device, Error::INVALID_DEVICE)?;
        ensure(driver.context_mut(0)?.peers.insert(peer), Error::PEER_ACCESS_ALREADY_ENABLED)
    }

    [cuCtxDisablePeerAccess 4000] fn(driver, peer: Handle) {
        ensure(peer != 0, Error::INVALID_CONTEXT)?;
        driver.context(peer)?;
        let context = driver.current()?;
        driver.wait_for_context(context);
        ensure(driver.context_mut(0)?.peers.remove(&peer), Error::PEER_ACCESS_NOT_ENABLED)
    }
}
