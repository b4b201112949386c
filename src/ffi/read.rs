//! Level 1: reads of the caller's own memory, on the caller's own stream.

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

/// Flag of `fvm_prepare_with`: any read in this context may use a kernel, which halves the cost of a read behind running
/// work. The hazard: such a read deadlocks if another kernel fills the device until the host has read the value.
pub const FVM_PREPARE_KERNEL_READS: u64 = 1;
/// Flag of `fvm_prepare_with`: a batch of three or more values may use one kernel in place of a copy for each value.
/// Such a batch has the hazard of `FVM_PREPARE_KERNEL_READS`. Single reads still copy. Since ABI 3.
pub const FVM_PREPARE_KERNEL_BATCHES: u64 = 2;
/// Flag of `fvm_receive`: the producer stores each byte of the result at most once, and never loads it.
pub const FVM_RECEIVE_WRITTEN_ONCE: u64 = 1;

/// Copies `bytes` from `src` to `out`, behind all that is on `native_stream`. This replaces a copy to the host and a
/// stream synchronise: on `FVM_OK` all earlier work on the stream has finished, its events are done, and its writes to
/// host memory are visible. That holds for zero bytes too, with null for `src` and `out`, so such a read replaces a
/// bare synchronise. Unlike a synchronise, no read flushes a kernel's `printf`.
///
/// `native_stream` is a `CUstream` or `cudaStream_t`. Null is the legacy stream. Null, 1 and 2 name a stream of the
/// thread's current context if that is on `device`, and of the device's primary context otherwise. `src` is device,
/// managed or pinned memory. For the CPU, `native_stream` is null and the call is a `memcpy`.
///
/// If `fvm_can_fall_back` is true of the status, nothing was enqueued, and the caller's own copy may run. After a
/// timeout or a cancellation the device may still read `src`. After `FVM_OK` nothing touches it.
///
/// A read of any size is one piece in stream order: work that another thread enqueues meanwhile cannot tear it.
///
/// A read of over 512 bytes may go straight into `out`, and so may have filled a part of `out` if the device fails.
/// Such a copy cannot be called back, so the read first waits for an idle stream, which costs about 5 microseconds.
/// With `FVM_DURATION_FOREVER` and no cancel check, a copy into pinned memory starts at once. If another thread
/// enqueues work just before the copy, the read waits for that work as a plain copy would, and no timeout ends that wait.
///
/// With a cancel check or a timeout below the default, a large read keeps its place in a busy stream instead. It goes
/// through a pinned buffer. Over 16 MiB, or over 1 MiB if kernels are allowed, it goes through a snapshot on the device,
/// which has the hazard of `FVM_PREPARE_KERNEL_READS`. A source in pinned memory always takes a snapshot, without that
/// hazard. If the device has no room for that one, the read gives `FVM_ERR_OUT_OF_MEMORY`.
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

/// `fvm_read`, with options.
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

/// `fvm_read` for `count` values with one wait: `sources[i]` goes to `outs[i]`. A batch has at most `FVM_MAX_BATCH`
/// values and `FVM_MAX_BATCH_BYTES` bytes. A bad pointer fails the whole batch before anything is enqueued.
/// Each value costs a copy of its own, unless `fvm_prepare_with` has allowed kernels.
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

/// Starts `fvm_read_many` and returns without waiting. The result holds the values as of this point in the stream,
/// whatever is enqueued next. The sources must stay allocated until the stream has passed that point.
///
/// The driver queues at most 1,021 copies on a stream. If pending reads fill that queue, this call does wait for room,
/// with the timeout, cancel check and lock hooks of `options`. It cannot see your own work in the queue, or another
/// thread's blocking read: with those, it may block in the driver as a copy would.
///
/// `options` are also the defaults of `fvm_pending_wait`. Release `*out` with `fvm_pending_release`.
/// A source in pinned host memory gives `FVM_ERR_UNSUPPORTED`.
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

/// Has the caller's own kernel write its result to the host, which is faster than any read of it. fvm lends `bytes` of
/// pinned memory, at most `FVM_MAX_RECEIVE_BYTES` and aligned to 16. `produce` enqueues on `native_stream` whatever
/// writes to `dst`: a kernel, or a call of CUB or cuBLAS. fvm then waits, and copies the result to `out`.
///
/// `produce` runs once, on this thread, with the stream's context current, and must not keep `dst` for later work.
/// If it returns anything but 0, the call gives `FVM_ERR_OP_FAILED` with that code as `fvm_last_native_error`.
/// If the call must first wait for room in the stream's queue, the lock hooks run around that wait too.
/// The stream, the options and the other errors are `fvm_read`'s. On the CPU, `produce` writes `dst` itself.
///
/// By default `dst` starts as zeros, the producer may use it in any way, and the call is a barrier as a read is.
/// Atomics work, but each crosses the bus. With `FVM_RECEIVE_WRITTEN_ONCE` the call returns 2 microseconds sooner, when
/// the last byte has changed. It is then no barrier: the producer may still be running. A byte that the producer does
/// not write, such as a struct's padding, is then unspecified, and costs those 2 microseconds.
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

/// Optional. Does the slow set-up now, so that no read has to: it loads the driver, pins memory and makes events.
/// It is safe in any program: it loads no kernel and does not wait for the device, unless the variable FVM_TRANSPORT
/// is `auto` or `kernel`, which asks for kernels as the flags of `fvm_prepare_with` do.
///
/// It prepares the thread's current context if that is on `device`, and the primary context otherwise.
/// Call it again after resetting the context.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_prepare(device: Device) -> Status {
    fvm_prepare_with(device, 0)
}

/// `fvm_prepare`, with `FVM_PREPARE_` flags, which stay in force for the context.
///
/// Either flag loads fvm's kernel. Loading waits for all work on the device, so call this while the device is idle.
/// If the driver cannot compile the kernel, as under CUDA_DISABLE_PTX_JIT=1, the call succeeds and reads go on copying.
/// `FVM_PREPARE_KERNEL_READS` also makes `FVM_TRANSPORT_AUTO` the default.
///
/// A read by kernel needs a free multiprocessor, as the program's own next kernel does. While another stream fills the
/// device the read waits, and its thread then goes back to copies for a while. If the kernel that fills the device is
/// itself waiting for the host to read something, the read ends only at its timeout. Such a program must pass no flag.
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
