//! Each context's pinned buffers, each with its own event. A pool never shrinks, because freeing pinned memory waits
//! for the whole device.
//!
//! Pinning memory can block for seconds while many threads are launching. So a context's first read pins enough for
//! about a hundred threads. After that, one thread grows the pool early while the others go on with what is left.
//!
//! There is a pool for each power of two from 512 bytes to 16 MiB. A pool queries the events of its buffers only when
//! it runs short, and then grows in proportion to the buffers that are still in use. So the number of queries is linear
//! in the number of reads.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

use crate::device::cuda::{Context, Event};
use crate::error::Result;
use crate::sync::{keep_for_ever, lock, try_lock};

/// The most bytes that a reader polls for. A longer read waits for its event.
pub(crate) const SLOT_BYTES: usize = 512;
pub(super) const MEDIUM_BYTES: usize = 16 << 10;
pub(super) const LARGEST_BYTES: usize = 1 << 20;

/// A download that must keep its place in a busy stream takes a larger buffer than any batch, up to this size.
pub(super) const LARGEST_DOWNLOAD_BYTES: usize = 16 << 20;
const SIZES: usize = (LARGEST_DOWNLOAD_BYTES / SLOT_BYTES).ilog2() as usize + 1;

#[derive(Clone, Copy)]
struct Class {
    bytes: usize,
    /// The fewest buffers that are pinned at a time.
    in_a_slab: usize,
    /// The pool grows when only this many buffers are free.
    reserve: usize,
}

impl Class {
    fn holding(bytes: usize) -> Self {
        match bytes.clamp(SLOT_BYTES, LARGEST_DOWNLOAD_BYTES).next_power_of_two() {
            SLOT_BYTES => Self { bytes: SLOT_BYTES, in_a_slab: 256, reserve: 64 },
            bytes => Self { bytes, in_a_slab: (4 * MEDIUM_BYTES).div_ceil(bytes), reserve: 0 },
        }
    }
}

#[derive(Clone, Copy)]
pub struct PinnedBuffer {
    pub data: NonNull<u8>,
    pub event: Event,
}

// SAFETY: whoever has taken a buffer owns its memory.
unsafe impl Send for PinnedBuffer {}

/// The buffers of one size in one context.
pub struct Pool {
    pub context: &'static Context,
    class: Class,
    lists: Mutex<Lists>,
    growing: Mutex<()>,
}

#[derive(Default)]
struct Lists {
    free: Vec<PinnedBuffer>,
    /// Buffers that were given back while the device might still write to them. The most recently queried are at the
    /// back.
    in_flight: VecDeque<PinnedBuffer>,
    total: usize,
}

struct Pools {
    context: &'static Context,
    by_size: [OnceBox<Pool>; SIZES],
    stocked: OnceCell<()>,
}

impl Pool {
    /// The pool for a blocking call. Few such calls are under way at once, so they share three sizes, and a context's
    /// first read pins the smaller two. The pool's buffers hold `bytes`, or are of the largest of the three sizes.
    pub fn of(context: &'static Context, bytes: usize) -> Result<&'static Self> {
        let size = [SLOT_BYTES, MEDIUM_BYTES].into_iter().find(|&size| bytes <= size).unwrap_or(LARGEST_BYTES);
        Self::fitting(context, size)
    }

    /// The pool with the smallest buffers that hold `bytes`. This is for pending reads, of which there may be many, and
    /// for large downloads.
    pub fn fitting(context: &'static Context, bytes: usize) -> Result<&'static Self> {
        let pools = Pools::of(context.owner());
        let stock = || [SLOT_BYTES, MEDIUM_BYTES].into_iter().try_for_each(|size| pools.holding(size).grow());
        pools.stocked.get_or_try_init(stock)?;
        Ok(pools.holding(bytes))
    }

    #[inline]
    pub fn buffer_bytes(&self) -> usize {
        self.class.bytes
    }

    /// Takes a free buffer, growing the pool if necessary. This never waits for a buffer that the device is using.
    pub fn take(&self) -> Result<PinnedBuffer> {
        loop {
            if let Some(free) = self.reclaim(usize::MAX)?.filter(|_| self.is_short()) {
                let alone = if free == 0 { Some(lock(&self.growing)) } else { try_lock(&self.growing) };
                if alone.is_some() && self.is_short() {
                    self.grow()?;
                }
            }
            if let Some(buffer) = lock(&self.lists).free.pop() {
                return Ok(buffer);
            }
        }
    }

    /// Whether so few buffers are free that all those in flight would soon have to be queried again.
    fn is_short(&self) -> bool {
        let Lists { free, in_flight, .. } = &*lock(&self.lists);
        free.len() <= 2 * self.class.reserve + in_flight.len() / 8
    }

    /// Like [`Self::take`], but returns `None` if the pool would have to grow beyond its first allocation, or wait for
    /// another thread to pin that.
    pub fn try_take(&self) -> Result<Option<PinnedBuffer>> {
        if self.reclaim(self.class.in_a_slab)? == Some(0)
            && let Some(_alone) = try_lock(&self.growing)
            && lock(&self.lists).total == 0
        {
            self.grow()?;
        }
        Ok(lock(&self.lists).free.pop())
    }

    /// If no more than the reserve is free, queries up to `limit` buffers in flight and frees those that are done. It
    /// then returns how many are free.
    fn reclaim(&self, limit: usize) -> Result<Option<usize>> {
        let Lists { free, in_flight, .. } = &mut *lock(&self.lists);
        if free.len() > self.class.reserve {
            return Ok(None);
        }
        // A query never blocks, so it may run under the lock. If the buffers were taken out to be queried, other
        // threads would find none and grow the pool.
        for _ in 0..limit.min(in_flight.len()) {
            if self.context.is_done(in_flight[0].event)? {
                free.extend(in_flight.pop_front());
            } else {
                in_flight.rotate_left(1);
            }
        }
        Ok(Some(free.len()))
    }

    fn grow(&self) -> Result<()> {
        let (bytes, in_a_slab) = (self.class.bytes, self.class.in_a_slab.max(lock(&self.lists).total / 4));
        let events = (0..in_a_slab).map(|_| self.context.take_event()).collect::<Result<Vec<_>>>()?;
        let slab = self.context.pin(in_a_slab * bytes).inspect_err(|_| self.context.return_events(events.clone()))?;
        let Lists { free, in_flight, total } = &mut *lock(&self.lists);
        *total += in_a_slab;
        // Make room for every buffer in both lists, so that giving a buffer back never allocates.
        free.reserve(*total - free.len());
        in_flight.reserve(*total - in_flight.len());
        // SAFETY: each buffer is inside the slab.
        let buffer = |(index, event)| PinnedBuffer { data: unsafe { slab.add(index * bytes) }, event };
        free.extend(events.into_iter().enumerate().map(buffer));
        Ok(())
    }

    /// Gives a buffer back. This calls no driver function, so a thread may do it while it exits.
    ///
    /// # Safety
    /// The buffer was taken from this pool. Unless it is `in_flight`, with its event behind it, the device is done.
    pub unsafe fn give_back(&self, buffer: PinnedBuffer, in_flight: bool) {
        if !self.context.is_inherited() {
            let mut lists = lock(&self.lists);
            if in_flight { lists.in_flight.push_back(buffer) } else { lists.free.push(buffer) }
        }
    }
}

impl Pools {
    fn of(context: &'static Context) -> &'static Self {
        static ALL: Mutex<Vec<&'static Pools>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        if let Some(pools) = all.iter().rev().find(|pools| ptr::eq(pools.context, context)) {
            return pools;
        }
        for gone in all.extract_if(.., |pools| pools.context.is_known_gone()) {
            gone.by_size.iter().filter_map(OnceBox::get).for_each(|pool| *lock(&pool.lists) = Lists::default());
        }
        let pools = keep_for_ever(Self { context, by_size: Default::default(), stocked: OnceCell::new() });
        all.push(pools);
        pools
    }

    fn holding(&self, bytes: usize) -> &Pool {
        let (context, class) = (self.context, Class::holding(bytes));
        self.by_size[(class.bytes / SLOT_BYTES).ilog2() as usize]
            .get_or_init(|| Box::new(Pool { context, class, lists: Mutex::default(), growing: Mutex::default() }))
    }
}
