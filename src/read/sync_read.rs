//! The read instruction, which each thread reuses from one read to the next.
//!
//! The reader lists the sources and *stages* the instruction, which readies a pinned slot. The reader or a worker then
//! launches it, and the reader polls it. Before the launch the slot is filled with a *sentinel* byte, so the values
//! have arrived once no byte of the slot is the sentinel.

use std::time::Instant;
use std::{mem, ptr};

use smallvec::SmallVec;

use super::feed::Feed;
use super::front::Front;
use super::plan::{self, Means, ReadRequest, Signal, Timing, Went};
use super::pool::{Pool, SLOT_BYTES};
use super::slot::{Arrival, Slot};
use super::sources::Sources;
use super::stopwatch::{Past, Stopwatch};
use super::target::{Access, TargetStream};
use crate::config::{Route, Settings, Transport};
use crate::counters::Count;
use crate::device::cuda::{self, Context};
use crate::device::{Memory, Source};
use crate::error::{Error, Result};
use crate::wait::{Effort, Waiter};

/// Lists that have grown beyond this size are not kept for the next read.
const KEEP_BYTES: usize = 16 << 10;

/// The bytes that may serve as the sentinel. They are rare in small integers, in bools, and as the top byte of a float.
/// A value that contains the sentinel has to wait for its event, and the next read then uses another sentinel.
const SENTINELS: std::ops::Range<u8> = 0x98..0xa8;

/// How the reader learns that the values have arrived.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ArrivalSign {
    #[default]
    Event,
    /// No byte is the sentinel any more.
    Slot,
    /// Like `Slot`, but the values are followed by their complement.
    MirroredSlot,
    /// Like `Slot`, but the host's own kernel writes the slot, so the arrival says nothing about earlier work on the
    /// stream.
    SlotOfProducer,
}

#[derive(Default)]
pub struct SyncRead {
    /// The instruction serves only this context and its green contexts. `None` means the CPU.
    context: Option<&'static Context>,
    /// `None` until the values have arrived or the read has failed.
    outcome: Option<Result<()>>,
    sign: ArrivalSign,
    sentinel: u8,
    /// Between reads, each of the two slots is free, or its value has arrived.
    slot: Option<Slot>,
    /// The slot of the previous read. The arrival of this read's values shows that it is free.
    previous: Option<Slot>,
    /// The stream that the read was launched on, once it has been launched.
    stream: Option<cuda::Stream>,
    /// The reader's settings and history. They are stored because a worker may be the one that launches the read.
    choices: (Option<Route>, Option<Transport>, Timing, Past),
    stopwatch: Stopwatch,
    front: Front,
    /// Whether values in the slot count as arrived only once `front` is done too.
    awaits_front: bool,
    sources: Sources,
    /// The values, back to back, as they are in the slot.
    bytes: SmallVec<[u8; SLOT_BYTES]>,
}

// SAFETY: whoever launches it keeps the sources valid, on whatever thread.
unsafe impl Send for SyncRead {}

impl SyncRead {
    pub fn new(context: Option<&'static Context>) -> Self {
        Self { context, sentinel: 0xa5, ..Self::default() }
    }

    #[inline]
    pub fn serves(&self, context: Option<&Context>) -> bool {
        self.context.map(ptr::from_ref) == context.map(ptr::from_ref)
    }

    #[inline]
    pub fn push(&mut self, source: Source, memory: Memory) {
        self.sources.push(source, memory);
    }

    /// Prepares the read, which on CUDA means readying a free slot. Call this on the reader's thread, once the sources
    /// are listed.
    #[inline]
    pub fn stage(&mut self, settings: &Settings, timing: Timing) -> Result<()> {
        let size = self.sources.bytes();
        self.bytes.resize(size, 0);
        let Some(context) = self.context else { return Ok(()) };
        self.choices = (settings.route, settings.transport, timing, Past::of_this_thread());
        if self.slot.as_ref().is_some_and(|slot| !slot.is_free()) {
            mem::swap(&mut self.slot, &mut self.previous);
        }
        let reusable = self.slot.as_mut().filter(|_| size <= SLOT_BYTES);
        if !reusable.map_or(Ok(false), |slot| if slot.is_free() { Ok(true) } else { slot.finish() })? {
            let pool = if timing == Timing::Later { Pool::fitting(context, size) } else { Pool::of(context, size) };
            self.slot = Some(Slot::take_from(pool?)?);
        }
        Ok(())
    }

    /// Enqueues the read, or on the CPU does it at once. A failure is returned, and is also stored as the read's
    /// outcome.
    ///
    /// # Safety
    /// It was staged. Each source is in the memory that it was pushed with, and `target` has the read's context.
    #[inline]
    pub unsafe fn launch(&mut self, target: Option<TargetStream>, waiter: &mut Waiter) -> Result<()> {
        let Some(target) = target else {
            // SAFETY: by the contract above, and `bytes` has the sources' size.
            unsafe { self.sources.load(self.bytes.as_mut_ptr()) };
            self.complete(Count::ReadsHost);
            return Ok(());
        };
        // SAFETY: by the contract above.
        let enqueued = Feed::with(target, self.choices.2, |feed| unsafe { self.enqueue(target, feed, waiter) });
        enqueued.inspect_err(|error| self.fail(error.clone()))
    }

    #[inline]
    unsafe fn enqueue(&mut self, target: TargetStream, feed: &mut Feed, waiter: &mut Waiter) -> Result<()> {
        let (context, size, (route, transport, timing, past)) =
            (target.stream.context, self.bytes.len(), &self.choices);
        let drained = past.history.is_late() && past.has_just_drained(target.stream);
        let request = ReadRequest {
            values: self.sources.list().len(),
            bytes: size,
            suits_kernel: context.gather().is_some() && self.sources.suit_a_kernel(),
            timing: *timing,
            route: route.unwrap_or(context.default_route),
            transport: transport.or(context.allows_kernel_reads().then_some(Transport::Auto)),
            may_be_busy: !drained && target.access != Access::Beside,
        };
        let plan = plan::plan(&request, &past.history);
        let (kernel, went) = match plan.means {
            Means::Copy if !drained => (None, Went::Copy),
            Means::Copy => (None, Went::CopyOnIdleStream),
            Means::KernelIfBusy(_) if target.stream.is_idle()? => (None, Went::CopyOnIdleStream),
            Means::Kernel(launch) | Means::KernelIfBusy(launch) => (Some(launch), Went::Kernel),
        };
        let (sign, mirror) = match plan.signal {
            Signal::Event => (ArrivalSign::Event, 0),
            Signal::Slot if kernel.is_some() && size <= SLOT_BYTES / 2 => (ArrivalSign::MirroredSlot, size),
            Signal::Slot => (ArrivalSign::Slot, 0),
        };
        self.awaits_front = kernel.is_some() && sign != ArrivalSign::Event && target.access == Access::Shared;
        if size == 0 {
            // An empty read makes no copy. It is counted like one, because it holds its slot just as long.
            feed.admit(1, waiter)?;
        } else if self.awaits_front || (kernel.is_some() && plan.reports) {
            self.front.record(target.stream)?;
        }
        // SAFETY: the context is current, and the slot is free and holds all the sources, and a mirror if there is one.
        let enqueued = unsafe {
            let slot = self.arm(target, sign, self.sentinel, (size + mirror).min(SLOT_BYTES));
            match kernel {
                Some(launch) => self.sources.gather(target, launch, (slot, mirror), feed, waiter),
                None => self.sources.copy(target, slot, feed, waiter),
            }
        };
        if enqueued.is_err() && request.values > 1 {
            // A batch that failed half way still has work in flight.
            let _has_an_error_already = self.staged_slot().seal_if_possible(target.stream);
        }
        enqueued?;
        self.staged_slot().seal(target.stream)?;
        if plan.reports {
            self.stopwatch.start(went);
        }
        if kernel.is_some() {
            Count::ReadsByKernel.add(1);
            Count::ReadsGathered.add((request.values > 1).into());
        }
        Ok(())
    }

    /// Lends the slot to `produce`, which enqueues whatever writes the value there.
    ///
    /// # Safety
    /// It was staged with one source that fits a slot, and `target` has the read's context.
    pub unsafe fn launch_producer(
        &mut self,
        target: TargetStream,
        written_once: bool,
        produce: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        let (size, route) = (self.bytes.len(), self.choices.0.unwrap_or(target.stream.context.default_route));
        let polls = written_once && plan::signal(route, size) == Signal::Slot;
        let (sign, byte) = if polls { (ArrivalSign::SlotOfProducer, self.sentinel) } else { (ArrivalSign::Event, 0) };
        // SAFETY: by the contract above.
        let produced = produce(unsafe { self.arm(target, sign, byte, size) });
        // A producer that failed may have launched something first.
        let sealed = self.staged_slot().seal_if_possible(target.stream);
        produced.and(sealed).inspect_err(|error| self.fail(error.clone()))
    }

    /// Fills the start of the slot with `byte`, and returns its address.
    ///
    /// # Safety
    /// It was staged, `target` has the read's context, and `count` bytes fit a slot.
    #[inline]
    unsafe fn arm(&mut self, target: TargetStream, sign: ArrivalSign, byte: u8, count: usize) -> *mut u8 {
        (self.stream, self.sign) = (Some(*target.stream), sign);
        let slot = self.staged_slot().data();
        // SAFETY: the slot is free, and its context is current and so alive.
        unsafe { slot.write_bytes(byte, count) };
        slot
    }

    #[inline]
    fn staged_slot(&mut self) -> &mut Slot {
        self.slot.as_mut().expect("the read was staged")
    }

    pub fn fail(&mut self, error: Error) {
        self.outcome = Some(Err(error));
    }

    /// Whether the device may have been left with work that uses the slot.
    pub fn has_slot_in_flight(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| !slot.is_free())
    }

    /// Call once before polling, because the context may have been reset since the launch.
    #[inline]
    pub fn prepare_to_poll(&mut self) {
        let (None, Some(slot)) = (&self.outcome, &self.slot) else { return };
        let proves_done =
            |previous: &Slot| previous.is_in_flight_with(slot) && self.sign != ArrivalSign::SlotOfProducer;
        let prepared = match &mut self.previous {
            // This read's arrival will not show that the previous slot is free. So query that slot now, while this read
            // is in flight anyway.
            Some(previous) if !previous.is_free() && !proves_done(previous) => previous.finish().map(drop),
            _ => slot.context().check_alive(),
        };
        prepared.unwrap_or_else(|error| self.fail(error));
    }

    /// Returns the outcome of a launched read, or `None` if it has none yet.
    ///
    /// The slot alone cannot always tell. A value may contain the sentinel, a kernel may fault, and some drivers hold
    /// work back until they are queried. So the event is queried too: at once if the slot has partly changed, and
    /// otherwise at intervals.
    ///
    /// # Safety
    /// The context was alive at the last [`Self::prepare_to_poll`] or poll, and the thread has not slept since, unless
    /// `effort` says so.
    #[inline]
    pub unsafe fn poll(&mut self, effort: Effort) -> Option<Result<()>> {
        let (None, Some(slot)) = (&self.outcome, &mut self.slot) else { return self.outcome.clone() };
        let overtaken = self.previous.as_mut().filter(|previous| previous.is_in_flight_with(slot));
        // During a sleep the context may have gone, and the slot with it.
        if effort != Effort::Quick
            && let Err(error) = slot.context().check_alive()
        {
            return self.end_with(error);
        }
        // Query this event before looking at the slot, so that the slow query overlaps with the value's transfer.
        match if self.awaits_front { self.front.is_done() } else { Ok(true) } {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return self.end_with(error),
        }
        // SAFETY: by the contract above, and the check of the context.
        let arrival = unsafe {
            match self.sign {
                ArrivalSign::Event => Arrival::Part,
                ArrivalSign::MirroredSlot => slot.poll_mirrored(self.sentinel, &mut self.bytes),
                ArrivalSign::Slot | ArrivalSign::SlotOfProducer => {
                    let last = self.sources.list().iter().map(|source| source.bytes).rfind(|&bytes| bytes != 0);
                    slot.poll(self.sentinel, &mut self.bytes, self.sources.bytes() - last.unwrap_or(0))
                }
            }
        };
        if arrival == Arrival::Nothing && effort != Effort::Thorough {
            return None;
        }
        if arrival == Arrival::All {
            if let Some(previous) = overtaken.filter(|_| self.sign != ArrivalSign::SlotOfProducer) {
                // SAFETY: its work was ahead of this read on the same stream.
                unsafe { previous.set_free() };
            }
            self.complete(Count::ReadsPolled);
            return Some(Ok(()));
        }
        let looked = (effort == Effort::Thorough).then(Instant::now);
        match slot.finish() {
            Ok(true) => {
                // SAFETY: as above. The slot holds the values, and its context has just answered.
                unsafe {
                    overtaken.into_iter().for_each(|previous| previous.set_free());
                    slot.data().copy_to_nonoverlapping(self.bytes.as_mut_ptr(), self.bytes.len());
                }
                self.change_sentinel();
                self.complete(Count::ReadsSynced);
            }
            Ok(false) => {
                let noted = looked.map_or(Ok(()), |looked| {
                    self.stopwatch.note_absence(self.sources.list().len(), looked, &mut self.front)
                });
                noted.unwrap_or_else(|error| self.fail(error));
            }
            Err(error) => self.fail(error),
        }
        self.outcome.clone()
    }

    #[cold]
    fn end_with(&mut self, error: Error) -> Option<Result<()>> {
        self.fail(error);
        self.outcome.clone()
    }

    /// Chooses another sentinel if the values contained this one. Programs read the same value again and again, and it
    /// should not be slow twice.
    fn change_sentinel(&mut self) {
        if self.sign != ArrivalSign::Event && self.bytes.contains(&self.sentinel) {
            let mut others = (self.sentinel..SENTINELS.end).chain(SENTINELS);
            self.sentinel = others.find(|byte| !self.bytes.contains(byte)).unwrap_or(self.sentinel);
        }
    }

    #[inline]
    fn complete(&mut self, way: Count) {
        self.outcome = Some(Ok(()));
        way.add(1);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let mut rest = self.bytes();
        self.sources.list().iter().map(move |source| rest.split_off(..source.bytes).expect("the read was staged"))
    }

    pub fn describe(&self) -> String {
        let behind = self.stream.map(|stream| format!(" behind the work on {stream}")).unwrap_or_default();
        format!("a read of {} bytes{behind}", self.bytes.len())
    }

    /// Resets the instruction for its next read. It keeps the slots that it can use again soon.
    #[inline]
    pub fn reset(&mut self) {
        let (outcome, stream, size) = (self.outcome.take(), self.stream.take(), self.bytes.len());
        if let Some(stream) = &stream {
            self.stopwatch.stop(self.sources.list().len(), stream);
            Count::ReadsAbandoned.add(outcome.is_none().into());
        }
        self.awaits_front = false;
        if (stream.is_some() && !matches!(outcome, Some(Ok(())))) || size > SLOT_BYTES {
            self.slot = None;
        }
        if size.max(size_of_val(self.sources.list())) > KEEP_BYTES {
            (self.sources, self.bytes) = Default::default();
        }
        self.sources.clear();
        self.bytes.clear();
    }
}
