//! The read instruction. A thread reuses its own: it lists the sources, somebody launches it, and the reader polls it.

use std::time::Instant;
use std::{mem, ptr};

use smallvec::SmallVec;

use super::feed::Feed;
use super::front::Front;
use super::plan::{self, Means, Request, Signal, Timing, Went};
use super::pool::{Pool, SLOT_BYTES};
use super::site::{Access, Site};
use super::slot::{Arrival, Slot};
use super::sources::Sources;
use super::stopwatch::{Past, Stopwatch};
use crate::config::{Route, Settings, Transport};
use crate::counters::Count;
use crate::device::cuda::{self, Context};
use crate::device::{Memory, Source};
use crate::error::{Error, Result};
use crate::wait::{Effort, Waiter};

/// A larger batch's lists are not kept for the next read.
const KEEP_BYTES: usize = 16 << 10;

/// What a slot holds until its value arrives. These are rare in small integers and bools, and as a float's top byte.
/// A value that holds the sentinel must wait for its event, and then the next read has another.
const SENTINELS: std::ops::Range<u8> = 0x98..0xa8;

/// How the reader learns that the values have arrived.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sign {
    #[default]
    Event,
    /// No byte is the sentinel any more.
    Slot,
    /// The same, with the values' complement behind them.
    MirroredSlot,
    /// The same as `Slot`, but the host's own kernel writes it, so it says nothing about earlier work.
    SlotOfProducer,
}

#[derive(Default)]
pub struct SyncRead {
    /// It reads in one context and its green ones all its life, or else on the CPU.
    context: Option<&'static Context>,
    /// `None` until the values have arrived or the read has failed.
    outcome: Option<Result<()>>,
    sign: Sign,
    sentinel: u8,
    /// Between reads, each of the two slots is free, or its value has arrived.
    slot: Option<Slot>,
    /// The slot of its last read, which this one frees.
    previous: Option<Slot>,
    /// Where it was launched, once it has been.
    stream: Option<cuda::Stream>,
    /// The reader's part of the plan, since a worker may launch it.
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

    /// Call on the reader's thread, once the sources are listed. On CUDA, it readies a free slot.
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

    /// Enqueues the read, or does it at once on the CPU. A failure is the read's outcome too.
    ///
    /// # Safety
    /// It was staged. Each source is in the memory that it was pushed with, and `site` has the read's context.
    #[inline]
    pub unsafe fn launch(&mut self, site: Option<Site>, waiter: &mut Waiter) -> Result<()> {
        let Some(site) = site else {
            // SAFETY: by the contract above, and `bytes` has the sources' size.
            unsafe { self.sources.load(self.bytes.as_mut_ptr()) };
            self.complete(Count::ReadsHost);
            return Ok(());
        };
        // SAFETY: by the contract above.
        let enqueued = Feed::with(site, self.choices.2, |feed| unsafe { self.enqueue(site, feed, waiter) });
        enqueued.inspect_err(|error| self.fail(error.clone()))
    }

    #[inline]
    unsafe fn enqueue(&mut self, site: Site, feed: &mut Feed, waiter: &mut Waiter) -> Result<()> {
        let (context, size, (route, transport, timing, past)) = (site.stream.context, self.bytes.len(), &self.choices);
        let drained = past.history.is_late() && past.has_just_drained(site.stream);
        let request = Request {
            values: self.sources.list().len(),
            bytes: size,
            suits_kernel: context.gather().is_some() && self.sources.suit_a_kernel(),
            timing: *timing,
            route: route.unwrap_or(context.default_route),
            transport: transport.or(context.allows_kernel_reads().then_some(Transport::Auto)),
            may_be_busy: !drained && site.access != Access::Beside,
        };
        let plan = plan::plan(&request, &past.history);
        let (kernel, went) = match plan.means {
            Means::Copy if !drained => (None, Went::Copy),
            Means::Copy => (None, Went::CopyOnIdleStream),
            Means::KernelIfBusy(_) if site.stream.is_idle()? => (None, Went::CopyOnIdleStream),
            Means::Kernel(launch) | Means::KernelIfBusy(launch) => (Some(launch), Went::Kernel),
        };
        let (sign, mirror) = match plan.signal {
            Signal::Event => (Sign::Event, 0),
            Signal::Slot if kernel.is_some() && size <= SLOT_BYTES / 2 => (Sign::MirroredSlot, size),
            Signal::Slot => (Sign::Slot, 0),
        };
        self.awaits_front = kernel.is_some() && sign != Sign::Event && site.access == Access::Shared;
        if size == 0 {
            // It makes no copy, but its slot is held as long as one's.
            feed.admit(1, waiter)?;
        } else if self.awaits_front || (kernel.is_some() && plan.reports) {
            self.front.record(site.stream)?;
        }
        // SAFETY: the context is current, and the slot is free and holds all the sources, and a mirror if there is one.
        let enqueued = unsafe {
            let slot = self.arm(site, sign, self.sentinel, (size + mirror).min(SLOT_BYTES));
            match kernel {
                Some(launch) => self.sources.gather(site, launch, (slot, mirror), feed, waiter),
                None => self.sources.copy(site, slot, feed, waiter),
            }
        };
        if enqueued.is_err() && request.values > 1 {
            // A batch that failed half way still has work in flight.
            let _has_an_error_already = self.staged_slot().seal_if_possible(site.stream);
        }
        enqueued?;
        self.staged_slot().seal(site.stream)?;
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
    /// It was staged with one source that fits a slot, and `site` has the read's context.
    pub unsafe fn launch_producer(
        &mut self,
        site: Site,
        written_once: bool,
        produce: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        let (size, route) = (self.bytes.len(), self.choices.0.unwrap_or(site.stream.context.default_route));
        let polls = written_once && plan::signal(route, size) == Signal::Slot;
        let (sign, byte) = if polls { (Sign::SlotOfProducer, self.sentinel) } else { (Sign::Event, 0) };
        // SAFETY: by the contract above.
        let produced = produce(unsafe { self.arm(site, sign, byte, size) });
        // A producer that failed may have launched something first.
        let sealed = self.staged_slot().seal_if_possible(site.stream);
        produced.and(sealed).inspect_err(|error| self.fail(error.clone()))
    }

    /// Fills the start of the slot with `byte`, and returns its address.
    ///
    /// # Safety
    /// It was staged, `site` has the read's context, and `count` bytes fit a slot.
    #[inline]
    unsafe fn arm(&mut self, site: Site, sign: Sign, byte: u8, count: usize) -> *mut u8 {
        (self.stream, self.sign) = (Some(*site.stream), sign);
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

    /// Call once before polling: the context may have been reset since the launch.
    #[inline]
    pub fn prepare_to_poll(&mut self) {
        let (None, Some(slot)) = (&self.outcome, &self.slot) else { return };
        let proves_done = |previous: &Slot| previous.is_in_flight_with(slot) && self.sign != Sign::SlotOfProducer;
        let prepared = match &mut self.previous {
            // This read's arrival will not free that slot, so ask now, while this read is in flight.
            Some(previous) if !previous.is_free() && !proves_done(previous) => previous.finish().map(drop),
            _ => slot.context().check_alive(),
        };
        prepared.unwrap_or_else(|error| self.fail(error));
    }

    /// The outcome of a launched read, once it has one.
    ///
    /// The slot alone cannot always tell: a value may hold the sentinel, a kernel may fault, and some drivers hold work
    /// back until asked. So the event is queried too, at once if the slot has partly changed, and else at intervals.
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
        // Asked first, so that the slow query that finds it done overlaps with the value's flight.
        match if self.awaits_front { self.front.is_done() } else { Ok(true) } {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return self.end_with(error),
        }
        // SAFETY: by the contract above, and the check of the context.
        let arrival = unsafe {
            match self.sign {
                Sign::Event => Arrival::Part,
                Sign::MirroredSlot => slot.poll_mirrored(self.sentinel, &mut self.bytes),
                Sign::Slot | Sign::SlotOfProducer => {
                    let last = self.sources.list().iter().map(|source| source.bytes).rfind(|&bytes| bytes != 0);
                    slot.poll(self.sentinel, &mut self.bytes, self.sources.bytes() - last.unwrap_or(0))
                }
            }
        };
        if arrival == Arrival::Nothing && effort != Effort::Thorough {
            return None;
        }
        if arrival == Arrival::All {
            if let Some(previous) = overtaken.filter(|_| self.sign != Sign::SlotOfProducer) {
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

    /// Programs read the same value again and again, so it should not meet its sentinel twice.
    fn change_sentinel(&mut self) {
        if self.sign != Sign::Event && self.bytes.contains(&self.sentinel) {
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

    /// Makes the instruction as new. It keeps those of its slots that it can use again soon.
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
