//! Statuses, and the error that carries one with its message.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The result of a call: `FVM_OK`, or one of the `FVM_ERR_` codes.
pub type Status = i32;

/// The call succeeded.
pub const FVM_OK: Status = 0;
/// An argument is invalid, or one of the `FVM_` environment variables is.
pub const FVM_ERR_INVALID_ARGUMENT: Status = 1;
/// The tensor does not have exactly one element.
pub const FVM_ERR_NOT_SCALAR: Status = 2;
/// The value does not fit in the type that you asked for.
pub const FVM_ERR_OUT_OF_RANGE: Status = 3;
/// The request is valid, but this version of the library, or this device, cannot carry it out.
pub const FVM_ERR_UNSUPPORTED: Status = 4;
/// Host, pinned or device memory ran out.
pub const FVM_ERR_OUT_OF_MEMORY: Status = 5;
/// There is no driver for CUDA 12.0 or later, or the device does not exist.
pub const FVM_ERR_NO_DEVICE: Status = 6;
/// The CUDA driver reported an error, such as a fault in a kernel, or the CUDA context no longer exists.
pub const FVM_ERR_DEVICE: Status = 7;
/// The stream is capturing a CUDA graph.
pub const FVM_ERR_CAPTURING: Status = 8;
/// An op failed, or the producer of `fvm_receive` did. For an op, `fvm_last_error` has its name and its message.
pub const FVM_ERR_OP_FAILED: Status = 9;
/// A wait saw no progress for as long as its timeout.
pub const FVM_ERR_TIMEOUT: Status = 10;
/// The `cancelled` callback in the options ended the wait.
pub const FVM_ERR_CANCELLED: Status = 11;
/// The call would have to wait for the callback that made it, as when an op's callback reads a tensor of its own VM.
pub const FVM_ERR_WOULD_DEADLOCK: Status = 12;
/// The VM that the handle belongs to has been destroyed.
pub const FVM_ERR_CLOSED: Status = 13;
/// This process is a forked child, and the handle or the CUDA driver belongs to its parent.
pub const FVM_ERR_FORKED: Status = 14;
/// fvm has met a bug of its own.
pub const FVM_ERR_INTERNAL: Status = 15;

/// Whether a read that failed with this status has enqueued nothing, so that the caller can make its own copy instead.
pub fn can_fall_back(status: Status) -> bool {
    matches!(
        status,
        FVM_ERR_INVALID_ARGUMENT
            | FVM_ERR_UNSUPPORTED
            | FVM_ERR_OUT_OF_MEMORY
            | FVM_ERR_NO_DEVICE
            | FVM_ERR_CAPTURING
            | FVM_ERR_FORKED
    )
}

pub type Result<T> = std::result::Result<T, Error>;

/// An error is one pointer wide, so that a `Result` is returned in registers. It is reference-counted, because one
/// error can poison many tensors.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    status: Status,
    native: i32,
    message: String,
}

impl Error {
    /// `native` is the driver's or the op's own code, or else 0.
    #[cold]
    pub fn new(status: Status, native: i32, message: std::fmt::Arguments) -> Self {
        Self(Arc::new(Details { status, native, message: message.to_string() }))
    }

    pub fn status(&self) -> Status {
        self.0.status
    }

    pub fn native(&self) -> i32 {
        self.0.native
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn ended_a_wait(&self) -> bool {
        matches!(self.status(), FVM_ERR_TIMEOUT | FVM_ERR_CANCELLED)
    }

    /// The same error with another status.
    #[cold]
    pub fn with_status(&self, status: Status) -> Self {
        Self::new(status, self.native(), format_args!("{}", self.message()))
    }

    /// The same error, but with `status` if its own would tell the caller that a copy of its own is safe.
    pub fn without_fallback(self, status: Status) -> Self {
        if can_fall_back(self.status()) { self.with_status(status) } else { self }
    }

    /// The same error, with `subject` in front of its message.
    #[cold]
    pub fn about(&self, subject: std::fmt::Arguments) -> Self {
        Self::new(self.status(), self.native(), format_args!("{subject}: {}", self.message()))
    }
}

/// Builds an error outside the hot path. A format string borrows its arguments, which would force them onto the stack
/// even when there is no error. The closure copies them instead.
#[cold]
#[inline(never)]
pub fn out_of_line(make: impl FnOnce() -> Error) -> Error {
    make()
}

/// Makes an [`Error`] from the name of a status and a format string.
macro_rules! error {
    ($status:ident, $($message:tt)+) => {
        $crate::error::out_of_line(move || {
            $crate::error::Error::new($crate::error::$status, 0, format_args!($($message)+))
        })
    };
}

/// Returns that error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err(error!($($error)+));
        }
    };
}

/// Turns a panic into an error.
#[inline(always)]
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(FVM_ERR_INTERNAL, "a bug in fvm, please report it: {}", text.unwrap_or("unknown panic")))
    })
}
