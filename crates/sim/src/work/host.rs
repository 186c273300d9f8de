//! Host functions and stream callbacks. Each runs on a thread of the driver's, which waits for the work before it.

use super::{graph::Task, operation::Work};
use crate::prelude::*;
use crate::thread::thread;
use cuota_sim_machine::liveness::spawn_quietly;
use std::sync::{Arc, atomic::AtomicBool};

pub type HostFunction = Arc<dyn Fn() + Send + Sync>;

impl State {
    pub fn start_host_function(&mut self, stream: Handle, function: HostFunction) -> Result {
        let (before, returned) = (
            self.marks_of_stream(stream),
            Arc::new(AtomicBool::new(false)),
        );
        let work = Work::HostFunction(Arc::clone(&returned));
        let run = move || {
            Driver::lock().wait(&before);
            thread().in_host_function.set(true);
            function();
            returned.store(true, Release);
        };
        spawn_quietly(run).map_err(|_| Error::OPERATING_SYSTEM)?;
        self.enqueue(stream, work, Vec::new());
        Ok(())
    }
}

entries! { locked:
    [cuLaunchHostFunc 10000 ptsz 10000, cuLaunchHostFunc_v2 13010 ptsz 13010]
    fn(driver, stream: Handle, function: Option<extern "C" fn(usize)>, data: usize) {
        let (stream, function) = (driver.stream(stream)?, function.ok_or(Error::INVALID_VALUE)?);
        driver.submit(stream, Task::Call(Arc::new(move || function(data))))
    }

    [cuStreamAddCallback 5000 ptsz 7000]
    fn(driver, handle: Handle, callback: Option<extern "C" fn(Handle, i32, usize)>, data: usize) {
        let (stream, callback) = (driver.stream(handle)?, callback.ok_or(Error::INVALID_VALUE)?);
        driver.refuse_if_captured(stream)?;
        driver.start_host_function(stream, Arc::new(move || callback(handle, 0, data)))
    }
}
