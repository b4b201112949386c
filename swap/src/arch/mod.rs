//! The swap's assembly code, which does three things that Rust cannot.
//!
//! - It takes a call whose signature is unknown, and later jumps on with the registers and the stack as they were.
//! - It leaves the caller's return address in place, which `dlsym` and `dlopen` use to tell who is asking.
//! - It runs before a sanitizer has started, when neither instrumented code nor `strcmp` works yet.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;
mod next;

pub use self::next::{LIBC_DLSYM, Next, Table};
pub(crate) use native::{
    dlsym_filter, find_all, libc_override, pass_return_address_if, return_text, stub_pool, trampoline,
};

/// The number of stubs in the pool, and the distance from one to the next. The driver has about 900 functions.
pub const STUBS: usize = 4096;
pub const STUB_BYTES: usize = 16;

/// A call's first twelve integer or pointer arguments. Those that the function does not take hold garbage, and so does
/// the upper half of a 32-bit one.
pub type Arguments = [usize; 12];

/// What [`trampoline`] gives to a handler, which is an `extern "C" fn(&Frame, token) -> Exit`.
#[repr(C)]
pub struct CallFrame {
    pub arguments: Arguments,
    pub return_address: usize,
}

/// How a handler ends a call.
#[repr(C)]
pub struct Exit {
    jump: usize,
    value: usize,
}

impl Exit {
    /// The call goes on in `function`, as if the caller had called that itself.
    pub fn jump(function: usize) -> Self {
        Self { jump: function, value: 0 }
    }

    pub fn with(value: usize) -> Self {
        Self { jump: 0, value }
    }
}

/// Finds each definition in `table`.
pub fn fill_in<const N: usize>(table: &Table<N>) {
    // SAFETY: a table's rows are followed by one with a null name.
    unsafe { find_all(std::ptr::from_ref(table).cast()) }
}
