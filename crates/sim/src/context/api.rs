//! The entry points of contexts.

use super::*;

/// The current context, read without the lock.
#[inline(always)]
fn living(thread: &Thread) -> Result<&'static Header> {
    let header = thread.current().ok_or(Error::INVALID_CONTEXT)?;
    ensure(header.is_alive(), Error::CONTEXT_IS_DESTROYED)?;
    Ok(header)
}

/// The given or current context. Only another one than the current needs the lock.
#[inline(always)]
fn named(thread: &Thread, handle: Handle) -> Result<&'static Header> {
    #[cold]
    fn look_up(handle: Handle) -> Result<&'static Header> {
        let header = Driver::lock().header(handle)?;
        ensure(header.is_alive(), Error::CONTEXT_IS_DESTROYED).map(|()| header)
    }
    let is_current = handle == 0
        || thread
            .current()
            .is_some_and(|current| current.handle() == handle);
    if is_current {
        living(thread)
    } else {
        look_up(handle)
    }
}

#[inline(always)]
fn synchronize(header: &Header) -> Result {
    #[cold]
    fn really(handle: Handle) -> Result {
        ensure(!thread().in_host_function.get(), Error::NOT_PERMITTED)?;
        let mut driver = Driver::lock();
        let context = driver.context(handle)?.header.handle();
        driver.refuse_if_capturing(context)?;
        driver.wait_for_context(context);
        driver.pools.release_excess();
        Ok(())
    }
    let is_idle = header.busy.load(Acquire) == 0 && !pool::MAY_HAVE_EXCESS.load(Relaxed);
    if is_idle {
        Ok(())
    } else {
        really(header.handle())
    }
}

entries! { unlocked:
    [cuCtxGetCurrent 4000] fn(thread, out: Out<Handle>) {
        out.set(thread.current().map_or(0, Header::handle))
    }

    [cuCtxSynchronize 2000] fn(thread) {
        synchronize(living(thread)?)
    }

    [cuCtxSynchronize_v2 13000] fn(thread, context: Handle) {
        synchronize(named(thread, context)?)
    }

    [cuCtxGetId 12000] fn(thread, context: Handle, out: Out<u64>) {
        out.set(named(thread, context)?.id.load(Relaxed))
    }

    [cuCtxGetDevice 2000] fn(thread, out: Out<i32>) {
        out.set(living(thread)?.ordinal.load(Relaxed))
    }

    [cuCtxGetDevice_v2 13000] fn(thread, out: Out<i32>, context: Handle) {
        out.set(named(thread, context)?.ordinal.load(Relaxed))
    }

    [cuCtxPopCurrent 2000, cuCtxPopCurrent_v2 4000] fn(thread, out: Out<Handle>) {
        out.offer(thread.pop().ok_or(Error::INVALID_CONTEXT)?.handle());
        Ok(())
    }
}

entries! { locked:
    [cuCtxCreate 2000, cuCtxCreate_v2 3020] fn(driver, out: Out<Handle>, flags: u32, ordinal: i32) {
        driver.create_context(out, flags, ordinal)
    }

    [cuCtxCreate_v3 11040] fn(driver, out: Out<Handle>, _: usize, _: i32, flags: u32, ordinal: i32) {
        driver.create_context(out, flags, ordinal)
    }

    [cuCtxCreate_v4 12050] fn(driver, out: Out<Handle>, _: usize, flags: u32, ordinal: i32) {
        driver.create_context(out, flags, ordinal)
    }

    [cuCtxDestroy 2000, cuCtxDestroy_v2 4000] fn(driver, context: Handle) {
        driver.destroy_context(context)
    }

    [cuCtxAttach 2000] fn(driver, out: Out<Handle>, flags: u32) {
        ensure(flags == 0, Error::INVALID_VALUE)?;
        out.fill(|| {
            driver.context_mut(0)?.attachments += 1;
            driver.current()
        })
    }

    [cuCtxDetach 2000] fn(driver, context: Handle) {
        ensure(driver.current()? == context, Error::INVALID_CONTEXT)?;
        match &mut driver.context_mut(context)?.attachments {
            1 => return driver.destroy_context(context),
            attachments => *attachments -= 1,
        }
        Ok(())
    }

    [cuCtxPushCurrent 2000, cuCtxPushCurrent_v2 4000] fn(driver, context: Handle) {
        ensure(context != 0, Error::INVALID_VALUE)?;
        driver.bindable(context).map(|header| thread().push(header))
    }

    [cuCtxSetCurrent 4000] fn(driver, context: Handle) {
        let header = (context != 0).then(|| driver.bindable(context)).transpose()?;
        thread().pop();
        if let Some(header) = header {
            thread().push(header);
        }
        Ok(())
    }
}
