//! Initial-exec thread-local storage. Rust's own, in a shared library, costs a call to `__tls_get_addr`,
//! which is more than the rest of a gated launch. This kind also outlives every destructor.

/// Defines `$function`, which gives the calling thread's `$type`. It is stored as the hidden `$symbol`.
/// All zeros must be a valid `$type`, and it must not be `Sync`, so that the reference stays on its thread.
#[macro_export]
macro_rules! initial_exec {
    (unsafe $visibility:vis fn $function:ident() -> $type:ty = $symbol:literal) => {
        std::arch::global_asm!(
            concat!(".pushsection .tbss.", $symbol, ",\"awT\",%nobits"),
            ".p2align 3",
            concat!(".globl ", $symbol, "\n.hidden ", $symbol, "\n.type ", $symbol, ", %object"),
            concat!($symbol, ": .zero {size}"),
            ".popsection",
            size = const size_of::<$type>(),
        );

        #[inline]
        $visibility fn $function() -> &'static $type {
            let address: *const $type;
            // SAFETY: the thread pointer plus the variable's offset, as each psABI prescribes, is the
            // address of this thread's zeroed copy.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "mov {0}, qword ptr fs:[0]",
                    concat!("add {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
                    out(reg) address,
                    options(nostack, pure, nomem),
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(
                    concat!("adrp {0}, :gottprel:", $symbol),
                    concat!("ldr {0}, [{0}, #:gottprel_lo12:", $symbol, "]"),
                    "mrs {1}, tpidr_el0",
                    "add {0}, {0}, {1}",
                    out(reg) address,
                    out(reg) _,
                    options(nostack, pure, nomem, preserves_flags),
                );
                &*address
            }
        }
    };
}
