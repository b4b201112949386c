//! Submitting the host's own ops.

use std::ffi::{c_char, c_void};

use super::boundary::{array, borrow, call, check_flags, non_null, references, sized, text};
use super::stream::fvm_stream;
use super::tensor::fvm_tensor;
use crate::error::Status;
use crate::vm::{self, Effect, FVM_MAX_NAME, MAX_FAILURE_MESSAGE, OpCall, Operands, Submission, Tensor};

/// The most tensors that an op reads, and the most that it writes.
pub const FVM_MAX_OPERANDS: usize = 4096;
/// The most bytes of arguments that an op has.
pub const FVM_MAX_ARGS_SIZE: usize = 65536;
/// Op flag: the op does not read what it writes. It runs even if an output is poisoned, and clears the poison of
/// storage that it covers.
pub const FVM_OP_OVERWRITES: u64 = 1;

/// A callback, and the tensors that it uses.
#[repr(C)]
pub struct fvm_op {
    pub struct_size: usize,
    /// For messages. Copied, up to `FVM_MAX_NAME` bytes. May be null.
    pub name: *const c_char,
    /// Does the work on the CPU, or launches it on `call->native_stream`. Anything but 0 fails the op.
    pub run: Option<unsafe extern "C" fn(call: *const OpCall) -> i32>,
    pub reads: *const *mut fvm_tensor,
    pub read_count: usize,
    pub writes: *const *mut fvm_tensor,
    pub write_count: usize,
    /// Copied.
    pub args: *const c_void,
    pub args_size: usize,
    /// Optional. Gets the op's copy of `args`, once, as a deleter does, whether the op ran or was skipped.
    /// It does not run if `fvm_submit` fails.
    pub release_args: Option<unsafe extern "C" fn(args: *mut c_void)>,
    /// `FVM_OP_` flags.
    pub flags: u64,
}

/// Runs `op` on `stream`, after earlier writes of what it reads and earlier uses of what it writes, on any stream or
/// device, through any tensor of the same memory. It waits while the worker's queue is full; on an inline stream, until the op has run.
/// A loop of ops allocates nothing once it is warm, if each has at most 8 operands, 64 bytes of arguments and no
/// `release_args`, and depends on at most two other streams, and each tensor is used on at most two streams. Runs deleters.
///
/// An error means that the op was refused, and will never run: `FVM_ERR_CAPTURING` if an inline stream is capturing,
/// `FVM_ERR_WOULD_DEADLOCK` if one of the VM's callbacks would have to wait.
///
/// An op that fails poisons the storage that it writes. An op with a poisoned input is skipped and passes the first
/// error on. Reading poisoned storage, or synchronising the stream, gives `FVM_ERR_OP_FAILED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_submit(stream: *mut fvm_stream, op: *const fvm_op) -> Status {
    // SAFETY: the header's contract, and a tensor's handle is a `Tensor`.
    call(|| unsafe {
        let stream = borrow(stream, "stream")?.handle();
        let op = sized(non_null(op, "op")?.as_ptr())?;
        check_flags(op.flags, FVM_OP_OVERWRITES)?;
        let operands = Operands {
            reads: Tensor::views(references(op.reads.cast(), op.read_count, FVM_MAX_OPERANDS, "reads")?),
            writes: Tensor::views(references(op.writes.cast(), op.write_count, FVM_MAX_OPERANDS, "writes")?),
        };
        let submission = Submission {
            name: text(op.name, FVM_MAX_NAME),
            operands,
            args: array(op.args.cast(), op.args_size, FVM_MAX_ARGS_SIZE, "args")?,
            effect: if op.flags & FVM_OP_OVERWRITES != 0 { Effect::Overwrites } else { Effect::Updates },
        };
        let run = op.run.ok_or_else(|| error!(FVM_ERR_INVALID_ARGUMENT, "`run` is null"))?;
        stream.submit(&submission, run, op.release_args)
    })
}

/// Gives the running op's failure a message, which is copied, and returns -1: `return fvm_op_fail(call, "...")`.
/// The callback may return a code of its own instead, for `fvm_last_native_error`. Call it only in that callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_op_fail(call: *const OpCall, message: *const c_char) -> i32 {
    // SAFETY: the header's contract.
    vm::explain_failure(call, unsafe { text(message, MAX_FAILURE_MESSAGE) });
    -1
}
