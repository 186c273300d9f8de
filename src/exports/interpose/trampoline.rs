//! How the hooks of the loader's functions pass a call on without becoming its caller.

use cuota_driver::dl::{self, Function, Slot};
use std::ffi::CStr;

/// How a call to one of the loader's functions goes on. It is returned in two registers.
#[repr(C)]
pub struct Route {
    /// The function to jump to, with the arguments and the return address unchanged.
    jump: Option<Function>,
    /// What to return if there is none.
    answer: Option<Function>,
}

impl Route {
    pub fn answer(answer: Option<Function>) -> Self {
        Self { jump: None, answer }
    }

    /// To another interposer's function of this name, or to glibc's. That comes before this library if
    /// the program did not preload it, but only links a library that needs it.
    pub fn next(name: &CStr, cache: &Slot) -> Self {
        let jump = cache.get_or_find(|| dl::next(name).or_else(|| dl::first(name)));
        Self { jump, answer: None }
    }
}

/// Exports one of the loader's functions. glibc finds their caller by the return address, and `RTLD_NEXT`,
/// `$ORIGIN` and `RUNPATH` all depend on it. So the export asks `$route` where to go, and jumps there.
/// `$route` is given the first three arguments and the return address.
///
/// Another library's IFUNC resolver may call it before this library has been relocated, when it can reach
/// nothing outside itself. A word that should hold its own address shows that, and the answer is null.
macro_rules! loader_export {
    ($symbol:ident => $route:path) => {
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code))]
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                ".pushsection .data.rel.ro, \"aw\"; .p2align 3; 3: .8byte 3b; .popsection",
                "xor r11d, r11d",
                "lea rax, [rip + 3b]",
                "cmp rax, [rax]",
                "jne 2f",
                "mov rcx, [rsp]",
                "sub rsp, 24",
                ".cfi_adjust_cfa_offset 24",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "call {route}",
                "mov r11, rdx",
                "mov rdi, [rsp]",
                "mov rsi, [rsp + 8]",
                "mov rdx, [rsp + 16]",
                "add rsp, 24",
                ".cfi_adjust_cfa_offset -24",
                "test rax, rax",
                "jz 2f",
                "jmp rax",
                "2: mov rax, r11",
                "ret",
                ".cfi_endproc",
                route = sym $route,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                ".pushsection .data.rel.ro, \"aw\"; .p2align 3; 3: .8byte 3b; .popsection",
                "adrp x16, 3b",
                "add x16, x16, :lo12:3b",
                "ldr x17, [x16]",
                "cmp x16, x17",
                "mov x17, #0",
                "b.ne 2f",
                "stp x29, x30, [sp, #-48]!",
                "mov x29, sp",
                "stp x0, x1, [sp, #16]",
                "str x2, [sp, #32]",
                "mov x3, x30",
                "bl {route}",
                "mov x16, x0",
                "mov x17, x1",
                "ldp x0, x1, [sp, #16]",
                "ldr x2, [sp, #32]",
                "ldp x29, x30, [sp], #48",
                "cbz x16, 2f",
                "br x16",
                "2: mov x0, x17",
                "ret",
                route = sym $route,
            );
        }
    };
}
pub(super) use loader_export;
