//! Reads of the caller's own memory, on the caller's own stream.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{array, call, call_read, check_flags, check_range, create, non_null, scatter};
use super::options::{fvm_read_options, settings};
use super::pending::{Values, fvm_pending};
use crate::config::Settings;
use crate::device::{Device, Source, enqueued};
use crate::error::{Error, FVM_ERR_OP_FAILED, Status};
use crate::read::{self, FVM_MAX_BATCH, Kernels, Timing};
use crate::wait::{InHook, as_hook};

/// A flag of `fvm_prepare_with` that lets any read in the context use a kernel in place of a copy. A kernel is faster
/// than a copy when the value is still being computed.
///
/// The hazard: a read by kernel deadlocks, until its timeout, if another kernel occupies the whole device and will not
/// finish until the host has read the value.
pub const FVM_PREPARE_KERNEL_READS: u64 = 1;
/// A flag of `fvm_prepare_with` that lets a batch of three or more values use one kernel in place of a copy for each
/// value. Such a batch has the same hazard as `FVM_PREPARE_KERNEL_READS`. Reads of a single value still use a copy.
/// This flag was added in ABI 3.
pub const FVM_PREPARE_KERNEL_BATCHES: u64 = 2;
/// A flag of `fvm_receive`. With it you promise that the producer stores each byte of the result at most once, and
/// never loads the result.
pub const FVM_RECEIVE_WRITTEN_ONCE: u64 = 1;

/// Copies `bytes` from `src` to `out`, after all the work that is already on `native_stream`. It replaces
/// `cudaMemcpyAsync` to the host followed by `cudaStreamSynchronize`.
///
/// When it returns `FVM_OK`, all earlier work on the stream has finished, earlier events on the stream are complete,
/// and that work's writes to host memory are visible. This is also true of a read of zero bytes, with null for `src`
/// and `out`, so such a read can replace a synchronise alone. Unlike a synchronise, a read does not flush the output of
/// a kernel's `printf`.
///
/// `native_stream` is a `CUstream` or a `cudaStream_t`. Null means the legacy default stream. For null,
/// `cudaStreamLegacy` and `cudaStreamPerThread`, fvm uses the thread's current context if that context is on `device`,
/// and the device's primary context otherwise. `src` may be device, managed or pinned memory. If `device` is the CPU,
/// `native_stream` must be null and the call is a `memcpy`.
///
/// If `fvm_can_fall_back` is true of the status, nothing was enqueued and you can run your own copy. After a timeout or
/// a cancellation, the device may still read `src` later. After `FVM_OK`, fvm no longer uses `src`.
///
/// A read of any size is a single step in stream order. Work that another thread enqueues during the read cannot leave
/// you with a mixture of old and new bytes.
///
/// The rest of this comment concerns only reads of more than 512 bytes.
///
/// The device may copy such a read directly into `out`, so a part of `out` may have been written if the device fails. A
/// direct copy cannot be cancelled. The read therefore waits until the stream is idle before it starts one, which costs
/// about 5 microseconds. If the timeout is `FVM_DURATION_FOREVER`, there is no cancel check and `out` is pinned, the
/// copy starts at once. If another thread enqueues work just before the copy, the read waits for that work as a plain
/// copy would, and the timeout cannot end that wait.
///
/// A read that has a cancel check, or a timeout below the default, does not wait for a busy stream to become idle. It
/// enqueues a copy into fvm's own memory, which it can abandon. That memory is a pinned buffer for up to 16 MiB. If
/// fvm's kernel has been loaded, a read of over 1 MiB takes a snapshot in device memory instead, which has the hazard
/// of `FVM_PREPARE_KERNEL_READS`. Without the kernel, a read of over 16 MiB has nowhere to put such a copy. It waits up
/// to eight times for the stream to become idle, which the timeout and the cancel check can end, and then copies
/// straight to `out`.
///
/// A source in pinned memory always goes through a snapshot in device memory, which in this case needs no kernel. If
/// the device has no room for that snapshot, the read returns `FVM_ERR_OUT_OF_MEMORY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_read(
    device: Device,
    native_stream: *mut c_void,
    src: *const c_void,
    bytes: usize,
    out: *mut c_void,
) -> Status {
    // SAFETY: the same contract.
    unsafe { fvm_read_with(device, native_stream, src, bytes, ptr::null(), out) }
}

/// Does the same as `fvm_read`, with options such as a timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_read_with(
    device: Device,
    native_stream: *mut c_void,
    src: *const c_void,
    bytes: usize,
    options: *const fvm_read_options,
    out: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call_read(|| unsafe {
        let settings = settings(options, Settings::from_environment()?)?;
        check_range(src, bytes, "src")?;
        check_range(out, bytes, "out")?;
        read::one(device, native_stream, Source { data: src, bytes }, &settings, out.cast())
    })
}

/// Reads a batch of `count` values as `fvm_read` does, but waits only once. `sources[i]` is copied to `outs[i]`.
///
/// A batch has at most `FVM_MAX_BATCH` values and `FVM_MAX_BATCH_BYTES` bytes. One bad pointer fails the whole batch
/// before anything is enqueued. Each value needs a copy of its own, unless `fvm_prepare_with` has allowed kernels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_read_many(
    device: Device,
    native_stream: *mut c_void,
    sources: *const Source,
    count: usize,
    options: *const fvm_read_options,
    outs: *const *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call_read(|| unsafe {
        let settings = settings(options, Settings::from_environment()?)?;
        let sources = array(sources, count, FVM_MAX_BATCH, "sources")?;
        // Checked before anything is enqueued, as `FVM_ERR_INVALID_ARGUMENT` promises.
        for (source, out) in sources.iter().zip(array(outs, count, FVM_MAX_BATCH, "outs")?) {
            ensure!(source.bytes == 0 || !out.is_null(), FVM_ERR_INVALID_ARGUMENT, "`outs` holds a null pointer");
        }
        scatter(read::many(device, native_stream, sources, &settings, Timing::Now)?.values(), outs)
    })
}

/// Starts `fvm_read_many`, and returns a pending read without waiting for the values. The result holds the values that
/// the sources have at this point in the stream, whatever you enqueue afterwards. The sources must stay allocated until
/// the stream has passed this point. A source in pinned host memory gives `FVM_ERR_UNSUPPORTED`.
///
/// Get the values with `fvm_pending_wait`, for which `options` become the defaults. Release `*out` with
/// `fvm_pending_release`.
///
/// The driver queues at most 1,021 copies on a stream. If pending reads have filled that queue, this call waits for
/// room, with the timeout, the cancel check and the lock hooks of `options`. fvm cannot see how much of the queue your
/// own work takes, or another thread's blocking read. If those fill it, the call blocks inside the driver, as a plain
/// copy would.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_read_start(
    device: Device,
    native_stream: *mut c_void,
    sources: *const Source,
    count: usize,
    options: *const fvm_read_options,
    out: *mut *mut fvm_pending,
) -> Status {
    // SAFETY: the header's contract.
    call_read(|| unsafe {
        create(out, || {
            let settings = settings(options, Settings::from_environment()?)?;
            let sources = array(sources, count, FVM_MAX_BATCH, "sources")?;
            let read = read::many(device, native_stream, sources, &settings, Timing::Later)?;
            Ok(fvm_pending::boxed(Values::Memory(read), &settings))
        })
    })
}

/// Lets your own kernel write its result directly to the host, which is faster than computing it on the device and then
/// reading it.
///
/// fvm provides `bytes` of pinned memory, aligned to 16 bytes. The limit is `FVM_MAX_RECEIVE_BYTES`. It passes the
/// address to `produce` as `dst`. `produce` enqueues on `native_stream` the work that writes to `dst`, such as a kernel
/// or a call of CUB or cuBLAS. fvm then waits for the result and copies it to `out`. On the CPU, `produce` writes to
/// `dst` itself.
///
/// `produce` runs once, on this thread, with the stream's context current. It must not keep `dst` for later work. If it
/// returns anything but 0, the call gives `FVM_ERR_OP_FAILED`, and `fvm_last_native_error` returns that code. The
/// stream, the options and the other errors are the same as for `fvm_read_with`. If the call first has to wait for room
/// in the stream's queue, the lock hooks run around that wait too.
///
/// With no flags, `dst` starts as zeros and the producer may use it in any way. Atomics work, but each one crosses the
/// bus to the host. When the call returns, all earlier work on the stream has finished, as after `fvm_read`.
///
/// With `FVM_RECEIVE_WRITTEN_ONCE`, the call returns as soon as every byte of the result has been written, which is
/// about 2 microseconds sooner. The producer may then still be running. A byte that the producer does not write, such
/// as padding in a struct, has an unspecified value and loses the 2 microseconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_receive(
    device: Device,
    native_stream: *mut c_void,
    bytes: usize,
    flags: u64,
    produce: Option<unsafe extern "C" fn(dst: *mut c_void, native_stream: *mut c_void, context: *mut c_void) -> i32>,
    context: *mut c_void,
    options: *const fvm_read_options,
    out: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call_read(|| unsafe {
        let settings = settings(options, Settings::from_environment()?)?;
        check_flags(flags, FVM_RECEIVE_WRITTEN_ONCE)?;
        let produce = produce.ok_or_else(|| error!(FVM_ERR_INVALID_ARGUMENT, "`produce` is null"))?;
        if bytes != 0 {
            non_null(out, "out")?;
        }
        let produce = |dst: *mut u8| {
            enqueued::note();
            match as_hook(InHook::Yes, || produce(dst.cast(), native_stream, context)) {
                0 => Ok(()),
                code => Err(Error::new(FVM_ERR_OP_FAILED, code, format_args!("`produce` returned {code}"))),
            }
        };
        let deliver = |result: &[u8]| result.as_ptr().copy_to_nonoverlapping(out.cast(), bytes);
        read::receive(device, native_stream, flags != 0, produce, bytes, &settings, deliver)
    })
}

/// Does fvm's slow set-up now, so that the first read does not have to: it loads the driver, pins memory and creates
/// events. Calling it is optional.
///
/// It prepares the thread's current context if that context is on `device`, and the device's primary context otherwise.
/// Call it again after you reset the context.
///
/// It is safe in any program, because it loads no kernel and does not wait for the device. The exception is when the
/// environment variable FVM_TRANSPORT is `auto` or `kernel`. It then loads fvm's kernel, as `fvm_prepare_with` does.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_prepare(device: Device) -> Status {
    fvm_prepare_with(device, 0)
}

/// Does the same as `fvm_prepare`, with any of the `FVM_PREPARE_` flags. They stay in force for the life of the
/// context.
///
/// Either flag loads fvm's kernel. Loading a kernel waits for all work on the device, so call this function while the
/// device is idle. If the driver cannot compile the kernel, as under CUDA_DISABLE_PTX_JIT=1, the call still succeeds
/// and reads go on using copies. `FVM_PREPARE_KERNEL_READS` also makes `FVM_TRANSPORT_AUTO` the default transport.
///
/// A read by kernel needs a free multiprocessor, just as your own next kernel does. While another stream occupies the
/// whole device, the read waits, and its thread then uses copies for a while. If the kernel that occupies the device is
/// itself waiting for the host to read a value, the read ends only at its timeout. A program that has such a kernel
/// must pass no flag.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_prepare_with(device: Device, flags: u64) -> Status {
    call(|| {
        check_flags(flags, FVM_PREPARE_KERNEL_READS | FVM_PREPARE_KERNEL_BATCHES)?;
        let kernels = match flags {
            0 => Kernels::None,
            FVM_PREPARE_KERNEL_BATCHES => Kernels::ForBatches,
            _ => Kernels::ForAllReads,
        };
        read::prepare(device, kernels)
    })
}
