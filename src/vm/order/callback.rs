//! Calling an op's callback, and keeping track of the callbacks that are running on this thread.
//!
//! fvm needs to know those, because a call from inside a callback must not wait for that callback's own VM.

use std::cell::{Cell, OnceCell};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

use super::name::decode;
use crate::device::Device;
use crate::error::{Error, FVM_ERR_OP_FAILED, Result};
use crate::read::TargetStream;
use crate::scalar::DType;

/// The most bytes of an op's failure message that are kept.
pub(crate) const MAX_FAILURE_MESSAGE: usize = 768;

/// The description of a tensor. It has the same layout as DLPack's `DLTensor`.
#[repr(C)]
pub struct TensorInfo {
    /// The address of the first element.
    pub data: *mut c_void,
    pub device: Device,
    pub ndim: i32,
    pub dtype: DType,
    pub shape: *const i64,
    /// The strides count elements, not bytes. This pointer is never null.
    pub strides: *const i64,
    /// This is always 0.
    pub byte_offset: u64,
}

/// The argument of an op's callback. It is valid until the callback returns.
///
/// The callbacks of one stream never run at the same time. On CUDA the stream's context is current during the callback,
/// except for a green context, which `fvm_stream_create` describes. The callback must launch its work on
/// `native_stream`, and must not capture a graph there.
#[repr(C)]
pub struct OpCall {
    pub struct_size: usize,
    /// The `CUstream` or `cudaStream_t` to launch on. It is null on the CPU.
    pub native_stream: *mut c_void,
    /// The tensors that the op reads and writes, in the same order as in its `fvm_op`.
    pub reads: *const *const TensorInfo,
    pub writes: *const *const TensorInfo,
    /// The op's own copy of its arguments, aligned to 16 bytes.
    pub args: *mut c_void,
}

pub type Run = unsafe extern "C" fn(*const OpCall) -> i32;

/// Tells one VM from another: the address of its core.
pub type VmId = usize;

/// The op that a callback belongs to.
pub struct Running<'a> {
    pub vm: VmId,
    /// `None` on the CPU.
    pub stream: Option<TargetStream<'a>>,
    /// The address of its stream's timeline.
    pub timeline: usize,
    /// The addresses of one of its operands that overlaps these addresses.
    pub operand_in: &'a dyn Fn(&Range<usize>) -> Option<Range<usize>>,
}

impl Running<'_> {
    pub fn lists_some_of(&self, bytes: &Range<usize>) -> bool {
        (self.operand_in)(bytes).is_some()
    }

    pub fn lists_all_of(&self, bytes: &Range<usize>) -> bool {
        let after = |&at: &usize| (self.operand_in)(&(at..at + 1)).map(|operand| operand.end);
        std::iter::successors(Some(bytes.start), after).any(|at| at >= bytes.end)
    }
}

/// A callback that is running on this thread. Inline ops can nest.
struct Frame<'a> {
    op: Running<'a>,
    call: OpCall,
    message: Cell<Option<String>>,
    outer: *const Frame<'static>,
    /// Made if a [`Scope`] is asked for, and dropped when the callback returns.
    alive: OnceCell<Arc<()>>,
}

/// One run of a callback, which any thread can ask about.
#[derive(Clone)]
pub struct Scope {
    pub vm: VmId,
    alive: Weak<()>,
}

impl Scope {
    pub fn is_running(&self) -> bool {
        self.alive.strong_count() != 0
    }

    pub fn is(&self, other: &Self) -> bool {
        self.alive.ptr_eq(&other.alive)
    }
}

/// The callbacks that are running on this thread, and whose ops have an operand at `addresses`.
pub fn scopes(addresses: &Range<usize>) -> Vec<Scope> {
    let mut scopes = Vec::new();
    find_frame(|Frame { op, alive, .. }| {
        let scope = || Scope { vm: op.vm, alive: Arc::downgrade(alive.get_or_init(Arc::default)) };
        scopes.extend(op.lists_some_of(addresses).then(scope));
        None::<()>
    });
    scopes
}

/// Visits the ops whose callbacks are running on this thread, until `visit` gives something.
pub fn find_op<T>(mut visit: impl FnMut(&Running) -> Option<T>) -> Option<T> {
    find_frame(|frame| visit(&frame.op))
}

thread_local!(static INNERMOST: Cell<*const Frame<'static>> = const { Cell::new(ptr::null()) });

fn find_frame<T>(visit: impl FnMut(&Frame) -> Option<T>) -> Option<T> {
    // SAFETY: each frame is on this thread's stack, below the caller, until `call` unlinks it.
    unsafe { std::iter::successors(INNERMOST.get().as_ref(), |frame| frame.outer.as_ref()) }.find_map(visit)
}

pub fn is_running() -> bool {
    !INNERMOST.get().is_null()
}

#[inline]
pub fn is_running_for(vm: VmId) -> bool {
    find_frame(|frame| (frame.op.vm == vm).then_some(())).is_some()
}

/// Implements `fvm_op_fail`. If `call` is not running on this thread, it is ignored and never dereferenced.
pub fn explain_failure(call: *const OpCall, message: &[u8]) {
    find_frame(|frame| {
        ptr::eq(&frame.call, call).then(|| frame.message.set(Some(decode(message, MAX_FAILURE_MESSAGE).into())))
    });
}

/// # Safety
/// `run` is the host's callback, and `call` holds what the header promises it.
#[inline]
pub unsafe fn call(op: Running, run: Run, call: OpCall) -> Result<()> {
    let frame = Frame { op, call, message: Cell::new(None), outer: INNERMOST.get(), alive: OnceCell::new() };
    INNERMOST.set((&raw const frame).cast());
    // SAFETY: by the contract above.
    let code = unsafe { run(&frame.call) };
    INNERMOST.set(frame.outer);
    match frame.message.take().filter(|message| !message.is_empty()) {
        _ if code == 0 => Ok(()),
        Some(message) => Err(Error::new(FVM_ERR_OP_FAILED, code, format_args!("{message}"))),
        None => Err(Error::new(FVM_ERR_OP_FAILED, code, format_args!("its callback returned {code}"))),
    }
}
