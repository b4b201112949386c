//! The thread's last error, and versions.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{CStr, c_char};

use crate::error::{Error, Status};

/// The version of this header. The library's soname has the major number.
#[allow(dead_code, reason = "for the header")]
pub const FVM_VERSION_MAJOR: u32 = 1;
#[allow(dead_code, reason = "for the header")]
pub const FVM_VERSION_MINOR: u32 = 2;
#[allow(dead_code, reason = "for the header")]
pub const FVM_VERSION_PATCH: u32 = 0;
/// Goes up whenever the ABI gains something. The ABI never loses anything.
pub const FVM_ABI_VERSION: u32 = 3;

const MESSAGE_BYTES: usize = 1024;

// Neither has a destructor, so both work while a thread exits.
thread_local! {
    static MESSAGE: UnsafeCell<[u8; MESSAGE_BYTES]> = const { UnsafeCell::new([0; MESSAGE_BYTES]) };
    static NATIVE: Cell<i32> = const { Cell::new(0) };
}

#[cold]
pub(super) fn set_last_error(error: &Error) {
    let text = error.message();
    let length = (0..MESSAGE_BYTES).rev().find(|&end| text.is_char_boundary(end)).unwrap_or(0);
    MESSAGE.with(|message| {
        // SAFETY: only this thread uses the buffer, and no other reference to it is ever made.
        let message = unsafe { &mut *message.get() };
        message[..length].copy_from_slice(&text.as_bytes()[..length]);
        message[length] = 0;
    });
    NATIVE.set(error.native());
}

/// The message of the last call that failed on this thread, or "". Never null.
/// It is valid until the next call that fails on this thread, or until the thread exits.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_last_error() -> *const c_char {
    MESSAGE.with(UnsafeCell::get).cast()
}

/// The driver's or the op's own code for the last call that failed on this thread, or else 0.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_last_native_error() -> i32 {
    NATIVE.get()
}

/// The name of a status, such as "FVM_ERR_TIMEOUT", or "FVM_ERR_UNKNOWN". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_status_name(status: Status) -> *const c_char {
    const NAMES: [&CStr; 16] = [
        c"FVM_OK",
        c"FVM_ERR_INVALID_ARGUMENT",
        c"FVM_ERR_NOT_SCALAR",
        c"FVM_ERR_OUT_OF_RANGE",
        c"FVM_ERR_UNSUPPORTED",
        c"FVM_ERR_OUT_OF_MEMORY",
        c"FVM_ERR_NO_DEVICE",
        c"FVM_ERR_DEVICE",
        c"FVM_ERR_CAPTURING",
        c"FVM_ERR_OP_FAILED",
        c"FVM_ERR_TIMEOUT",
        c"FVM_ERR_CANCELLED",
        c"FVM_ERR_WOULD_DEADLOCK",
        c"FVM_ERR_CLOSED",
        c"FVM_ERR_FORKED",
        c"FVM_ERR_INTERNAL",
    ];
    NAMES.get(status as usize).unwrap_or(&c"FVM_ERR_UNKNOWN").as_ptr()
}

/// The library's `FVM_ABI_VERSION`. It has all that a header declares if this is at least that header's.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_abi_version() -> u32 {
    FVM_ABI_VERSION
}
