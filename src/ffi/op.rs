//! Submitting the host's own ops.

use std::ffi::{c_char, c_void};

use super::boundary::{array, borrow, call, check_flags, non_null, references, sized, text};
use super::stream::fvm_stream;
use super::tensor::fvm_tensor;
use crate::error::Status;
use crate::vm::{self, Effect, FVM_MAX_NAME, MAX_FAILURE_MESSAGE, OpCall, Operands, Submission, Tensor};

/// An op may read this many tensors, and may write this many.
pub const FVM_MAX_OPERANDS: usize = 4096;
/// The largest `args_size` of an op, in bytes.
pub const FVM_MAX_ARGS_SIZE: usize = 65536;
/// An op flag, which says that the op does not read the tensors that it writes. The op then runs even if one of them is
/// poisoned, and it clears the poison of any storage that it writes in full. `fvm_submit` explains poison.
pub const FVM_OP_OVERWRITES: u64 = 1;

/// An op is a unit of work for `fvm_submit`: a callback, and the tensors that the callback reads and writes.
#[repr(C)]
pub struct fvm_op {
    pub struct_size: usize,
    /// A name for error messages, or null. fvm copies up to `FVM_MAX_NAME` bytes of it.
    pub name: *const c_char,
    /// The callback. On the CPU it does the work, and on CUDA it launches the work on `call->native_stream`. It returns
    /// 0 for success. Any other result fails the op.
    pub run: Option<unsafe extern "C" fn(call: *const OpCall) -> i32>,
    /// The `read_count` tensors that the op only reads.
    pub reads: *const *mut fvm_tensor,
    pub read_count: usize,
    /// The `write_count` tensors that the op writes. It may read them too, unless it has `FVM_OP_OVERWRITES`.
    pub writes: *const *mut fvm_tensor,
    pub write_count: usize,
    /// `args_size` bytes of arguments for the callback. fvm copies them.
    pub args: *const c_void,
    pub args_size: usize,
    /// An optional function that frees what the arguments own. It gets the op's copy of `args` exactly once, whether
    /// the op ran or was skipped, and follows the rules for deleters. It does not run if `fvm_submit` fails.
    pub release_args: Option<unsafe extern "C" fn(args: *mut c_void)>,
    /// Any of the `FVM_OP_` flags.
    pub flags: u64,
}

/// Submits `op` to `stream`. The op runs after all earlier writes to the tensors that it reads, and after all earlier
/// reads and writes of the tensors that it writes. That includes uses on other streams and devices, and uses through
/// other tensors of the same memory.
///
/// On a stream with a worker, the call waits only while the worker's queue is full. On an inline stream, it returns
/// once the op's callback has run. This call runs deleters.
///
/// An error from this call means that the op was refused and will never run. It is `FVM_ERR_CAPTURING` if an inline
/// stream is capturing a graph, and `FVM_ERR_WOULD_DEADLOCK` if the call is made in one of the VM's callbacks and would
/// have to wait.
///
/// A failure of the op itself is reported later. The op poisons the storage that it writes, which marks the contents as
/// invalid. A later op that has a poisoned input is skipped, and poisons its own outputs with the first error. Reading
/// poisoned storage gives `FVM_ERR_OP_FAILED`, and so does the next `fvm_stream_synchronize`.
///
/// After its first rounds, a loop of ops allocates no memory if each op has at most 8 tensors, at most 64 bytes of
/// arguments and no `release_args`, each op depends on at most two other streams, and each tensor is used on at most
/// two streams. A stream that was adopted, or whose handle was taken, counts twice as one that an op depends on.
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

/// Records why the running op failed. Call it only in that op's callback. It copies `message` and returns -1, so a
/// callback can end with `return fvm_op_fail(call, "...")`. The callback may return a nonzero code of its own instead,
/// which `fvm_last_native_error` then reports.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_op_fail(call: *const OpCall, message: *const c_char) -> i32 {
    // SAFETY: the header's contract.
    vm::explain_failure(call, unsafe { text(message, MAX_FAILURE_MESSAGE) });
    -1
}
