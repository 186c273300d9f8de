//! Turns the table into an enum, the exported hooks, and typed calls to the real functions.

macro_rules! entry_points {
    (
        early { $( $($early:ident $early_since:literal),+ : $early_args:tt => $early_handler:expr; )* }
        hooked { $( $($hooked:ident $since:literal),+ : $args:tt => $handler:expr; )* }
        hurried { $( $hurried:ident $hurried_since:literal $hurried_args:tt => $fast:expr, $slow:expr; )* }
        gated { $( $words:tt { $($gated:ident $gated_since:literal,)+ } )* }
        called { $( $called:ident $called_args:tt; )* }
    ) => {
        entry_points!(@rows
            $($(($early $early_since true $early_args))+)*
            $($(($hooked $since true $args))+)*
            $(($hurried $hurried_since true $hurried_args))*
            $($(($gated $gated_since true $words))+)*
            $(($called 0 false $called_args))*
        );
        $($(entry_points!(@export $early $early_args early None, $early_handler);)+)*
        $($(entry_points!(@export $hooked $args hooked None, $handler);)+)*
        $(entry_points!(@export $hurried $hurried_args hooked dispatch::fast(Entry::$hurried, || $fast), $slow);)*
        $($(entry_points!(@gated $gated $words);)+)*
    };

    (@rows $(($symbol:ident $since:literal $exported:tt ($($arg:ident $(: $type:ty)?),*)))*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Entry { $($symbol),* }

        static ROWS: [Row; Entry::ALL.len()] = [$(Row {
            symbol: match CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
                Ok(symbol) => symbol,
                Err(_) => unreachable!(),
            },
            since: $since,
            hook: entry_points!(@address $symbol $exported),
            #[cfg(test)]
            arguments: &[$(entry_points!(@size $($type)?)),*],
        }),*];

        impl Entry {
            pub const ALL: &[Self] = &[$(Self::$symbol),*];

            pub fn row(self) -> &'static Row {
                &ROWS[self as usize]
            }
        }

        /// Calls to the next library in line. Arguments are integers, handles that the driver checks,
        /// and `Ptr`s.
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub mod real {
            use super::*;
            $(
                #[inline]
                pub fn $symbol($($arg: entry_points!(@type $($type)?)),*) -> Status {
                    type Signature = unsafe extern "C" fn($(entry_points!(@type $($type)?)),*) -> Status;
                    // SAFETY: a test checks each signature in the table against NVIDIA's headers.
                    Entry::$symbol.invoke(|function| unsafe { transmute::<Function, Signature>(function)($($arg),*) })
                }
            )*
        }
    };

    (@address $symbol:ident true) => { Some(|| $symbol as *mut c_void) };
    (@address $symbol:ident false) => { None };
    (@type $type:ty) => { $type };
    (@type) => { usize };
    (@size $type:ty) => { size_of::<$type>() };
    (@size) => { 0 };

    (@export $symbol:ident ($($arg:ident: $type:ty),*) $dispatch:ident $fast:expr, $handler:expr) => {
        crate::interpose::patchable_export!($symbol => hook, {
            extern "C" fn hook($($arg: $type),*) -> Status {
                let fast: Option<Status> = $fast;
                fast.unwrap_or_else(|| in_full($($arg),*))
            }
            #[inline(never)]
            extern "C" fn in_full($($arg: $type),*) -> Status {
                dispatch::$dispatch(Entry::$symbol, &|| real::$symbol($($arg),*), &$handler)
            }
        });
    };

    (@gated $symbol:ident ($($arg:ident),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $symbol($($arg: usize),*) -> Status {
            #[cold]
            #[inline(never)]
            extern "C" fn in_full($($arg: usize),*) -> Status {
                dispatch::gated(Entry::$symbol, &|| real::$symbol($($arg),*))
            }
            type Signature = unsafe extern "C" fn($(entry_points!(@word $arg)),*) -> Status;
            let status = dispatch::open_gate(Entry::$symbol).map(|(function, _inside)| {
                // SAFETY: every argument of a gated function fills one register or stack slot, and a test
                // checks their number against NVIDIA's headers.
                unsafe { transmute::<Function, Signature>(function)($($arg),*) }
            });
            match status {
                // A launch may need memory for code or stacks, which the cache could give.
                None | Some(Status::OUT_OF_MEMORY) => in_full($($arg),*),
                Some(status) => status,
            }
        }
    };
    (@word $arg:ident) => { usize };
}
