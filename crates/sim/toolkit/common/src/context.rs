//! The lazy start. The first call that needs the driver initializes it, and the first that needs a context makes a
//! primary context current, unless the thread has a current context already.

use crate::driver::fetch;
use crate::{Error, Handle, Result, driver, ensure};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::OnceLock;

struct Primary {
    context: Handle,
    /// False from a reset until the next use.
    is_retained: bool,
}

/// By device.
static PRIMARIES: Mutex<BTreeMap<i32, Primary>> = Mutex::new(BTreeMap::new());

/// 0 if there is no driver.
pub fn driver_version() -> i32 {
    fetch(|version| driver!(cuDriverGetVersion @2020 (version))).unwrap_or(0)
}

/// Initializes the driver, which must be of CUDA `major` or later. A failure lasts for the life of the process.
pub fn start(major: i32) -> Result {
    static STARTED: OnceLock<Result> = OnceLock::new();
    *STARTED.get_or_init(|| {
        ensure(driver_version() / 1000 >= major, Error::INSUFFICIENT_DRIVER)?;
        driver!(cuInit(0))
    })
}

/// The primary context of `device`, which this library retains once.
pub fn primary(device: i32) -> Result<Handle> {
    let mut primaries = PRIMARIES.lock();
    if let Some(primary) = primaries.get(&device).filter(|primary| primary.is_retained) {
        return Ok(primary.context);
    }
    let context = fetch(|context| driver!(cuDevicePrimaryCtxRetain(context, device)))?;
    primaries.insert(
        device,
        Primary {
            context,
            is_retained: true,
        },
    );
    Ok(context)
}

pub fn set_device(device: i32) -> Result {
    driver!(cuCtxSetCurrent(primary(device)?))
}

fn current() -> Result<Handle> {
    fetch(|context| driver!(cuCtxGetCurrent(context)))
}

/// The device whose primary context the thread would get at its next use, if it has no context to use now.
fn device_to_start() -> Result<Option<i32>> {
    let context = current()?;
    if context == 0 {
        return Ok(Some(0));
    }
    let was_reset = |primary: &Primary| primary.context == context && !primary.is_retained;
    Ok(PRIMARIES
        .lock()
        .iter()
        .find_map(|(device, primary)| was_reset(primary).then_some(*device)))
}

/// The thread's device. Asking creates no context.
pub fn device() -> Result<i32> {
    device_to_start()?.map_or_else(|| fetch(|device| driver!(cuCtxGetDevice(device))), Ok)
}

/// Gives the thread a context if it has none.
pub fn ensure_current() -> Result {
    device_to_start()?.map_or(Ok(()), set_device)
}

/// Destroys the primary context of the thread's device.
pub fn reset() -> Result {
    let device = device()?;
    let mut primaries = PRIMARIES.lock();
    driver!(cuDevicePrimaryCtxReset(device))?;
    match primaries.get_mut(&device) {
        Some(primary) if primary.is_retained => {
            primary.is_retained = false;
            driver!(cuDevicePrimaryCtxRelease(device))
        }
        _ => Ok(()),
    }
}
