//! Green contexts, minimally: each costs a little memory and is otherwise another name for the primary context.

use crate::prelude::*;

const COST: u64 = 4 * MIB;
const SM_RESOURCE: u32 = 1;
/// A descriptor carries nothing that the simulator uses, so all are the same.
const DESCRIPTOR: Handle = 0x900;

/// `CUdevResource`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Resource {
    kind: u32,
    internal: [u32; 23],
    sms: u32,
    rest: [u32; 11],
}

impl Resource {
    fn of(sms: u32) -> Self {
        Self {
            kind: SM_RESOURCE,
            internal: [0; 23],
            sms,
            rest: [0; 11],
        }
    }
}

impl State {
    fn green(&self, handle: Handle) -> Result<Handle> {
        self.contexts
            .get(&handle)
            .and_then(|context| context.parent)
            .map(|_| handle)
            .ok_or(Error::INVALID_CONTEXT)
    }
}

entries! { locked:
    [cuDeviceGetDevResource 12040] fn(driver, ordinal: i32, out: Out<Resource>, kind: u32) {
        driver.device(ordinal)?;
        ensure(kind == SM_RESOURCE, Error::NOT_SUPPORTED)?;
        out.set(Resource::of(settings().sms as u32))
    }

    [cuDevSmResourceSplitByCount 12040]
    fn(_, out: Out<Resource>, groups: Out<u32>, whole: In<Resource>, remainder: Out<Resource>, _: u32, least: u32) {
        let (sms, each) = (whole.get()?.sms, least.max(1));
        let count = if out.is_null() { sms / each } else { groups.get()?.min(sms / each) };
        (0..count as usize).for_each(|index| out.at(index).offer(Resource::of(each)));
        remainder.offer(Resource::of(sms - count * each));
        groups.set(count)
    }

    [cuDevResourceGenerateDesc 12040] fn(_, out: Out<Handle>, resources: In<Resource>, count: u32) {
        ensure(count > 0 && resources.get()?.kind == SM_RESOURCE, Error::INVALID_VALUE)?;
        out.set(DESCRIPTOR)
    }

    [cuGreenCtxCreate 12040] fn(driver, out: Out<Handle>, descriptor: Handle, ordinal: i32, _: u32) {
        ensure(descriptor == DESCRIPTOR, Error::INVALID_VALUE)?;
        out.fill(|| {
            let (device, parent) = (driver.device(ordinal)?, driver.retain_primary(ordinal)?);
            let header = driver.spare_header();
            if let Err(error) = driver.activate(header, device, 0, COST).map(|green| green.parent = Some(parent)) {
                return driver.release_primary(ordinal).and(Err(error));
            }
            // Its work is counted in the parent, so a wait must always look there.
            header.busy.store(1, Release);
            Ok(header.handle())
        })
    }

    [cuGreenCtxDestroy 12040] fn(driver, green: Handle) {
        let device = driver.contexts[&driver.green(green)?].device;
        driver.contexts.remove(&green);
        let ordinal = driver.ordinal(device).ok_or(Error::INVALID_DEVICE)?;
        driver.release_primary(ordinal)
    }

    [cuCtxFromGreenCtx 12040] fn(driver, out: Out<Handle>, green: Handle) {
        out.set(driver.green(green)?)
    }

    [cuGreenCtxStreamCreate 12050] fn(driver, out: Out<Handle>, green: Handle, flags: u32, priority: i32) {
        let green = driver.green(green)?;
        out.fill(|| driver.create_stream(green, flags, priority))
    }
}
