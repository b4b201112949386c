//! Reads on the host's own CUDA stream, such as `fvm_read`. They need no VM and no handle, and start no thread.

use std::ffi::c_void;
use std::ptr;

use super::feed::{self, Feed};
use super::large::download;
use super::pending::Reading;
use super::plan::Timing;
use super::pool::{LARGEST_BYTES, Pool, SLOT_BYTES};
use super::reader::Read;
use super::target::TargetStream;
use crate::config::{Settings, Transport};
use crate::counters::Count;
use crate::device::cuda::{self, Context, Current, Locator};
use crate::device::{Backend, Device, Memory, Source};
use crate::error::Result;
use crate::trace;
use crate::wait::Waiter;

/// The largest number of values in one batch.
pub const FVM_MAX_BATCH: usize = 65536;
/// The largest total size of one batch, in bytes.
pub const FVM_MAX_BATCH_BYTES: usize = 1048576;
/// The largest result of `fvm_receive`, in bytes.
pub const FVM_MAX_RECEIVE_BYTES: usize = 512;
const _: () = assert!(FVM_MAX_BATCH_BYTES == LARGEST_BYTES && FVM_MAX_RECEIVE_BYTES == SLOT_BYTES);

/// Enters the host's stream and returns it, or returns `None` on the CPU.
///
/// # Safety
/// On CUDA, `handle` is a stream.
#[inline]
unsafe fn enter(device: Device, handle: *mut c_void) -> Result<Option<(cuda::Stream, Current)>> {
    if let Backend::Cuda(ordinal) = device.backend()? {
        // SAFETY: by the contract above.
        return unsafe { cuda::Stream::enter_native(ordinal, handle) }.map(Some);
    }
    // A stream with the CPU usually means a device pointer with the wrong device type, which would crash.
    ensure!(
        handle.is_null(),
        FVM_ERR_INVALID_ARGUMENT,
        "`native_stream` is {handle:p}, but the CPU has no streams: pass null, or use FVM_DEVICE_CUDA for device memory"
    );
    Ok(None)
}

/// Restores the thread's context, and then waits for a blocking read. `launched` is the result of its launch.
#[inline]
fn finish(
    read: &mut Read,
    launched: Result<()>,
    entered: Option<(cuda::Stream, Current)>,
    waiter: &mut Waiter,
) -> Result<()> {
    let stream = entered.map(|(stream, _)| stream);
    launched.and_then(|()| read.wait(waiter)).inspect_err(|_| {
        if let Some(stream) = stream.filter(|_| read.instruction().has_slot_in_flight()) {
            feed::count_abandoned(&stream, read.bytes().len());
        }
    })
}

/// `fvm_read`.
///
/// # Safety
/// `out` has room for the source. On CUDA `handle` is a stream, and for the CPU the source is readable.
#[inline]
pub unsafe fn one(
    device: Device,
    handle: *mut c_void,
    source: Source,
    settings: &Settings,
    out: *mut u8,
) -> Result<()> {
    let _range = trace::range("read");
    let waiter = &mut Waiter::new(settings);
    // SAFETY: by the contract above.
    let Some((stream, current)) = (unsafe { enter(device, handle)? }) else {
        Count::ReadsHost.add(1);
        // SAFETY: by the contract above.
        unsafe { source.data.cast::<u8>().copy_to(out, source.bytes) };
        return Ok(());
    };
    let (target, mut locator) = (TargetStream::of_host(&stream), Locator::new(stream.context));
    if source.bytes > SLOT_BYTES {
        // SAFETY: the source was located, and `out` is by the contract above.
        return unsafe { download(target, source, locator.locate(source)?, out, waiter) };
    }
    let mut read = Read::new(Some(&stream));
    read.instruction().push(source, locator.locate_alone(source)?);
    // SAFETY: the source was located.
    let launched = unsafe { read.launch(Some(target), Timing::Now, waiter) };
    finish(&mut read, launched, Some((stream, current)), waiter)?;
    // SAFETY: by the contract above.
    unsafe { read.bytes().as_ptr().copy_to_nonoverlapping(out, source.bytes) };
    Ok(())
}

/// Launches the read of a batch. If `timing` is [`Timing::Now`], this also waits for it.
///
/// # Safety
/// On CUDA `handle` is a stream, and for the CPU the sources are readable.
pub unsafe fn many(
    device: Device,
    handle: *mut c_void,
    sources: &[Source],
    settings: &Settings,
    timing: Timing,
) -> Result<Read> {
    let _range = trace::range("read");
    let bytes = sources.iter().fold(0usize, |total, source| total.saturating_add(source.bytes));
    ensure!(
        bytes <= FVM_MAX_BATCH_BYTES,
        FVM_ERR_INVALID_ARGUMENT,
        "the batch has {bytes} bytes, and the limit is {FVM_MAX_BATCH_BYTES}: split it"
    );
    let waiter = &mut Waiter::new(settings);
    // SAFETY: by the contract above.
    let entered = unsafe { enter(device, handle)? };
    let stream = entered.as_ref().map(|(stream, _)| stream);
    let mut locator = stream.map(|stream| Locator::new(stream.context));
    let mut read = Read::new(stream);
    let instruction = read.instruction();
    for (index, &source) in sources.iter().enumerate() {
        let mut locate = || {
            ensure!(!source.data.is_null() || source.bytes == 0, FVM_ERR_INVALID_ARGUMENT, "`data` is null");
            let memory = match &mut locator {
                None => Memory::Host,
                Some(locator) if sources.len() == 1 => locator.locate_alone(source)?,
                Some(locator) => locator.locate(source)?,
            };
            check_timing(timing, memory).map(|()| memory)
        };
        instruction.push(source, locate().map_err(|error| error.about(format_args!("`sources[{index}]`")))?);
    }
    // SAFETY: CUDA sources were located, and the rest is by the contract above.
    let launched = unsafe { read.launch(stream.map(TargetStream::of_host), timing, waiter) };
    match timing {
        Timing::Now => finish(&mut read, launched, entered, waiter)?,
        Timing::Later => launched?,
    }
    Ok(read)
}

/// Refuses a pending read of pinned memory. If the device had no room for a snapshot, the read would have to wait for
/// the stream, and starting a pending read must not wait.
#[inline]
pub fn check_timing(timing: Timing, memory: Memory) -> Result<()> {
    ensure!(
        timing == Timing::Now || memory != Memory::Pinned,
        FVM_ERR_UNSUPPORTED,
        "a value in pinned host memory cannot be read later in stream order: use a blocking read"
    );
    Ok(())
}

/// `fvm_receive`. `produce` gets the address to write to.
///
/// # Safety
/// On CUDA, `handle` is a stream, and `produce` uses the address only for work that it enqueues there.
pub unsafe fn receive(
    device: Device,
    handle: *mut c_void,
    written_once: bool,
    produce: impl FnOnce(*mut u8) -> Result<()>,
    bytes: usize,
    settings: &Settings,
    deliver: impl FnOnce(&[u8]),
) -> Result<()> {
    let _range = trace::range("receive");
    ensure!(
        bytes <= FVM_MAX_RECEIVE_BYTES,
        FVM_ERR_INVALID_ARGUMENT,
        "`bytes` is {bytes}, and the limit is {FVM_MAX_RECEIVE_BYTES}: write to device memory, and use fvm_read"
    );
    let waiter = &mut Waiter::new(settings);
    // SAFETY: by the contract above.
    let Some((stream, current)) = (unsafe { enter(device, handle)? }) else {
        #[repr(align(16))]
        struct Room([u8; SLOT_BYTES]);
        let mut room = Room([0; SLOT_BYTES]);
        produce(room.0.as_mut_ptr())?;
        deliver(&room.0[..bytes]);
        Count::ReadsHost.add(1);
        Count::ReadsReceived.add(1);
        return Ok(());
    };
    let (target, mut read) = (TargetStream::of_host(&stream), Read::new(Some(&stream)));
    Feed::with(target, Timing::Now, |feed| feed.admit(1, waiter))?;
    // The producer must run with the host's lock held if its caller held it, so take the lock back first.
    waiter.hooks.retake_lock();
    let instruction = read.instruction();
    instruction.push(Source { data: ptr::null(), bytes }, Memory::Device);
    instruction.stage(settings, Timing::Now)?;
    // SAFETY: it was staged just above, in this stream's context.
    let launched = unsafe { instruction.launch_producer(target, written_once, produce) };
    finish(&mut read, launched, Some((stream, current)), waiter)?;
    deliver(read.bytes());
    Count::ReadsReceived.add(1);
    Ok(())
}

/// The reads for which the program allows fvm's kernel, which can deadlock beside a kernel that fills the device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kernels {
    None,
    ForBatches,
    ForAllReads,
}

/// `fvm_prepare_with`. Nothing else loads the kernel, so a program that has not asked for it here never launches it.
pub fn prepare(device: Device, kernels: Kernels) -> Result<()> {
    let variable_asks = matches!(Settings::from_environment()?.transport, Some(Transport::Auto | Transport::Kernel));
    if let Backend::Cuda(ordinal) = device.backend()? {
        let context = Context::for_device(ordinal)?;
        Pool::of(context, SLOT_BYTES)?;
        if kernels != Kernels::None || variable_asks {
            context.load_gather()?;
        }
        if kernels == Kernels::ForAllReads {
            context.allow_kernel_reads();
        }
    }
    Ok(())
}
