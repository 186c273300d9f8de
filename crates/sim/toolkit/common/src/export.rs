//! Defining exported functions.

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::io::Write;

/// Says, once for each symbol, that a call failed because the simulator lacks it.
pub fn report_lack(symbol: &'static str) {
    static REPORTED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if REPORTED.lock().insert(symbol) {
        _ = std::io::stderr().write_all(format!("cusim: {symbol} is not simulated\n").as_bytes());
    }
}

/// Defines functions that return a status. The first word names a function that takes the symbol's name and the
/// body, runs the body, and turns its result into the status. Brackets list the symbols that share a body, each
/// followed by the suffixes with which it also exists:
///
/// ```text
/// exports! { in_context:
///     [cudaStreamQuery _ptsz] fn(stream: Handle) { … }
/// }
/// ```
///
/// A body declares the arguments only as far as the last that it reads.
#[macro_export]
macro_rules! exports {
    ($gate:ident: $($(#[$condition:meta])? [$($name:ident $($suffix:ident)*),+ $(,)?] fn $arguments:tt $body:block)*) => {
        $($(#[$condition])? const _: () = {$(
            $crate::exports!(@one $gate stringify!($name), $arguments $body);
            $($crate::exports!(@one $gate concat!(stringify!($name), stringify!($suffix)), $arguments $body);)*
        )+};)*
    };
    (@one $gate:ident $symbol:expr, ($($argument:tt: $type:ty),* $(,)?) $body:block) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            extern "C" fn exported($($argument: $type),*) -> i32 {
                $gate($symbol, move || $body)
            }
        };
    };
}

/// Defines functions that exist only so that programs load. The first word names a function that takes the symbol's
/// name, reports it, and returns the status.
#[macro_export]
macro_rules! lacking {
    ($fail:ident: $($name:ident $($suffix:ident)*),+ $(,)?) => {$(
        $crate::lacking!(@one $fail stringify!($name));
        $($crate::lacking!(@one $fail concat!(stringify!($name), stringify!($suffix)));)*
    )+};
    (@one $fail:ident $symbol:expr) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            extern "C" fn exported() -> i32 {
                $fail($symbol)
            }
        };
    };
}

/// The part of a release's number that a `libraryPropertyType` names.
pub fn property(release: [i32; 3], which: u32) -> Result<i32, crate::Null> {
    release.get(which as usize).copied().ok_or(crate::Null)
}

/// A release's number as one integer, in the form that cuBLAS and cuDNN use.
pub const fn version([major, minor, patch]: [i32; 3]) -> i32 {
    major * 10000 + minor * 100 + patch
}
