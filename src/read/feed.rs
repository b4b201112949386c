//! Keeps fvm from filling a stream's launch queue. A call into a full queue blocks in the driver, where no timeout,
//! cancel check or lock hook reaches. So fvm counts the calls that it has queued, and waits for room in its own waiter.
//!
//! A small blocking read is gone from the queue when it returns. It goes uncounted unless it is abandoned, or some
//! stream's queue is deep.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::plan::Timing;
use super::site::Site;
use crate::device::cuda::{self, Marks};
use crate::error::Result;
use crate::sync::{lock, try_lock};
use crate::wait::Waiter;

/// The copies that the driver queues on a stream before it blocks. Events take no room.
const CAPACITY: u64 = 1021;
/// A call that waits anyway leaves this much for what goes uncounted: [`FEW`] for each of a VM stream's instructions.
const DEEP: u64 = 500;
const FEW: u64 = 2;
/// Room is reserved, and then marked by an event, for at most this many calls at a time.
const CHUNK: u64 = 64;
/// With at least this many streams known, those whose queues have drained are forgotten.
const MANY_STREAMS: usize = 64;

static QUEUES: Mutex<Queues> =
    Mutex::new(Queues { by_stream_id: BTreeMap::new(), sweep_at: MANY_STREAMS, deep: VecDeque::new() });
/// Whether `Queues::deep` has any, for reads that take no lock.
static ANY_IS_DEEP: AtomicBool = AtomicBool::new(false);

struct Queues {
    by_stream_id: BTreeMap<u64, Arc<Queue>>,
    /// Twice as many as the last sweep kept, so that the queries are linear in the streams.
    sweep_at: usize,
    /// Those that were deep when last asked. The one at the front is asked next.
    deep: VecDeque<Arc<Queue>>,
}

impl Queues {
    /// Asks about one deep queue. One that nobody feeds any more would otherwise have every read counted for ever.
    fn review_one_deep(&mut self) {
        if let Some(queue) = self.deep.pop_front().filter(|queue| queue.stays_deep()) {
            self.deep.push_back(queue);
        }
        ANY_IS_DEEP.store(!self.deep.is_empty(), Relaxed);
    }
}

/// What fvm has put in one stream's launch queue. The numbers count calls, from the first.
struct Queue {
    marks: Marks,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    reserved: u64,
    /// The calls that have an event behind them.
    marked: u64,
    /// Whether it is in `Queues::deep`, or on its way there.
    is_deep: bool,
}

impl Queue {
    fn of(stream: &cuda::Stream) -> Result<Arc<Self>> {
        let (stream_id, Queues { by_stream_id, sweep_at, .. }) = (stream.id()?, &mut *lock(&QUEUES));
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
    fn holds(&self, counts: &Counts, calls: u64) -> bool {
        !self.marks.is_known_gone() && matches!(self.marks.poll((counts.marked + 1).saturating_sub(calls)), Ok(false))
    }

    fn stays_deep(&self) -> bool {
        // The thread that has the lock is feeding this queue, and may be held up in the driver.
        let Some(mut counts) = try_lock(&self.counts) else { return true };
        counts.is_deep = self.holds(&counts, DEEP);
        counts.is_deep
    }

    /// Reserves room for `least` calls or more, if that keeps the queue within `limit`.
    fn reserve(&self, least: u64, limit: u64) -> Result<Option<u64>> {
        let Counts { reserved, marked, .. } = *lock(&self.counts);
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
            // Whoever has both locks takes this one second.
            drop(counts);
            let mut queues = lock(&QUEUES);
            queues.deep.push_back(self.clone());
            ANY_IS_DEEP.store(true, Relaxed);
        }
        Ok(())
    }
}

/// One read's or one op's way into a launch queue.
pub struct Feed<'a> {
    site: Site<'a>,
    limit: u64,
    uncounted: u64,
    queue: Option<Arc<Queue>>,
    reserved: u64,
    used: u64,
}

impl<'a> Feed<'a> {
    /// Lends a feed to `enqueue`, which tells it of each driver call beforehand.
    #[inline]
    pub fn with<T>(site: Site<'a>, timing: Timing, enqueue: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (limit, uncounted) = match timing {
            Timing::Later => (CAPACITY, 0),
            Timing::Now => (DEEP, if ANY_IS_DEEP.load(Relaxed) { 0 } else { FEW }),
        };
        let mut feed = Self { site, limit, uncounted, queue: None, reserved: 0, used: 0 };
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

    /// Waits for room for a whole transfer, so that giving up leaves nothing half done. False if it cannot all fit:
    /// then this has waited for the stream, and each call must still be admitted.
    pub fn admit_all(&mut self, calls: u64, waiter: &mut Waiter) -> Result<bool> {
        if calls <= self.limit {
            return self.admit(calls, waiter).map(|()| true);
        }
        self.site.barrier(waiter)?;
        self.site.stream.enter().map(|_current| false)
    }

    #[inline(never)]
    fn count(&mut self, places: u64, waiter: &mut Waiter) -> Result<()> {
        if self.used + places > self.reserved {
            self.mark()?;
            let queue = self.queue.take().map_or_else(|| Queue::of(self.site.stream), Ok)?;
            let queue = self.queue.insert(queue);
            let due = (lock(&queue.counts).reserved + places).saturating_sub(self.limit);
            self.reserved = self.site.wait(waiter, |_| {
                // Calls with a higher limit could keep the queue above this one's for ever.
                let is_overtaken = queue.marks.passed() >= due;
                let room = queue.reserve(places, self.limit)?;
                if room.is_none() && is_overtaken { queue.reserve(places, CAPACITY) } else { Ok(room) }
            })?;
            drop(self.site.stream.enter()?);
        }
        self.used += places;
        Ok(())
    }

    fn mark(&mut self) -> Result<()> {
        let (reserved, used) = (std::mem::take(&mut self.reserved), std::mem::take(&mut self.used));
        self.queue
            .as_ref()
            .filter(|_| reserved != 0)
            .map_or(Ok(()), |queue| queue.mark(self.site.stream, reserved, used))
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

/// The places that a copy of pageable memory takes: the driver puts the bytes themselves in the queue.
pub fn places_of_upload(bytes: usize) -> u64 {
    1 + bytes as u64 / 4096
}

/// Counts a blocking read that was given up. Its buffer counts too, which bounds the memory that such reads hold.
#[cold]
pub fn count_abandoned(stream: &cuda::Stream, bytes: usize) {
    let count = || {
        let _current = stream.enter()?;
        Queue::of(stream)?.mark(stream, 0, FEW + bytes as u64 / (128 << 10))
    };
    // The caller has an error to report already.
    let _ = count();
}
