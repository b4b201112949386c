//! Keeps fvm from filling a stream's launch queue.
//!
//! A call that finds the queue full blocks in the driver, where no timeout, cancel check or lock hook can run. So fvm
//! counts the calls that it has enqueued, and waits for room in its own waiter.
//!
//! A small blocking read has left the queue by the time that it returns. So it is not counted, unless it is abandoned
//! or some stream's queue is *deep*, which means about half full.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::plan::Timing;
use super::target::TargetStream;
use crate::device::cuda::{self, Marks};
use crate::error::Result;
use crate::sync::{lock, try_lock};
use crate::wait::Waiter;

/// How many copies the driver queues on a stream before it blocks. Events take no room.
const CAPACITY: u64 = 1021;
/// The limit for calls that wait for the device anyway. The rest of the queue is left for calls that are not counted,
/// of which each instruction of a VM stream may make [`FEW`].
const DEEP: u64 = 500;
const FEW: u64 = 2;
/// Room is reserved, and then marked by an event, for at most this many calls at a time.
const CHUNK: u64 = 64;
/// Once this many streams are known, those whose queues have drained are forgotten.
const MANY_STREAMS: usize = 64;

static QUEUES: Mutex<LaunchQueues> =
    Mutex::new(LaunchQueues { by_stream_id: BTreeMap::new(), sweep_at: MANY_STREAMS, deep: VecDeque::new() });
/// Whether any queue is deep. Reads check this without taking a lock.
static ANY_IS_DEEP: AtomicBool = AtomicBool::new(false);

struct LaunchQueues {
    by_stream_id: BTreeMap<u64, Arc<LaunchQueue>>,
    /// The number of streams at which drained queues are next forgotten. It is twice the number that were kept last
    /// time, so the total number of queries is linear in the number of streams.
    sweep_at: usize,
    /// The queues that were deep when they were last queried. The one at the front is queried next.
    deep: VecDeque<Arc<LaunchQueue>>,
}

impl LaunchQueues {
    /// Checks whether one deep queue has drained. Otherwise a queue that is no longer used would count as deep for
    /// ever, and every read would be counted.
    fn review_one_deep(&mut self) {
        if let Some(queue) = self.deep.pop_front().filter(|queue| queue.stays_deep()) {
            self.deep.push_back(queue);
        }
        ANY_IS_DEEP.store(!self.deep.is_empty(), Relaxed);
    }
}

/// What fvm has put in one stream's launch queue. The numbers are running totals of driver calls.
struct LaunchQueue {
    marks: Marks,
    counts: Mutex<CallCounts>,
}

#[derive(Default)]
struct CallCounts {
    reserved: u64,
    /// The calls that have an event behind them.
    marked: u64,
    /// Whether the queue is in the list of deep queues, or is about to be added.
    is_deep: bool,
}

impl LaunchQueue {
    fn of(stream: &cuda::Stream) -> Result<Arc<Self>> {
        let (stream_id, LaunchQueues { by_stream_id, sweep_at, .. }) = (stream.id()?, &mut *lock(&QUEUES));
        if let Some(queue) = by_stream_id.get(&stream_id) {
            return Ok(queue.clone());
        }
        if by_stream_id.len() >= *sweep_at {
            by_stream_id.retain(|_, queue| Arc::strong_count(queue) > 1 || queue.holds(&lock(&queue.counts), 1));
            *sweep_at = MANY_STREAMS.max(2 * by_stream_id.len());
        }
        let queue = Arc::new(Self { marks: Marks::new(stream.context), counts: Mutex::default() });
        by_stream_id.insert(stream_id, queue.clone());
        Ok(queue)
    }

    /// Whether the device may still have this many calls to run.
    fn holds(&self, counts: &CallCounts, calls: u64) -> bool {
        !self.marks.is_known_gone() && matches!(self.marks.poll((counts.marked + 1).saturating_sub(calls)), Ok(false))
    }

    fn stays_deep(&self) -> bool {
        // The thread that holds the lock is enqueuing on this stream, and may be blocked in the driver.
        let Some(mut counts) = try_lock(&self.counts) else { return true };
        counts.is_deep = self.holds(&counts, DEEP);
        counts.is_deep
    }

    /// Reserves room for `least` calls or more, if that keeps the queue within `limit`.
    fn reserve(&self, least: u64, limit: u64) -> Result<Option<u64>> {
        let CallCounts { reserved, marked, .. } = *lock(&self.counts);
        if marked.saturating_sub(self.marks.passed()) > 3 * CHUNK {
            self.marks.poll(marked - CHUNK)?;
        }
        self.marks.poll((reserved + least).saturating_sub(limit))?;
        let mut counts = lock(&self.counts);
        let room = limit.saturating_sub(counts.reserved - self.marks.passed()).min(CHUNK.max(least));
        Ok((room >= least).then(|| {
            counts.reserved += room;
            room
        }))
    }

    /// Ends a reservation, of which `used` calls were made.
    fn mark(self: &Arc<Self>, stream: &cuda::Stream, reserved: u64, used: u64) -> Result<()> {
        let mut counts = lock(&self.counts);
        counts.reserved -= reserved;
        if used == 0 {
            return Ok(());
        }
        self.marks.record(stream, counts.marked + used)?;
        counts.reserved += used;
        counts.marked += used;
        if !counts.is_deep && counts.marked.saturating_sub(self.marks.passed()) >= DEEP {
            counts.is_deep = true;
            // A thread that needs both locks takes `QUEUES` first, so release this one.
            drop(counts);
            let mut queues = lock(&QUEUES);
            queues.deep.push_back(self.clone());
            ANY_IS_DEEP.store(true, Relaxed);
        }
        Ok(())
    }
}

/// Admits the driver calls of one read or one op to a launch queue.
pub struct Feed<'a> {
    target: TargetStream<'a>,
    limit: u64,
    uncounted: u64,
    queue: Option<Arc<LaunchQueue>>,
    reserved: u64,
    used: u64,
}

impl<'a> Feed<'a> {
    /// Calls `enqueue` with a feed. `enqueue` must ask the feed to admit each driver call before making it.
    #[inline]
    pub fn with<T>(
        target: TargetStream<'a>,
        timing: Timing,
        enqueue: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (limit, uncounted) = match timing {
            Timing::Later => (CAPACITY, 0),
            Timing::Now => (DEEP, if ANY_IS_DEEP.load(Relaxed) { 0 } else { FEW }),
        };
        let mut feed = Self { target, limit, uncounted, queue: None, reserved: 0, used: 0 };
        let outcome = enqueue(&mut feed);
        if feed.queue.is_none() { outcome } else { feed.finish(outcome) }
    }

    /// Waits until there is room for a call that takes this many places in the queue.
    #[inline]
    pub fn admit(&mut self, places: u64, waiter: &mut Waiter) -> Result<()> {
        match self.uncounted.checked_sub(places) {
            Some(left) => self.uncounted = left,
            None => self.count(places, waiter)?,
        }
        Ok(())
    }

    /// Waits for room for a whole transfer, so that a timeout leaves nothing half done. If the transfer can never fit,
    /// this waits for the stream instead and returns false. Each call must then be admitted separately.
    pub fn admit_all(&mut self, calls: u64, waiter: &mut Waiter) -> Result<bool> {
        if calls <= self.limit {
            return self.admit(calls, waiter).map(|()| true);
        }
        self.target.barrier(waiter)?;
        self.target.stream.enter().map(|_current| false)
    }

    #[inline(never)]
    fn count(&mut self, places: u64, waiter: &mut Waiter) -> Result<()> {
        if self.used + places > self.reserved {
            self.mark()?;
            let queue = self.queue.take().map_or_else(|| LaunchQueue::of(self.target.stream), Ok)?;
            let queue = self.queue.insert(queue);
            let due = (lock(&queue.counts).reserved + places).saturating_sub(self.limit);
            self.reserved = self.target.wait(waiter, |_| {
                // Pending reads have a higher limit, and could keep the queue above this call's limit for ever. So once
                // the calls that were ahead have finished, this call uses the higher limit too.
                let is_overtaken = queue.marks.passed() >= due;
                let room = queue.reserve(places, self.limit)?;
                if room.is_none() && is_overtaken { queue.reserve(places, CAPACITY) } else { Ok(room) }
            })?;
            drop(self.target.stream.enter()?);
        }
        self.used += places;
        Ok(())
    }

    fn mark(&mut self) -> Result<()> {
        let (reserved, used) = (std::mem::take(&mut self.reserved), std::mem::take(&mut self.used));
        self.queue
            .as_ref()
            .filter(|_| reserved != 0)
            .map_or(Ok(()), |queue| queue.mark(self.target.stream, reserved, used))
    }

    #[inline(never)]
    fn finish<T>(mut self, outcome: Result<T>) -> Result<T> {
        let marked = self.mark();
        if ANY_IS_DEEP.load(Relaxed) {
            lock(&QUEUES).review_one_deep();
        }
        outcome.and_then(|value| marked.map(|()| value))
    }
}

/// How many places in the queue an upload of pageable memory takes. The driver puts the bytes themselves in the queue.
pub fn places_of_upload(bytes: usize) -> u64 {
    1 + bytes as u64 / 4096
}

/// Counts a blocking read that was abandoned while still in the queue. A large buffer counts as several calls, which
/// bounds the memory that abandoned reads hold.
#[cold]
pub fn count_abandoned(stream: &cuda::Stream, bytes: usize) {
    let count = || {
        let _current = stream.enter()?;
        LaunchQueue::of(stream)?.mark(stream, 0, FEW + bytes as u64 / (128 << 10))
    };
    // The caller has an error to report already.
    let _ = count();
}
