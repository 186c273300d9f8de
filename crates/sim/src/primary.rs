//! Primary contexts. Each keeps its handle for the life of the process, and gets a new id when it is revived.

use crate::context::{ALL_FLAGS, Header};
use crate::prelude::*;

pub struct Primary {
    header: &'static Header,
    flags: u32,
    retains: u32,
}

impl State {
    pub fn is_primary(&self, context: Handle) -> bool {
        self.primaries
            .values()
            .any(|primary| primary.header.handle() == context)
    }

    fn primary(&mut self, ordinal: i32) -> Result<&mut Primary> {
        let device = self.device(ordinal)?;
        Ok(self.primaries.entry(device).or_insert_with(|| {
            let header: &Header = Box::leak(Box::default());
            self.headers.insert(header.handle(), header);
            Primary {
                header,
                flags: 0,
                retains: 0,
            }
        }))
    }

    fn retain_at_once(&mut self, ordinal: i32) -> Result<Handle> {
        let Primary { header, flags, .. } = *self.primary(ordinal)?;
        if !header.is_alive() {
            self.activate(
                header,
                self.device(ordinal)?,
                flags,
                settings().context_cost,
            )?;
        }
        self.primary(ordinal)?.retains += 1;
        Ok(header.handle())
    }
}

impl Driver {
    pub fn retain_primary(&mut self, ordinal: i32) -> Result<Handle> {
        match self.primary(ordinal)?.header.is_alive() {
            true => self.retain_at_once(ordinal),
            false => self.slowly(|state| state.retain_at_once(ordinal)),
        }
    }

    pub fn release_primary(&mut self, ordinal: i32) -> Result {
        let Primary {
            header, retains, ..
        } = *self.primary(ordinal)?;
        if retains == 1 {
            // Before counting down, so that a thread that retains it meanwhile keeps it alive.
            self.wait_for_context(header.handle());
        }
        let primary = self.primary(ordinal)?;
        primary.retains = primary
            .retains
            .checked_sub(1)
            .ok_or(Error::INVALID_CONTEXT)?;
        if primary.retains == 0 {
            self.tear_down(header.handle());
        }
        Ok(())
    }
}

entries! { locked:
    [cuDevicePrimaryCtxRetain 7000] fn(driver, out: Out<Handle>, ordinal: i32) {
        out.fill(|| driver.retain_primary(ordinal))
    }

    [cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000] fn(driver, ordinal: i32) {
        driver.release_primary(ordinal)
    }

    [cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000] fn(driver, ordinal: i32) {
        let context = driver.primary(ordinal)?.header.handle();
        driver.tear_down(context);
        Ok(())
    }

    [cuDevicePrimaryCtxSetFlags 7000, cuDevicePrimaryCtxSetFlags_v2 11000] fn(driver, ordinal: i32, flags: u32) {
        ensure(flags & !ALL_FLAGS == 0, Error::INVALID_VALUE)?;
        let primary = driver.primary(ordinal)?;
        primary.flags = flags;
        let handle = primary.header.handle();
        driver.contexts.entry(handle).and_modify(|context| context.flags = flags);
        Ok(())
    }

    [cuDevicePrimaryCtxGetState 7000] fn(driver, ordinal: i32, flags: Out<u32>, active: Out<i32>) {
        let primary = driver.primary(ordinal)?;
        flags.set::<Error>(primary.flags)?;
        active.set(primary.header.is_alive().into())
    }
}
