//! Kernel launches.

use super::kernel::{BuiltIn, Launch};
use super::{graph::Task, image::Kernel, operation::Work};
use crate::device::LARGEST_BLOCK;
use crate::prelude::*;

const BUFFER_POINTER: usize = 1;

/// `CUDA_KERNEL_NODE_PARAMS`, which has all that a launch has but the stream.
#[repr(C)]
pub struct Call {
    pub function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_memory: u32,
    arguments: In<In<u8>>,
    extra: In<In<u8>>,
}

/// The start of `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_memory: u32,
    stream: Handle,
}

impl Call {
    /// The packed arguments in `extra`, a list of keys and values that ends with 0.
    fn buffer(&self) -> Result<In<u8>> {
        let keys = (0..)
            .step_by(2)
            .map(|index| (index, self.extra.cast::<usize>().nth(index).unwrap_or(0)));
        let found = keys
            .take_while(|(_, key)| *key != 0)
            .find(|(_, key)| *key == BUFFER_POINTER);
        Ok(self.extra.nth(found.ok_or(Error::INVALID_VALUE)?.0 + 1)?)
    }

    /// The first eight bytes of each argument.
    fn values(&self, entry: &Kernel) -> Result<Vec<u64>> {
        let read = |(index, &(offset, size)): (usize, &(u64, u64))| {
            let (bytes, start) = if self.arguments.is_null() {
                (self.buffer()?, offset)
            } else {
                (self.arguments.nth(index)?, 0)
            };
            let mut positions = (start..start + size.min(8)).rev();
            positions.try_fold(0, |value: u64, position| {
                Ok(value << 8 | u64::from(bytes.nth(position as usize)?))
            })
        };
        entry
            .parameters
            .iter()
            .flatten()
            .enumerate()
            .map(read)
            .collect()
    }
}

impl State {
    pub fn kernel_task(&mut self, call: &Call, context: Handle) -> Result<Task> {
        let entry = self.launchable(call.function, context)?;
        let threads = call
            .block
            .into_iter()
            .map(u64::from)
            .fold(1, u64::saturating_mul);
        ensure(
            (1..=LARGEST_BLOCK).contains(&threads) && !call.grid.contains(&0),
            Error::INVALID_VALUE,
        )?;
        let built_in = BuiltIn::new(entry.name.to_bytes(), &call.values(&entry)?);
        Ok(Task::Run(Work::Kernel(Launch { entry, built_in })))
    }

    fn launch(&mut self, call: Call, stream: Handle) -> Result {
        let stream = self.stream(stream)?;
        let task = self.kernel_task(&call, self.streams[&stream].context)?;
        self.submit(stream, task)
    }
}

entries! { unless_empty:
    [cuLaunchKernel 4000 ptsz 7000] fn(
        driver, function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared_memory: u32,
        stream: Handle, arguments: In<In<u8>>, extra: In<In<u8>>,
    ) {
        let (grid, block) = ([grid_x, grid_y, grid_z], [x, y, z]);
        driver.launch(Call { function, grid, block, shared_memory, arguments, extra }, stream)
    }
}

entries! { locked:
    [cuLaunchCooperativeKernel 9000 ptsz 9000] fn(
        driver, function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared_memory: u32,
        stream: Handle, arguments: In<In<u8>>,
    ) {
        let (grid, block) = ([grid_x, grid_y, grid_z], [x, y, z]);
        driver.launch(Call { function, grid, block, shared_memory, arguments, extra: In::NULL }, stream)
    }

    [cuLaunchKernelEx 11060 ptsz 11060]
    fn(driver, config: In<Config>, function: Handle, arguments: In<In<u8>>, extra: In<In<u8>>) {
        let Config { grid, block, shared_memory, stream } = config.get()?;
        driver.launch(Call { function, grid, block, shared_memory, arguments, extra }, stream)
    }
}
