//! The assembly code for aarch64. `x86_64.rs` describes each item.

use std::arch::naked_asm;

use super::next::{LIBC_DLSYM, Next};

/// The handler is in `x9`, and the token in `x10`.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "sub sp, sp, 240",
        "stp x0, x1, [sp]",
        "stp x2, x3, [sp, 16]",
        "stp x4, x5, [sp, 32]",
        "stp x6, x7, [sp, 48]",
        "ldp x0, x1, [x29, 16]",
        "ldp x2, x3, [x29, 32]",
        "stp x0, x1, [sp, 64]",
        "stp x2, x3, [sp, 80]",
        "stp x30, x8, [sp, 96]",
        "stp q0, q1, [sp, 112]",
        "stp q2, q3, [sp, 144]",
        "stp q4, q5, [sp, 176]",
        "stp q6, q7, [sp, 208]",
        "mov x0, sp",
        "mov x1, x10",
        "blr x9",
        "mov x16, x0",
        "mov x0, x1",
        "cbz x16, 2f",
        "ldp x0, x1, [sp]",
        "ldp x2, x3, [sp, 16]",
        "ldp x4, x5, [sp, 32]",
        "ldp x6, x7, [sp, 48]",
        "ldr x8, [sp, 104]",
        "ldp q0, q1, [sp, 112]",
        "ldp q2, q3, [sp, 144]",
        "ldp q4, q5, [sp, 176]",
        "ldp q6, q7, [sp, 208]",
        "2:",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "cbz x16, 3f",
        "br x16",
        "3:",
        "ret",
        ".cfi_endproc",
    )
}

macro_rules! stub_pool {
    ($targets:path, $handler:path) => {
        std::arch::naked_asm!(
            ".set .Lstub, 0",
            ".rept {count}",
            "hint 34", // `bti c`
            "mov x10, .Lstub",
            "b 2f",
            "brk 0",
            ".set .Lstub, .Lstub + 1",
            ".endr",
            "hint 34",
            "adrp x9, {handler}",
            "add x9, x9, :lo12:{handler}",
            "b {trampoline}",
            "2:",
            "adrp x9, {targets}",
            "add x9, x9, :lo12:{targets}",
            "ldr x16, [x9, x10, lsl 3]",
            "br x16",
            count = const $crate::arch::STUBS,
            targets = sym $targets,
            handler = sym $handler,
            trampoline = sym $crate::arch::trampoline,
        )
    };
}
pub(crate) use stub_pool;

macro_rules! libc_override {
    ($table:path, $row:expr, $flag:path, $handler:path, $filter:expr) => {
        std::arch::naked_asm!(
            "hint 34",
            "1:",
            "adrp x9, {table}",
            "add x9, x9, :lo12:{table}",
            "add x10, x9, {row}",
            "ldr x16, [x10]",
            "cbnz x16, 2f",
            "stp x29, x30, [sp, -80]!",
            "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
            "mov x0, x9",
            "bl {find_all}",
            "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
            "ldp x29, x30, [sp], 80",
            "b 1b",
            "2:",
            "adrp x9, {flag}",
            "ldrb w9, [x9, :lo12:{flag}]",
            "cbnz w9, 3f",
            $filter,
            "br x16",
            "3:",
            "adrp x9, {handler}",
            "add x9, x9, :lo12:{handler}",
            "b {trampoline}",
            table = sym $table,
            row = const $row * size_of::<$crate::arch::Next>(),
            flag = sym $flag,
            handler = sym $handler,
            find_all = sym $crate::arch::find_all,
            trampoline = sym $crate::arch::trampoline,
        )
    };
}
pub(crate) use libc_override;

macro_rules! dlsym_filter {
    () => {
        "ldrb w9, [x1]; cmp w9, 'c'; b.ne 4f
         ldrb w9, [x1, 1]; cmp w9, 'u'; b.ne 5f
         ldrb w9, [x1, 2]; sub w9, w9, 'A'; cmp w9, 26; b.lo 3f
         b 5f
         4:
         cmp w9, 'f'; b.ne 5f
         ldrb w9, [x1, 1]; cmp w9, 'v'; b.ne 5f
         ldrb w9, [x1, 2]; cmp w9, 'm'; b.eq 3f
         5:"
    };
}
pub(crate) use dlsym_filter;

macro_rules! return_text {
    ($text:literal) => {
        std::arch::naked_asm!("hint 34", "adr x0, 2f", "ret", "2:", concat!(".asciz \"", $text, "\""), ".balign 4")
    };
}
pub(crate) use return_text;

macro_rules! pass_return_address_if {
    ($flag:path, $handler:path) => {
        std::arch::naked_asm!(
            "hint 34",
            "adrp x0, {flag}",
            "ldrb w0, [x0, :lo12:{flag}]",
            "cbz w0, 2f",
            "mov x0, x30",
            "b {handler}",
            "2:",
            "ret",
            flag = sym $flag,
            handler = sym $handler,
        )
    };
}
pub(crate) use pass_return_address_if;

#[unsafe(naked)]
pub(crate) unsafe extern "C" fn find_all(rows: *const Next) {
    naked_asm!(
        "stp x29, x30, [sp, -32]!",
        "stp x19, x20, [sp, 16]",
        "mov x19, x0",
        ".irp handle, -1, 0",
        "mov x0, \\handle",
        "adr x1, 4f",
        "adr x2, 5f",
        "bl {dlvsym}",
        "cbnz x0, 2f",
        ".endr",
        "2:",
        "mov x20, x0",
        "adrp x9, {libc_dlsym}",
        "str x0, [x9, :lo12:{libc_dlsym}]",
        "6:",
        ".irp handle, -1, 0",
        "mov x0, \\handle",
        "ldr x1, [x19, 8]",
        "blr x20",
        "cbnz x0, 3f",
        ".endr",
        "3:",
        "str x0, [x19], 16",
        "ldr x0, [x19, 8]",
        "cbnz x0, 6b",
        "ldp x19, x20, [sp, 16]",
        "ldp x29, x30, [sp], 32",
        "ret",
        "4: .asciz \"dlsym\"",
        "5: .asciz \"GLIBC_2.17\"",
        ".balign 4",
        dlvsym = sym libc::dlvsym,
        libc_dlsym = sym LIBC_DLSYM,
    )
}
