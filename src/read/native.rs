//! Level 1: reads on the host's own stream, which need no handle and start no thread.

use std::ffi::c_void;
use std::ptr;

use super::feed::{self, Feed};
use super::large::download;
use super::pending::Reading;
use super::plan::Timing;
use super::pool::{LARGEST_BYTES, Pool, SLOT_BYTES};
use super::reader::Read;
use super::site::Site;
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

/// The host's stream, entered, or `None` on the CPU.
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
        "`native_stream` is {handle:p}, but the CPU has none: pass null, or FVM_DEVICE_CUDA"
    );
    Ok(None)
}

/// Ends a blocking read that was `launched`, with the thread's context as it was.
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
    let (site, mut locator) = (Site::of_host(&stream), Locator::new(stream.context));
    if source.bytes > SLOT_BYTES {
        // SAFETY: the source was located, and `out` is by the contract above.
        return unsafe { download(site, source, locator.locate(source)?, out, waiter) };
    }
    let mut read = Read::new(Some(&stream));
    read.instruction().push(source, locator.locate_alone(source)?);
    // SAFETY: the source was located.
    let launched = unsafe { read.launch(Some(site), Timing::Now, waiter) };
    finish(&mut read, launched, Some((stream, current)), waiter)?;
    // SAFETY: by the contract above.
    unsafe { read.bytes().as_ptr().copy_to_nonoverlapping(out, source.bytes) };
    Ok(())
}

/// Launches the read of a batch, and waits for it if its timing is now.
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
    let launched = unsafe { read.launch(stream.map(Site::of_host), timing, waiter) };
    match timing {
        Timing::Now => finish(&mut read, launched, entered, waiter)?,
        Timing::Later => launched?,
    }
    Ok(read)
}

/// Without room on the device for a snapshot, pinned memory is loaded after a wait, which a pending read must not make.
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
    let (site, mut read) = (Site::of_host(&stream), Read::new(Some(&stream)));
    Feed::with(site, Timing::Now, |feed| feed.admit(1, waiter))?;
    // The producer has the locks that its caller had.
    waiter.hooks.retake_lock();
    let instruction = read.instruction();
    instruction.push(Source { data: ptr::null(), bytes }, Memory::Device);
    instruction.stage(settings, Timing::Now)?;
    // SAFETY: it was staged just above, in this stream's context.
    let launched = unsafe { instruction.launch_producer(site, written_once, produce) };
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
