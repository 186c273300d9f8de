//! What every entry point does around its body: start as much as it needs, and remember its error.

use cuota_sim_toolkit::driver::PER_THREAD;
use cuota_sim_toolkit::{Error, Result, context, export};
use std::cell::Cell;

/// The release whose headers this library follows.
pub const VERSION: i32 = if cfg!(major = "12") { 12090 } else { 13020 };

thread_local! {
    pub static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

fn finish(symbol: &'static str, result: Result) -> i32 {
    let Err(error) = result else { return 0 };
    if error == Error::NOT_SUPPORTED {
        export::report_lack(symbol);
    }
    // Pending work is an answer, not an error.
    if error != Error::NOT_READY {
        LAST_ERROR.set(error.0);
    }
    error.0
}

/// For calls that work without a driver.
pub fn anytime(symbol: &'static str, body: impl FnOnce() -> Result) -> i32 {
    PER_THREAD.set(symbol.ends_with("_ptsz") || symbol.ends_with("_ptds"));
    finish(symbol, body())
}

/// For calls that need the driver, and create no context.
pub fn started(symbol: &'static str, body: impl FnOnce() -> Result) -> i32 {
    anytime(symbol, || {
        context::start(VERSION / 1000).and_then(|()| body())
    })
}

pub fn in_context(symbol: &'static str, body: impl FnOnce() -> Result) -> i32 {
    started(symbol, || context::ensure_current().and_then(|()| body()))
}

/// As `exports!`, for calls that have the arguments of a call of the driver.
macro_rules! forward {
    ($gate:ident: $(
        $(#[$condition:meta])? [$($names:tt)*]
        $function:ident $(@$version:literal)? ($($argument:ident: $type:ty),* $(,)?);
    )*) => {
        exports! { $gate: $(
            $(#[$condition])? [$($names)*] fn($($argument: $type),*) {
                driver!($function $(@$version)? ($($argument),*))
            }
        )* }
    };
}
