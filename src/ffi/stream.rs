//! A stream's handle.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::boundary::{borrow, call, check_flags, create, release, sized, text};
use super::vm::fvm_vm;
use crate::device::Device;
use crate::error::Status;
use crate::vm::{FVM_MAX_NAME, Mode, Name, Stream};

/// Stream flag: ops run on the thread that submits them, before `fvm_submit` returns.
pub const FVM_STREAM_INLINE: u32 = 1;
/// Stream flag: use the host's `native_stream` in place of a new one. CUDA only. Implies `FVM_STREAM_INLINE`.
pub const FVM_STREAM_ADOPT: u32 = 2;

/// An in-order queue of ops on one device.
pub struct fvm_stream(Arc<Stream>);

#[repr(C)]
pub struct fvm_stream_options {
    pub struct_size: usize,
    /// For messages. Copied, up to `FVM_MAX_NAME` bytes.
    pub name: *const c_char,
    /// `FVM_STREAM_` flags.
    pub flags: u32,
    /// How many ops may wait for the worker before `fvm_submit` waits: 1024 by default, `FVM_MAX_QUEUE` at most.
    pub queue_capacity: u32,
    /// With `FVM_STREAM_ADOPT`, the CUDA stream: null is the legacy stream, and the per-thread handle is refused.
    /// Reads wait for everything on it, the host's own work too. Keep it valid until this handle and its tensors are
    /// released. After a timeout or a cancellation on it, synchronise before that.
    pub native_stream: *mut c_void,
}

/// Makes a stream. By default it has a worker thread, and on CUDA a new non-blocking native stream, in the thread's
/// current context if that is on `device` and in the primary context otherwise.
/// Release `*out` with `fvm_stream_release`. If you made that context yourself, end the VM and release its handles
/// before you destroy the context.
///
/// CUDA lets a green context be current on one thread only. On any other thread, the worker included, fvm makes its
/// primary context current instead, and what is launched on the native stream still runs in the green context.
///
/// A worker blocks every signal except those of a fault, and a process that an op starts inherits that mask. Once
/// `exit` has begun, a worker runs only the ops that a call of fvm's waits for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_create(
    vm: *mut fvm_vm,
    device: Device,
    options: *const fvm_stream_options,
    out: *mut *mut fvm_stream,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || {
            let (vm, options) = (borrow(vm, "vm")?.vm(), sized(options)?);
            let (flags, native) = (options.flags, options.native_stream);
            check_flags(flags.into(), (FVM_STREAM_INLINE | FVM_STREAM_ADOPT).into())?;
            let mode = match flags {
                _ if flags & FVM_STREAM_ADOPT != 0 => Mode::Adopted(native),
                _ if !native.is_null() => {
                    return Err(error!(FVM_ERR_INVALID_ARGUMENT, "`native_stream` needs FVM_STREAM_ADOPT"));
                }
                FVM_STREAM_INLINE => Mode::Inline,
                _ => Mode::Worker(options.queue_capacity),
            };
            let handle = Stream::create(vm, device, mode, Name::new(text(options.name, FVM_MAX_NAME)))?;
            Ok(Box::into_raw(Box::new(fvm_stream(handle))))
        })
    })
}

/// Sets `*out` to the stream's `CUstream`, or to null for the CPU. It stays valid while the stream or one of its
/// tensors does. Call `fvm_stream_flush` before you launch or capture on it.
///
/// From this call on, a read of one of the stream's tensors waits for all the work on the stream, as it does on an
/// adopted stream, so that it sees what you have launched. It no longer goes ahead of unrelated ops.
/// Ops on other streams wait only for ops: to order them behind a write of your own, submit an op that declares it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_native(stream: *mut fvm_stream, out: *mut *mut c_void) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { create(out, || Ok(borrow(stream, "stream")?.0.native()?.cast_const())) })
}

/// Waits until every op submitted so far has been launched: its callback has returned, though the device may still
/// be running it. So have the reads of the stream's tensors, and what you launch on the stream next comes after them.
/// `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks.
///
/// A worker launches nothing while its stream is capturing, so ops that are submitted then wait for the capture to end.
/// If the capture began without a flush, a call that waits for an op which it holds up gives `FVM_ERR_CAPTURING` after
/// a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_flush(stream: *mut fvm_stream) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { borrow(stream, "stream")? }.0.flush())
}

/// Waits until every op submitted so far has finished. On a stream that was adopted, or whose handle you took with
/// `fvm_stream_native`, it waits for your own work too. Runs deleters.
///
/// `FVM_ERR_OP_FAILED` reports, once, the first op that failed or was skipped since the last call; the stream lives
/// on. A device fault ends the stream, and is reported every time. `FVM_ERR_WOULD_DEADLOCK` in one of the VM's
/// callbacks. `FVM_ERR_CAPTURING` if a capture is in the way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_synchronize(stream: *mut fvm_stream) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { borrow(stream, "stream")? }.0.synchronize())
}

/// Releases the handle, and never waits. Queued ops still run, and a tensor keeps its stream alive. Runs deleters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_release(stream: *mut fvm_stream) {
    // SAFETY: it came from `fvm_stream_create`, and the caller gives it up.
    release(stream, |stream| unsafe { Box::from_raw(stream) }.0.release())
}

impl fvm_stream {
    pub(super) fn handle(&self) -> &Arc<Stream> {
        &self.0
    }
}
