//! The table of entry points. Defining one adds its row, through a linker section.

use std::slice;

pub struct Entry {
    pub symbol: &'static str,
    /// The CUDA version that introduced this ABI.
    pub version: i32,
    pub per_thread: bool,
    pub function: *const (),
}

// SAFETY: the pointer is a function's address.
unsafe impl Sync for Entry {}

unsafe extern "C" {
    static __start_cusim_entries: u8;
    static __stop_cusim_entries: u8;
}

pub fn all() -> &'static [Entry] {
    let (start, stop) = (
        &raw const __start_cusim_entries,
        &raw const __stop_cusim_entries,
    );
    // SAFETY: the linker puts every `Entry` of the section, and nothing else, between these symbols.
    unsafe {
        slice::from_raw_parts(
            start.cast(),
            (stop as usize - start as usize) / size_of::<Entry>(),
        )
    }
}

impl Entry {
    /// The position in `all()`.
    #[inline(always)]
    pub fn index(&self) -> usize {
        (&raw const *self as usize - &raw const __start_cusim_entries as usize) / size_of::<Entry>()
    }
}

/// Defines entry points. The first word names the function of `gate` that they pass, which supplies each body's
/// first argument. Brackets list the symbols that share a body, each with its version and, if it has one, the
/// suffix and version of its per-thread variant:
///
/// ```text
/// entries! { locked:
///     [cuStreamQuery 2000 ptsz 7000] fn(driver, stream: Handle) { … }
/// }
/// ```
macro_rules! entries {
    ($gate:ident: $(
        [$($name:ident $version:literal $($suffix:ident $since:literal)?),+ $(,)?] fn $arguments:tt $body:block
    )*) => {
        $($(
            entries!(@one $gate stringify!($name), $version false $arguments $body);
            $(entries!(@one $gate concat!(stringify!($name), "_", stringify!($suffix)), $since true $arguments $body);)?
        )+)*
    };
    // As `locked`, but while launches are empty it returns before it has so much as read its arguments.
    (@one unless_empty $symbol:expr, $version:literal $per_thread:literal
        ($first:tt $(, $argument:tt: $type:ty)* $(,)?) $body:block
    ) => {
        const _: () = {
            entries!(@row ENTRY function $symbol, $version $per_thread);

            #[inline(never)]
            extern "C" fn in_full($($argument: $type),*) -> i32 {
                $crate::error::status($crate::gate::locked(&ENTRY, move |$first| $body))
            }

            #[unsafe(export_name = $symbol)]
            extern "C" fn function($($argument: $type),*) -> i32 {
                if $crate::gate::EMPTY_LAUNCH.load(Relaxed) { 0 } else { in_full($($argument),*) }
            }
        };
    };
    (@one $gate:ident $symbol:expr, $version:literal $per_thread:literal
        ($first:tt $(, $argument:tt: $type:ty)* $(,)?) $body:block
    ) => {
        const _: () = {
            entries!(@row ENTRY function $symbol, $version $per_thread);

            #[unsafe(export_name = $symbol)]
            extern "C" fn function($($argument: $type),*) -> i32 {
                $crate::error::status($crate::gate::$gate(&ENTRY, move |$first| $body))
            }
        };
    };
    (@row $entry:ident $function:ident $symbol:expr, $version:literal $per_thread:literal) => {
        #[used]
        #[unsafe(link_section = "cusim_entries")]
        static $entry: $crate::entry::Entry = $crate::entry::Entry {
            symbol: $symbol,
            version: $version,
            per_thread: $per_thread,
            function: $function as *const (),
        };
    };
}

/// Like `entries! { locked: … }`, for a 32-bit ABI and its successor. `Word` is the type of their pointers and sizes.
macro_rules! both_widths {
    ($($narrow:tt $wide:tt fn $arguments:tt $body:block)*) => {
        const _: () = {
            type Word = u32;
            entries! { locked: $($narrow fn $arguments $body)* }
        };
        #[allow(clippy::useless_conversion)]
        const _: () = {
            type Word = u64;
            entries! { locked: $($wide fn $arguments $body)* }
        };
    };
}
