//! The assembly code for x86-64.

use std::arch::naked_asm;

use super::next::{LIBC_DLSYM, Next};

/// Calls the handler in `r10` with a `CallFrame` and the token in `r11`, and then does as its `Exit` says.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, 240",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov [rsp + 104], rax",
        ".irp n, 0, 1, 2, 3, 4, 5",
        "mov rax, [rbp + 16 + 8 * \\n]",
        "mov [rsp + 48 + 8 * \\n], rax",
        ".endr",
        "mov rax, [rbp + 8]",
        "mov [rsp + 96], rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups [rsp + 112 + 16 * \\n], xmm\\n",
        ".endr",
        "mov rdi, rsp",
        "mov rsi, r11",
        "call r10",
        "mov r11, rax",
        "mov rax, rdx",
        "test r11, r11",
        "jz 2f",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]",
        "mov r8, [rsp + 32]",
        "mov r9, [rsp + 40]",
        "mov rax, [rsp + 104]",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups xmm\\n, [rsp + 112 + 16 * \\n]",
        ".endr",
        "2:",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "test r11, r11",
        "jz 3f",
        "jmp r11",
        "3:",
        "ret",
        ".cfi_endproc",
    )
}

/// The body of a naked function that holds all the stubs. Each jumps to the address at its own index in `$targets`. The
/// code behind the last stub is one such target: it calls `$handler` with that index as the token.
macro_rules! stub_pool {
    ($targets:path, $handler:path) => {
        std::arch::naked_asm!(
            ".set .Lstub, 0",
            ".rept {count}",
            "endbr64",
            // `mov r11d, index`, spelled out so that each stub has 16 bytes.
            ".byte 0x41, 0xbb",
            ".long .Lstub",
            "jmp qword ptr [rip + {targets} + 8 * .Lstub]",
            ".set .Lstub, .Lstub + 1",
            ".endr",
            "endbr64",
            "lea r10, [rip + {handler}]",
            "jmp {trampoline}",
            count = const $crate::arch::STUBS,
            targets = sym $targets,
            handler = sym $handler,
            trampoline = sym $crate::arch::trampoline,
        )
    };
}
pub(crate) use stub_pool;

/// The body of a naked function that overrides one of libc's. It jumps straight to the definition in a row of `$table`, unless
/// `$flag` is set or `$filter` jumps to the label 3. Then `$handler` gets the call, with the row as its token.
macro_rules! libc_override {
    ($table:path, $row:expr, $flag:path, $handler:path, $filter:expr) => {
        std::arch::naked_asm!(
            "endbr64",
            "cmp qword ptr [rip + {table} + {row}], 0",
            "jne 2f",
            "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
            "lea rdi, [rip + {table}]",
            "call {find_all}",
            "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
            "2:",
            "cmp byte ptr [rip + {flag}], 0",
            "jne 3f",
            $filter,
            "jmp qword ptr [rip + {table} + {row}]",
            "3:",
            "lea r10, [rip + {handler}]",
            "lea r11, [rip + {table} + {row}]",
            "jmp {trampoline}",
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

/// A filter that picks a call whose second argument starts with `cu` and a capital letter, or with `fvm`.
macro_rules! dlsym_filter {
    () => {
        "cmp byte ptr [rsi], 'c'; jne 4f
         cmp byte ptr [rsi + 1], 'u'; jne 5f
         cmp byte ptr [rsi + 2], 'A'; jb 5f
         cmp byte ptr [rsi + 2], 'Z'; jbe 3f
         4:
         cmp byte ptr [rsi], 'f'; jne 5f
         cmp byte ptr [rsi + 1], 'v'; jne 5f
         cmp byte ptr [rsi + 2], 'm'; je 3f
         5:"
    };
}
pub(crate) use dlsym_filter;

/// The body of a naked function that returns a C string.
macro_rules! return_text {
    ($text:literal) => {
        std::arch::naked_asm!("endbr64", "lea rax, [rip + 2f]", "ret", "2:", concat!(".asciz \"", $text, "\""))
    };
}
pub(crate) use return_text;

/// The body of a naked function that does nothing unless `$flag` is set, and then gives `$handler` its return address.
macro_rules! pass_return_address_if {
    ($flag:path, $handler:path) => {
        std::arch::naked_asm!(
            "endbr64",
            "mov rdi, [rsp]",
            "cmp byte ptr [rip + {flag}], 0",
            "jne {handler}",
            "ret",
            flag = sym $flag,
            handler = sym $handler,
        )
    };
}
pub(crate) use pass_return_address_if;

/// Fills in each row, up to one with a null name. Only libc's `dlsym` has a version, so `dlvsym` finds that one, which then finds the next definition
/// whether it has a version or not. If the swap was loaded behind libc, each search starts again from the program.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn find_all(rows: *const Next) {
    naked_asm!(
        "push rbx; push rbp; push rax",
        "mov rbx, rdi",
        ".irp handle, -1, 0",
        "mov rdi, \\handle",
        "lea rsi, [rip + 4f]",
        "lea rdx, [rip + 5f]",
        "call qword ptr [rip + {dlvsym}@GOTPCREL]",
        "test rax, rax",
        "jnz 2f",
        ".endr",
        "2:",
        "mov rbp, rax",
        "mov [rip + {libc_dlsym}], rax",
        "6:",
        ".irp handle, -1, 0",
        "mov rdi, \\handle",
        "mov rsi, [rbx + 8]",
        "call rbp",
        "test rax, rax",
        "jnz 3f",
        ".endr",
        "3:",
        "mov [rbx], rax",
        "add rbx, 16",
        "cmp qword ptr [rbx + 8], 0",
        "jne 6b",
        "pop rax; pop rbp; pop rbx",
        "ret",
        "4: .asciz \"dlsym\"",
        "5: .asciz \"GLIBC_2.2.5\"",
        dlvsym = sym libc::dlvsym,
        libc_dlsym = sym LIBC_DLSYM,
    )
}
