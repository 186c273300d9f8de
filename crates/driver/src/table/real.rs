//! One function for each typed row of the table, which calls the next library in line.
//!
//! A row marked `#[safe]` takes only numbers and device addresses, which the driver checks, typed handles,
//! and pointers to a single value. Any other is unsafe, and its contract is that of NVIDIA's header.

#![allow(non_snake_case, clippy::too_many_arguments, clippy::missing_safety_doc)]

use crate::abi::{nvml::*, *};
use std::ffi::c_char;

macro_rules! functions {
    ($([$($safe:ident)?] $kind:ident $arguments:tt [$($symbol:ident $_since:literal)+] $_handler:tt;)*) => {
        $(functions!(@row $kind [$($safe)?] $arguments $($symbol)+);)*
    };
    (@row untyped $($_rest:tt)*) => {};
    (@row $_kind:ident [safe] $arguments:tt $($symbol:ident)+) => { $(functions!(@one [] $symbol $arguments);)+ };
    (@row $_kind:ident [] $arguments:tt $($symbol:ident)+) => { $(functions!(@one [unsafe] $symbol $arguments);)+ };
    (@one [$($unsafe:tt)?] $symbol:ident ($($argument:ident: $type:ty),*)) => {
        #[inline]
        pub $($unsafe)? fn $symbol($($argument: $type),*) -> Status {
            // SAFETY: the row is marked as safe, or else this is the caller's promise.
            unsafe { crate::invoke!($symbol($($argument: $type),*)) }
        }
    };
}
crate::entry_points!(functions);
