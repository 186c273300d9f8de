//! Streams, and submitting to them.

use super::{graph::Task, operation::Work};
use crate::prelude::*;
use crate::thread::thread;

pub const GREATEST_PRIORITY: i32 = -5;
const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;

const PRIORITY: u32 = 8;
/// The access policy window, the synchronization policy, the priority, the memory domains, NVLink scheduling.
const ATTRIBUTES: [u32; 6] = [1, 3, PRIORITY, 9, 10, 16];

/// The part of `CUstreamAttrValue` that every CUDA version has.
type Attribute = [i32; 8];

pub struct Stream {
    pub context: Handle,
    flags: u32,
    priority: i32,
    /// The hints that the program has set, by `CUstreamAttrID`.
    attributes: BTreeMap<u32, Attribute>,
}

impl Stream {
    pub fn is_blocking(&self) -> bool {
        self.flags & NON_BLOCKING == 0
    }
}

impl State {
    pub fn create_stream(&mut self, context: Handle, flags: u32, priority: i32) -> Result<Handle> {
        let context = self.context(context)?.header.handle();
        ensure(flags <= NON_BLOCKING, Error::INVALID_VALUE)?;
        Ok(register(
            &mut self.streams,
            Stream {
                context,
                flags,
                priority: priority.clamp(GREATEST_PRIORITY, 0),
                attributes: BTreeMap::new(),
            },
        ))
    }

    /// Checks a program's handle, and replaces the special ones with the stream that they stand for.
    pub fn stream(&mut self, handle: Handle) -> Result<Handle> {
        let owner = match handle {
            0 if thread().per_thread_call.get() => thread().id.get(),
            0 | LEGACY => 0,
            PER_THREAD => thread().id.get(),
            _ => {
                return ensure(self.streams.contains_key(&handle), Error::INVALID_HANDLE)
                    .map(|()| handle);
            }
        };
        if let Some(stream) = self.context(0)?.default_streams.get(&owner) {
            return Ok(*stream);
        }
        let stream = self.create_stream(0, 0, 0)?;
        self.context_mut(0)?.default_streams.insert(owner, stream);
        Ok(stream)
    }

    fn describe_stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        let stream = self.stream(handle)?;
        self.streams.get_mut(&stream).ok_or(Error::INVALID_HANDLE)
    }

    pub fn legacy_stream_of(&self, context: Handle) -> Option<Handle> {
        self.contexts
            .get(&context)?
            .default_streams
            .get(&0)
            .copied()
    }

    pub fn ordinal_of_stream(&self, stream: Handle) -> Result<i32> {
        self.ordinal(self.context(self.streams[&stream].context)?.device)
            .ok_or(Error::INVALID_DEVICE)
    }

    /// Captures a task, or starts it.
    pub fn submit(&mut self, stream: Handle, task: Task) -> Result {
        if self.is_captured(stream)? {
            self.capture_task(stream, task)
        } else {
            self.start(stream, task)
        }
    }

    /// For work whose addresses the driver can check at the call, as it cannot a kernel's.
    pub fn submit_checked(&mut self, stream: Handle, work: Work) -> Result {
        if !self.is_captured(stream)? {
            ensure(
                self.out_of_reach(self.streams[&stream].context, &work, true)
                    .is_none(),
                Error::INVALID_VALUE,
            )?;
        }
        self.submit(stream, Task::Run(work))
    }

    /// The stream that a wait or a query is about.
    fn watched_stream(&mut self, handle: Handle) -> Result<Handle> {
        let stream = self.stream(handle)?;
        self.refuse_if_captured(stream)?;
        self.refuse_unsafe_call().map(|()| stream)
    }

    fn submit_value(&mut self, stream: Handle, address: u64, size: u64, work: Work) -> Result {
        let stream = self.stream(stream)?;
        ensure(address.is_multiple_of(size), Error::INVALID_VALUE)?;
        self.submit_checked(stream, work)
    }

    fn write_value(&mut self, stream: Handle, address: u64, size: u64, value: u64) -> Result {
        self.submit_value(
            stream,
            address,
            size,
            Work::WriteValue {
                address,
                size,
                value,
            },
        )
    }

    fn wait_value(
        &mut self,
        stream: Handle,
        address: u64,
        size: u64,
        value: u64,
        flags: u32,
    ) -> Result {
        let is_met: fn(u64, u64) -> bool = match flags {
            0 => |found, value| found.wrapping_sub(value) as i64 >= 0,
            1 => |found, value| found == value,
            2 => |found, value| found & value != 0,
            _ => return Err(Error::NOT_SUPPORTED),
        };
        self.submit_value(
            stream,
            address,
            size,
            Work::WaitValue {
                address,
                size,
                value,
                is_met,
            },
        )
    }
}

entries! { locked:
    [cuStreamCreate 2000] fn(driver, out: Out<Handle>, flags: u32) {
        out.fill(|| driver.create_stream(0, flags, 0))
    }

    [cuStreamCreateWithPriority 5050] fn(driver, out: Out<Handle>, flags: u32, priority: i32) {
        out.fill(|| driver.create_stream(0, flags, priority))
    }

    [cuStreamDestroy 2000, cuStreamDestroy_v2 4000] fn(driver, stream: Handle) {
        driver.streams.remove(&stream).ok_or(Error::INVALID_HANDLE)?;
        driver.captures.retain(|_, capture| capture.origin != stream);
        Ok(())
    }

    [cuStreamSynchronize 2000 ptsz 7000] fn(driver, stream: Handle) {
        let stream = driver.watched_stream(stream)?;
        driver.wait_for_stream(stream);
        driver.pools.release_excess();
        Ok(())
    }

    [cuStreamQuery 2000 ptsz 7000] fn(driver, stream: Handle) {
        let stream = driver.watched_stream(stream)?;
        let marks = driver.marks_of_stream(stream);
        driver.poll(&marks)
    }

    [cuStreamGetFlags 5050 ptsz 7000] fn(driver, stream: Handle, out: Out<u32>) {
        out.set(driver.describe_stream(stream)?.flags)
    }

    [cuStreamGetPriority 5050 ptsz 7000] fn(driver, stream: Handle, out: Out<i32>) {
        out.set(driver.describe_stream(stream)?.priority)
    }

    [cuStreamGetAttribute 11000 ptsz 11000] fn(driver, stream: Handle, which: u32, out: Out<Attribute>) {
        let stream = driver.describe_stream(stream)?;
        ensure(ATTRIBUTES.contains(&which), Error::INVALID_VALUE)?;
        match which {
            PRIORITY => out.cast().set(stream.priority),
            _ => out.set(stream.attributes.get(&which).copied().unwrap_or_default()),
        }
    }

    [cuStreamSetAttribute 11000 ptsz 11000] fn(driver, stream: Handle, which: u32, value: In<Attribute>) {
        let (stream, value) = (driver.describe_stream(stream)?, value.get()?);
        ensure(ATTRIBUTES.contains(&which), Error::INVALID_VALUE)?;
        match which {
            PRIORITY => stream.priority = value[0].clamp(GREATEST_PRIORITY, 0),
            _ => drop(stream.attributes.insert(which, value)),
        }
        Ok(())
    }

    [cuStreamCopyAttributes 11000 ptsz 11000] fn(driver, to: Handle, from: Handle) {
        let from = driver.describe_stream(from)?;
        let (context, copied) = (from.context, (from.priority, from.attributes.clone()));
        let to = driver.describe_stream(to)?;
        ensure(to.context == context, Error::INVALID_VALUE)?;
        (to.priority, to.attributes) = copied;
        Ok(())
    }

    [cuStreamGetId 12000 ptsz 12000] fn(driver, stream: Handle, out: Out<u64>) {
        out.set(driver.stream(stream)?)
    }

    [cuStreamGetDevice 12080 ptsz 12080] fn(driver, stream: Handle, out: Out<i32>) {
        let stream = driver.stream(stream)?;
        out.set(driver.ordinal_of_stream(stream)?)
    }

    [cuStreamGetCtx 9020 ptsz 9020] fn(driver, stream: Handle, out: Out<Handle>) {
        out.set(driver.describe_stream(stream)?.context)
    }

    [cuStreamGetCtx_v2 12050 ptsz 12050] fn(driver, stream: Handle, out: Out<Handle>, green: Out<Handle>) {
        out.offer(driver.describe_stream(stream)?.context);
        green.offer(0);
        Ok(())
    }

    [cuStreamWriteValue32 8000 ptsz 8000, cuStreamWriteValue32_v2 11070 ptsz 11070]
    fn(driver, stream: Handle, address: u64, value: u32) {
        driver.write_value(stream, address, 4, value.into())
    }

    [cuStreamWriteValue64 9000 ptsz 9000, cuStreamWriteValue64_v2 11070 ptsz 11070]
    fn(driver, stream: Handle, address: u64, value: u64) {
        driver.write_value(stream, address, 8, value)
    }

    [cuStreamWaitValue32 8000 ptsz 8000, cuStreamWaitValue32_v2 11070 ptsz 11070]
    fn(driver, stream: Handle, address: u64, value: u32, flags: u32) {
        driver.wait_value(stream, address, 4, value.into(), flags)
    }

    [cuStreamWaitValue64 9000 ptsz 9000, cuStreamWaitValue64_v2 11070 ptsz 11070]
    fn(driver, stream: Handle, address: u64, value: u64, flags: u32) {
        driver.wait_value(stream, address, 8, value, flags)
    }
}
