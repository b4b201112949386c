//! Statuses, the thread's last error, and versions.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{CStr, c_char};

use crate::error::{Error, Status, can_fall_back};

/// The version of this header, in three parts. The library's soname ends in the major number.
#[allow(dead_code, reason = "for the header")]
pub const FVM_VERSION_MAJOR: u32 = 1;
#[allow(dead_code, reason = "for the header")]
pub const FVM_VERSION_MINOR: u32 = 2;
#[allow(dead_code, reason = "for the header")]
pub const FVM_VERSION_PATCH: u32 = 0;
/// This number goes up whenever a release adds something to the ABI. Nothing is ever removed from the ABI.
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

/// Returns the message of the last call that failed on this thread, or "" if none has failed. It never returns null.
/// The string is valid until another call fails on this thread, or until the thread exits.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_last_error() -> *const c_char {
    MESSAGE.with(UnsafeCell::get).cast()
}

/// Returns the underlying code of the last call that failed on this thread: the driver's `CUresult`, or what a failed
/// op or producer returned. It returns 0 if there is no such code.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_last_native_error() -> i32 {
    NATIVE.get()
}

/// Returns the name of a status, such as "FVM_ERR_TIMEOUT". A number that is no status gives "FVM_ERR_UNKNOWN". The
/// string is static.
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

/// Says whether you can do the job yourself after a read has returned `status`. If this is true, the read enqueued no
/// copy or kernel, ran no producer and wrote no output. Your own copy and synchronise may then run as if fvm were not
/// there:
///
///     fvm_status status = fvm_read(device, stream, src, bytes, out);
///     if (fvm_can_fall_back(status)) copy_and_synchronize(stream, src, bytes, out);
///     else if (status != FVM_OK) fail(fvm_last_error());
///
/// It is true for `FVM_ERR_INVALID_ARGUMENT`, `FVM_ERR_UNSUPPORTED`, `FVM_ERR_OUT_OF_MEMORY`, `FVM_ERR_NO_DEVICE`,
/// `FVM_ERR_CAPTURING` and `FVM_ERR_FORKED`. These cover a driver that is too old, a bad value in an `FVM_` variable,
/// and a failure to pin memory. A read that meets such a problem after it has enqueued work returns
/// `FVM_ERR_DEVICE` instead.
///
/// This holds for `fvm_receive`, and for every read that takes a `native_stream`. After `fvm_wait_until`, true means
/// that you can run your own waiting loop. After `fvm_tensor_item` on an adopted stream, your own copy is correct only
/// if no other stream writes the tensor. This function does not change `fvm_last_error`.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_can_fall_back(status: Status) -> bool {
    can_fall_back(status)
}

/// Returns the `FVM_ABI_VERSION` of the library that is loaded. If it is at least the `FVM_ABI_VERSION` of your header,
/// the library has everything that the header declares.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_abi_version() -> u32 {
    FVM_ABI_VERSION
}
