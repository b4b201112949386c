//! A stream's handle.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::boundary::{borrow, call, check_flags, create, release, sized, text};
use super::vm::fvm_vm;
use crate::device::Device;
use crate::error::Status;
use crate::vm::{FVM_MAX_NAME, Mode, Name, Stream};

/// A stream flag. The stream has no worker thread: each op runs on the thread that submits it, before `fvm_submit`
/// returns.
pub const FVM_STREAM_INLINE: u32 = 1;
/// A stream flag, for CUDA only. fvm uses the `native_stream` in the options and does not create a CUDA stream. The
/// result is called an adopted stream. This flag implies `FVM_STREAM_INLINE`.
pub const FVM_STREAM_ADOPT: u32 = 2;

/// A queue of ops that run in order on one device. On CUDA it launches them on one CUDA stream, its native stream.
pub struct fvm_stream(Arc<Stream>);

/// The options of `fvm_stream_create`.
#[repr(C)]
pub struct fvm_stream_options {
    pub struct_size: usize,
    /// A name for error messages, or null. fvm copies up to `FVM_MAX_NAME` bytes of it.
    pub name: *const c_char,
    /// Any of the `FVM_STREAM_` flags.
    pub flags: u32,
    /// How many ops may be queued for the worker before `fvm_submit` waits for room. The default is 1024, and the limit
    /// is `FVM_MAX_QUEUE`.
    pub queue_capacity: u32,
    /// The CUDA stream to use with `FVM_STREAM_ADOPT`. Null means the legacy default stream, and `cudaStreamPerThread`
    /// is refused. A read waits for everything on this stream, including work that you launched yourself.
    ///
    /// Keep the CUDA stream valid until the `fvm_stream` and all of its tensors have been released. If a call on the
    /// stream has timed out or been cancelled, synchronise the stream before you release them.
    pub native_stream: *mut c_void,
}

/// Creates a stream. Release `*out` with `fvm_stream_release`.
///
/// By default the stream has a worker thread that runs its ops. On CUDA it also gets a new non-blocking CUDA stream.
/// That is created in the thread's current context if the context is on `device`, and in the device's primary context
/// otherwise. If you created the context yourself, destroy the VM and release its handles before you destroy the
/// context.
///
/// CUDA lets a green context be current on only one thread. So on every other thread, including the worker, fvm makes
/// the primary context current instead. Work that is launched on the native stream still runs in the green context.
///
/// A worker blocks all signals except those that report a fault, such as SIGSEGV. A process that an op starts inherits
/// that signal mask. Once `exit` has begun, a worker runs only the ops that some fvm call is waiting for.
/// `fvm_wait_until` counts as waiting for all of them.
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
                    return Err(error!(
                        FVM_ERR_INVALID_ARGUMENT,
                        "`native_stream` is set, but `flags` lacks FVM_STREAM_ADOPT: set that flag, or pass null"
                    ));
                }
                FVM_STREAM_INLINE => Mode::Inline,
                _ => Mode::Worker(options.queue_capacity),
            };
            let handle = Stream::create(vm, device, mode, Name::new(text(options.name, FVM_MAX_NAME)))?;
            Ok(Box::into_raw(Box::new(fvm_stream(handle))))
        })
    })
}

/// Sets `*out` to the stream's `CUstream`, or to null on the CPU. The CUDA stream stays valid as long as the
/// `fvm_stream` or any of its tensors does. Call `fvm_stream_flush` before you launch work or capture a graph on it.
///
/// This call changes how the stream's tensors are read. From now on a read waits for all the work on the CUDA stream,
/// as on an adopted stream, so that it sees what you have launched. It no longer overtakes unrelated ops.
///
/// An op or a copy on another stream waits for all that work too, if it uses one of this stream's tensors. Submitting
/// it records an event on this stream, so do not begin a graph capture here on another thread at the same time. CUDA
/// allows no such event during a capture, and the op then waits only for this stream's ops.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_native(stream: *mut fvm_stream, out: *mut *mut c_void) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { create(out, || Ok(borrow(stream, "stream")?.0.native()?.cast_const())) })
}

/// Waits until every op that was submitted to the stream so far has been launched. That means that the op's callback
/// has returned, although the device may still be running its work. Reads of the stream's tensors have then been
/// enqueued too, so whatever you launch next on the native stream comes after them. In one of the VM's callbacks, this
/// call gives `FVM_ERR_WOULD_DEADLOCK`.
///
/// A worker launches nothing while its CUDA stream is capturing a graph, so ops that are submitted during a capture
/// wait until the capture ends. If you began the capture without a flush, an earlier op may be held up too. A call that
/// waits for such an op gives `FVM_ERR_CAPTURING` after one second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_flush(stream: *mut fvm_stream) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { borrow(stream, "stream")? }.0.flush())
}

/// Waits until every op that was submitted to the stream so far has finished. If the stream was adopted, or if you took
/// its handle with `fvm_stream_native`, it also waits for the work that you launched yourself. This call runs deleters.
///
/// `FVM_ERR_OP_FAILED` reports the first op that failed or was skipped since the previous call. It is reported once,
/// and the stream remains usable. A device fault ends the stream, and is reported by every call. The call gives
/// `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks, and `FVM_ERR_CAPTURING` if a graph capture is in the way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_stream_synchronize(stream: *mut fvm_stream) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { borrow(stream, "stream")? }.0.synchronize())
}

/// Releases the stream's handle, and never waits. Queued ops still run, and the stream lives as long as any of its
/// tensors does. This call runs deleters.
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
