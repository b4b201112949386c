//! A snapshot is a private copy in device memory of some bytes, as they were at one point in a stream. No later write
//! can change it.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::sync::Mutex;

use fvm_common::driver::OUT_OF_MEMORY;

use super::driver::Check;
use super::event::Event;
use super::stream::Stream;
use super::transfer;
use crate::device::memory::Source;
use crate::error::{FVM_ERR_OUT_OF_MEMORY, FVM_ERR_UNSUPPORTED, Result};
use crate::sync::lock;

/// If the driver's pool has no memory, or the device has no pools, a snapshot up to this size uses `cuMemAlloc`.
/// Freeing that memory would wait for the whole device, so it is kept for the next snapshot.
const LARGEST_SPARE: usize = 1 << 20;

/// Plain allocations of one size in one context. Each has the event behind its last use, unless it has had none.
type Spares = VecDeque<(u64, Option<Event>)>;

/// By the address of the context, which is never reused, and by size.
static SPARES: Mutex<BTreeMap<(usize, usize), Spares>> = Mutex::new(BTreeMap::new());

/// Dropping a snapshot frees it in stream order. If its stream is capturing a graph at that moment, the memory is
/// leaked.
pub struct Snapshot {
    stream: Stream,
    pub source: Source,
    is_spare: bool,
}

impl Snapshot {
    /// Enqueues the snapshot, or returns `None` if the device has no room for it. A snapshot of device memory needs a
    /// free multiprocessor.
    ///
    /// # Safety
    /// `original` stays valid until the stream has passed this point.
    pub unsafe fn take(stream: &Stream, original: Source) -> Result<Option<Self>> {
        let (data, is_spare) = match stream.allocate(original.bytes) {
            Err(error) if matches!(error.status(), FVM_ERR_OUT_OF_MEMORY | FVM_ERR_UNSUPPORTED) => {
                let Some(data) = take_spare(stream, original.bytes)? else { return Ok(None) };
                (data as *mut u8, true)
            }
            allocated => (allocated?, false),
        };
        let snapshot = Self { stream: *stream, source: Source { data: data.cast(), ..original }, is_spare };
        // SAFETY: the new memory has the original's size, and the rest is by the contract above.
        unsafe { transfer::copy_bytes(stream, data, original)? };
        Ok(Some(snapshot))
    }

    /// Like [`Self::take`], but lack of room is an error. This is for a read that another thread's work could tear
    /// without a snapshot.
    ///
    /// # Safety
    /// As for [`Self::take`].
    pub unsafe fn require(stream: &Stream, original: Source) -> Result<Self> {
        let bytes = original.bytes;
        // SAFETY: by the contract above.
        unsafe { Self::take(stream, original) }?.ok_or_else(|| {
            error!(
                FVM_ERR_OUT_OF_MEMORY,
                "reading {bytes} bytes of pinned memory in one piece needs as much device memory for {stream}, and none could be allocated: free some, or synchronise the stream and use the memory directly"
            )
        })
    }

    /// Makes `stream` the one that it is freed on.
    ///
    /// # Safety
    /// It is complete, and its old stream has finished with it.
    pub unsafe fn move_to(&mut self, stream: Stream) {
        self.stream = stream;
    }

    fn free(&self) -> Result<()> {
        let (_current, Source { data, bytes }, stream) = (self.stream.enter()?, self.source, &self.stream);
        if !self.is_spare {
            // SAFETY: its users enqueue on this stream, or wait for their copies.
            return unsafe { stream.free(data.cast_mut().cast()) };
        }
        let event = stream.context.take_event()?;
        stream.record(event)?;
        with_spares(stream, bytes, |spares| spares.push_back((data as u64, Some(event))));
        Ok(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let _nobody_to_tell = self.free();
    }
}

fn with_spares<T>(stream: &Stream, bytes: usize, change: impl FnOnce(&mut Spares) -> T) -> T {
    change(lock(&SPARES).entry((ptr::from_ref(stream.context.owner()).addr(), bytes.next_power_of_two())).or_default())
}

#[cold]
fn take_spare(stream: &Stream, bytes: usize) -> Result<Option<u64>> {
    if bytes > LARGEST_SPARE {
        return Ok(None);
    }
    let (context, size) = (stream.context, bytes.next_power_of_two());
    let busy = with_spares(stream, bytes, |spares| spares.len());
    for _ in 0..busy {
        let Some((data, event)) = with_spares(stream, bytes, Spares::pop_front) else { break };
        if event.map_or(Ok(true), |event| context.is_done(event))? {
            context.return_events(event);
            return Ok(Some(data));
        }
        with_spares(stream, bytes, |spares| spares.push_back((data, event)));
    }
    // Double the number of spares. Otherwise each snapshot on a busy stream would query all the earlier ones.
    let (count, mut data, _relaxed) = (busy.clamp(1, LARGEST_SPARE / size), 0, stream.driver().relax()?);
    // SAFETY: the output is a local.
    let outcome = unsafe { stream.driver().cuMemAlloc_v2(&mut data, count * size) };
    if outcome.code == OUT_OF_MEMORY {
        return Ok(None);
    }
    outcome.check()?;
    with_spares(stream, bytes, |spares| (1..count).for_each(|at| spares.push_front((data + (at * size) as u64, None))));
    Ok(Some(data))
}
