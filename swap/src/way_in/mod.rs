//! The three ways in. Each finds the original function and the caller, and hands the call to the swap.

mod linked;
mod preloaded;
mod redirected;

/// The body of a naked function. It calls `$enter` with its own six arguments, its return address, for which Rust has
/// no other way, and `$function`.
#[cfg(target_arch = "x86_64")]
macro_rules! trampoline {
    ($enter:path, $function:expr) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 24",
            ".cfi_adjust_cfa_offset 24",
            "mov rax, [rsp + 24]",
            "mov [rsp], rax",
            "mov qword ptr [rsp + 8], {function}",
            "call {enter}",
            "add rsp, 24",
            ".cfi_adjust_cfa_offset -24",
            "ret",
            ".cfi_endproc",
            enter = sym $enter,
            function = const $function as usize,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! trampoline {
    ($enter:path, $function:expr) => {
        std::arch::naked_asm!(
            "mov x6, x30",
            "mov x7, {function}",
            "b {enter}",
            enter = sym $enter,
            function = const $function as usize,
        )
    };
}
use trampoline;
