//! The read instruction. A thread reuses its own: it lists the sources, somebody launches it, and the reader polls it.

use std::{mem, ptr};

use smallvec::SmallVec;

use super::pool::Pool;
use super::slot::{Arrival, SLOT_BYTES, Slot};
use crate::config::Route;
use crate::counters::Count;
use crate::device::cuda::{self, Context, GATHER_MAX_BYTES};
use crate::device::{Memory, Source};
use crate::error::{Error, Result};
use crate::wait::Effort;

/// For this many ready values, one kernel is within a microsecond of a copy for each. Behind running work it is faster.
const GATHER_FROM: usize = 3;
/// A larger batch's lists are not kept for the next read.
const KEEP_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct SyncRead {
    /// It reads in one context all its life, or else on the CPU.
    context: Option<&'static Context>,
    /// `None` until the values have arrived or the read has failed.
    outcome: Option<Result<()>>,
    /// Whether the slot can say that the values have arrived. Otherwise only the event can.
    polls: bool,
    /// Whether the values' complement follows them in the slot.
    mirrored: bool,
    /// Between reads, each of the two slots is free, or its value has arrived.
    slot: Option<Slot>,
    /// The slot of its last read, which this one frees.
    previous: Option<Slot>,
    /// Where it was launched, once it has been.
    stream: Option<cuda::Stream>,
    sources: SmallVec<[Source; 2]>,
    memories: SmallVec<[Memory; 8]>,
    size: usize,
    /// The values, back to back, as they are in the slot.
    bytes: SmallVec<[u8; SLOT_BYTES]>,
}

// SAFETY: whoever launches it keeps the sources valid, on whatever thread.
unsafe impl Send for SyncRead {}

impl SyncRead {
    pub fn new(context: Option<&'static Context>) -> Self {
        Self { context, ..Self::default() }
    }

    #[inline]
    pub fn serves(&self, context: Option<&Context>) -> bool {
        self.context.map(ptr::from_ref) == context.map(ptr::from_ref)
    }

    #[inline]
    pub fn push(&mut self, source: Source, memory: Memory) {
        self.sources.push(source);
        self.memories.push(memory);
        self.size += source.bytes;
    }

    /// Readies a free slot, on CUDA.
    #[inline]
    pub fn stage(&mut self, route: Option<Route>) -> Result<()> {
        let Some(context) = self.context else { return Ok(()) };
        self.polls = route.unwrap_or(context.default_route) == Route::Poll
            && (1..=SLOT_BYTES).contains(&self.size)
            && !self.memories.contains(&Memory::Pinned);
        if self.slot.as_ref().is_some_and(|slot| !slot.is_free()) {
            mem::swap(&mut self.slot, &mut self.previous);
        }
        let fits = self.size <= SLOT_BYTES;
        if fits && self.slot.as_ref().is_some_and(Slot::is_free) { Ok(()) } else { self.find_slot(context, fits) }
    }

    #[cold]
    fn find_slot(&mut self, context: &'static Context, fits: bool) -> Result<()> {
        if !self.slot.as_mut().filter(|_| fits).map_or(Ok(false), |slot| slot.finish(|_| {}))? {
            self.slot = Some(Pool::of(context, self.size).take()?);
        }
        Ok(())
    }

    /// Enqueues the read on `stream`, or does it at once on the CPU.
    ///
    /// # Safety
    /// Each source is in the memory that it was pushed with. On CUDA, the read was staged, and `stream` has its
    /// context, which is current.
    #[inline]
    pub unsafe fn launch(&mut self, stream: Option<&cuda::Stream>) {
        // SAFETY: by the contract above.
        let enqueued = stream.map(|stream| unsafe { self.enqueue(stream) });
        self.bytes.reserve_exact(self.size);
        // SAFETY: `bytes` was empty, and the room was just reserved. The rest is by the contract above.
        unsafe {
            self.bytes.as_mut_ptr().write_bytes(0, self.size);
            self.bytes.set_len(self.size);
            match enqueued {
                Some(enqueued) => enqueued.unwrap_or_else(|error| self.fail(error)),
                None => self.complete(Count::ReadsHost),
            }
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.outcome = Some(Err(error));
    }

    #[inline]
    pub fn failure(&self) -> Option<Error> {
        self.outcome.as_ref()?.as_ref().err().cloned()
    }

    #[inline]
    unsafe fn enqueue(&mut self, stream: &cuda::Stream) -> Result<()> {
        self.stream = Some(*stream);
        let slot = self.slot.as_mut().expect("the read was staged");
        let mut sources = self.sources.iter().zip(&self.memories);
        let suits_a_kernel =
            |(source, &memory): (&Source, _)| memory == Memory::Device && source.bytes <= GATHER_MAX_BYTES;
        let gather =
            stream.context.gather().filter(|_| sources.len() >= GATHER_FROM && sources.clone().all(suits_a_kernel));
        self.mirrored = self.polls && gather.is_some() && self.size <= SLOT_BYTES / 2;
        let mirror = if self.mirrored { self.size } else { 0 };
        let mut next = slot.data();
        // SAFETY: the slot is free and holds all the sources, which are by the contract of `launch`.
        let enqueued = unsafe {
            match gather {
                Some(gather) => {
                    gather.launch(stream, next, &self.sources, mirror).inspect(|()| Count::ReadsGathered.add(1))
                }
                None => sources.try_for_each(|(&source, &memory)| {
                    let place = next;
                    next = next.add(source.bytes);
                    if source.bytes == 0 || memory == Memory::Pinned {
                        Ok(())
                    } else {
                        stream.copy_to_host(place, source)
                    }
                }),
            }
        };
        // A batch that failed half way still has copies in flight.
        if enqueued.is_ok() || self.sources.len() > 1 {
            slot.seal(stream, self.size + mirror)?;
        }
        enqueued
    }

    /// Call once before polling: the context may have been reset since the launch.
    #[inline]
    pub fn prepare_to_poll(&mut self) {
        let (None, Some(slot)) = (&self.outcome, &self.slot) else { return };
        let prepared = match &mut self.previous {
            // This read's arrival will say nothing about another stream, so ask now, while the copy is in flight.
            Some(previous) if !previous.is_free() && !previous.is_in_flight_with(slot) => {
                previous.finish(|_| {}).map(drop)
            }
            _ => slot.context().check_alive(),
        };
        prepared.unwrap_or_else(|error| self.fail(error));
    }

    /// The outcome of a launched read, once it has one.
    ///
    /// The slot alone cannot always tell: a value may hold the sentinel, a kernel may fault, and some drivers hold work
    /// back until asked. So the event is queried too, at once if the slot has partly changed, and else at intervals.
    #[inline]
    pub fn poll(&mut self, effort: Effort) -> Option<Result<()>> {
        let (None, Some(slot)) = (&self.outcome, &mut self.slot) else { return self.outcome.clone() };
        let overtaken = self.previous.as_mut().filter(|previous| previous.is_in_flight_with(slot));
        // During a sleep the context may have gone, and the slot with it.
        let arrival = if !self.polls || (effort != Effort::Quick && slot.context().check_alive().is_err()) {
            Arrival::Part
        } else if self.mirrored {
            slot.poll_mirrored(&mut self.bytes)
        } else {
            let last = self.sources.iter().rev().find(|source| source.bytes != 0).map_or(0, |source| source.bytes);
            slot.poll(&mut self.bytes, self.size - last)
        };
        // SAFETY: the slot holds the values, and the device is done with it.
        let take = |slot: *const u8| unsafe { slot.copy_to_nonoverlapping(self.bytes.as_mut_ptr(), self.size) };
        match arrival {
            Arrival::Nothing if effort != Effort::Thorough => return None,
            Arrival::All => {
                overtaken.into_iter().for_each(Slot::set_free);
                self.outcome = Some(Ok(()));
                Count::ReadsPolled.add(1);
            }
            _ => match slot.finish(take) {
                Ok(false) => {}
                Ok(true) => {
                    overtaken.into_iter().for_each(Slot::set_free);
                    // SAFETY: a read with pinned sources blocks its caller, so they are still valid.
                    unsafe { self.complete(Count::ReadsSynced) };
                }
                Err(error) => self.fail(error),
            },
        }
        self.outcome.clone()
    }

    /// Loads the sources that are in host memory.
    unsafe fn complete(&mut self, route: Count) {
        let mut next = self.bytes.as_mut_ptr();
        for (source, memory) in self.sources.iter().zip(&self.memories) {
            // SAFETY: `bytes` has room for every source, and the caller knows that they are valid and written.
            unsafe {
                if memory.is_on_host() {
                    next.copy_from_nonoverlapping(source.data.cast(), source.bytes);
                }
                next = next.add(source.bytes);
            }
        }
        self.outcome = Some(Ok(()));
        route.add(1);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let mut rest = self.bytes();
        self.sources.iter().map(move |source| rest.split_off(..source.bytes).expect("the read was launched"))
    }

    pub fn describe(&self) -> String {
        let behind = self.stream.map(|stream| format!(" behind the work on {stream}")).unwrap_or_default();
        format!("a read of {} bytes{behind}", self.size)
    }

    /// Makes the instruction as new. It keeps those of its slots that it can use again soon.
    #[inline]
    pub fn reset(&mut self) {
        let (outcome, launched) = (self.outcome.take(), self.stream.take().is_some());
        let unsettled = launched && !matches!(outcome, Some(Ok(())));
        if unsettled || self.size > SLOT_BYTES {
            self.slot = None;
            Count::ReadsAbandoned.add((launched && outcome.is_none()).into());
        }
        if self.size.max(size_of_val(&*self.sources)) > KEEP_BYTES {
            (self.sources, self.memories, self.bytes) = Default::default();
        }
        self.sources.clear();
        self.memories.clear();
        self.bytes.clear();
        self.size = 0;
    }
}
