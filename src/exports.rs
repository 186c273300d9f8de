//! The exported symbols. Only this layer finds the process's state through a global.
//!
//! The hooks are generated from the table in `crates/driver/src/table/entries.rs`. The types and handlers
//! that its rows name are the ones imported here.

mod api;
mod dispatch;
mod fast_path;
mod interpose;
mod providers;
mod python;
mod state;

use crate::hooks::*;
use cuota_driver::abi::{nvml::*, *};
use cuota_driver::dl::Function;
use cuota_driver::real;
use cuota_driver::table::Entry;
use interpose::proc_address;
use std::ffi::{c_char, c_void};

macro_rules! exports {
    ($($_safe:tt $kind:ident $arguments:tt [$($symbol:ident $_since:literal)+] $handler:tt;)*) => {
        $(exports!(@row $kind $arguments $handler $($symbol)+);)*

        /// The address of the export for `entry`, if it is hooked.
        pub fn hook(entry: Entry) -> Option<Function> {
            Function::new(match entry {
                $($(Entry::$symbol => exports!(@address $kind $symbol),)+)*
            })
        }
    };

    (@row untyped $($row:tt)*) => { exports!(@row passed $($row)*); };
    (@row passed $arguments:tt {} $($symbol:ident)+) => { exports!(@passed $arguments $arguments $($symbol)+); };
    (@row $kind:ident $arguments:tt $handler:tt $($symbol:ident)+) => {
        $(exports!(@export $kind $symbol $arguments $handler);)+
    };

    // There are hundreds of these, so those with the same arguments share their code.
    (@passed ($($argument:ident: $type:ty),*) $arguments:tt $first:ident $($other:ident)*) => {
        #[allow(non_snake_case)]
        mod $first {
            use super::*;

            type Signature = unsafe extern "C" fn($($type),*) -> Status;

            #[inline(never)]
            pub extern "C" fn shared($($argument: $type,)* entry: Entry) -> Status {
                dispatch::know_caller();
                match dispatch::open_call_gate(entry) {
                    // SAFETY: these are the program's own arguments, and a test checks them against NVIDIA's headers.
                    Some((function, _inside)) => unsafe { std::mem::transmute::<Function, Signature>(function)($($argument),*) },
                    None => in_full($($argument,)* entry),
                }
            }

            #[cold]
            #[inline(never)]
            extern "C" fn in_full($($argument: $type,)* entry: Entry) -> Status {
                // SAFETY: as above.
                dispatch::passed(entry, &|function| unsafe { std::mem::transmute::<Function, Signature>(function)($($argument),*) })
            }
        }
        exports!(@passing $first $first $arguments);
        $(exports!(@passing $first $other $arguments);)*
    };
    (@passing $module:ident $symbol:ident ($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $symbol($($argument: $type),*) -> Status {
            $module::shared($($argument,)* Entry::$symbol)
        }
    };

    (@address passed $symbol:ident) => { $symbol as *mut c_void };
    (@address untyped $symbol:ident) => { $symbol as *mut c_void };
    (@address called $symbol:ident) => { std::ptr::null_mut() };
    (@address gated $symbol:ident) => { $symbol as *mut c_void };
    (@address $_kind:ident $symbol:ident) => { $symbol::$symbol as *mut c_void };

    (@export called $($_rest:tt)*) => {};
    (@export gated $symbol:ident ($($argument:ident: $type:ty),*) {}) => {
        #[unsafe(no_mangle)]
        extern "C" fn $symbol($($argument: $type),*) -> Status {
            #[cold]
            #[inline(never)]
            extern "C" fn in_full($($argument: $type),*) -> Status {
                // SAFETY: these are the program's own arguments.
                let forward = || unsafe { cuota_driver::invoke!($symbol($($argument: $type),*)) };
                dispatch::gated(Entry::$symbol, &forward)
            }
            type Signature = unsafe extern "C" fn($($type),*) -> Status;
            let status = dispatch::open_gate(Entry::$symbol).map(|(function, _inside)| {
                // SAFETY: every argument of a gated function fills one register or stack slot, and a test
                // checks their number against NVIDIA's headers.
                unsafe { std::mem::transmute::<Function, Signature>(function)($($argument),*) }
            });
            match status {
                // A launch may need memory for code or stacks, which the cache could give.
                None | Some(Status::OUT_OF_MEMORY) => in_full($($argument),*),
                Some(status) => status,
            }
        }
    };
    (@export fast_path $symbol:ident $arguments:tt { $attempt:expr, $handler:expr }) => {
        exports!(@handled hooked $symbol $arguments dispatch::fast(Entry::$symbol, || $attempt), $handler);
    };
    (@export $kind:ident $symbol:ident $arguments:tt { $handler:expr }) => {
        exports!(@handled $kind $symbol $arguments None, $handler);
    };

    (@handled $dispatch:ident $symbol:ident ($($argument:ident: $type:ty),*) $attempt:expr, $handler:expr) => {
        #[allow(non_snake_case)]
        mod $symbol {
            use super::*;

            /// UCX hooks an allocator by moving its first 12 bytes elsewhere, or 16 on Arm, and understands
            /// only a few instructions. So the export begins with moves that have no effect.
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            pub unsafe extern "C" fn $symbol() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!(".rept 3", "mov eax, 0", ".endr", "jmp {}", sym start);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(".rept 4", "mov x9, #0", ".endr", "b {}", sym start);
            }

            extern "C" fn start($($argument: $type),*) -> Status {
                let attempt: Option<Status> = $attempt;
                attempt.unwrap_or_else(|| in_full($($argument),*))
            }

            #[inline(never)]
            extern "C" fn in_full($($argument: $type),*) -> Status {
                // SAFETY: these are the program's own arguments.
                let forward = || unsafe { cuota_driver::invoke!($symbol($($argument: $type),*)) };
                dispatch::$dispatch(Entry::$symbol, &forward, &$handler)
            }
        }
    };
}
cuota_driver::entry_points!(exports);
