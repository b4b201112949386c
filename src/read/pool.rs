//! Each context's pinned buffers, each with an event. A pool never shrinks: freeing waits for the whole device.
//!
//! Pinning can starve for seconds while many threads launch. So a context's first read pins enough for about a hundred
//! threads, and after that one thread grows the pool early, while the others go on with what is left.
//!
//! There is a pool for each power of two from a slot's size to 16 MiB. It asks the driver which buffers have come back
//! only when it runs short, and then grows in proportion to those that have not. So its queries are linear in its reads.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

use crate::device::cuda::{Context, Event};
use crate::error::Result;
use crate::sync::{keep_for_ever, lock, try_lock};

/// The most that is polled for. A longer read waits for its event.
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
    /// With only this many free, the pool grows.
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
pub struct Buffer {
    pub data: NonNull<u8>,
    pub event: Event,
}

// SAFETY: whoever has taken a buffer owns its memory.
unsafe impl Send for Buffer {}

/// The buffers of one size in one context.
pub struct Pool {
    pub context: &'static Context,
    class: Class,
    lists: Mutex<Lists>,
    growing: Mutex<()>,
}

#[derive(Default)]
struct Lists {
    free: Vec<Buffer>,
    /// Given back while the device might still write to them. Those that were asked about last are at the back.
    in_flight: VecDeque<Buffer>,
    total: usize,
}

struct Pools {
    context: &'static Context,
    by_size: [OnceBox<Pool>; SIZES],
    stocked: OnceCell<()>,
}

impl Pool {
    /// The pool for a call that waits. Few are under way at once, so they share three sizes, of which a context's first
    /// read pins the smaller two. Its buffers hold `bytes`, or else are the largest that there are.
    pub fn of(context: &'static Context, bytes: usize) -> Result<&'static Self> {
        let size = [SLOT_BYTES, MEDIUM_BYTES].into_iter().find(|&size| bytes <= size).unwrap_or(LARGEST_BYTES);
        Self::fitting(context, size)
    }

    /// The pool with the smallest buffers that hold `bytes`: for pending reads, which may be many, and large downloads.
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

    /// Never waits for a buffer that is in flight.
    pub fn take(&self) -> Result<Buffer> {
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

    /// Whether so few are free that the next takes would soon have to ask about all that is in flight again.
    fn is_short(&self) -> bool {
        let Lists { free, in_flight, .. } = &*lock(&self.lists);
        free.len() <= 2 * self.class.reserve + in_flight.len() / 8
    }

    /// `None` if the pool would have to grow beyond its first slab, or wait for another thread to pin that.
    pub fn try_take(&self) -> Result<Option<Buffer>> {
        if self.reclaim(self.class.in_a_slab)? == Some(0)
            && let Some(_alone) = try_lock(&self.growing)
            && lock(&self.lists).total == 0
        {
            self.grow()?;
        }
        Ok(lock(&self.lists).free.pop())
    }

    /// If only the reserve is free, frees the buffers that the device has finished with, and says how many are free now.
    /// It asks about `limit` buffers at most.
    fn reclaim(&self, limit: usize) -> Result<Option<usize>> {
        let Lists { free, in_flight, .. } = &mut *lock(&self.lists);
        if free.len() > self.class.reserve {
            return Ok(None);
        }
        // Queries never block, so they may run under the lock. Outside it, others would find nothing and grow.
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
        // Room for all in both lists, so that giving one back never allocates.
        free.reserve(*total - free.len());
        in_flight.reserve(*total - in_flight.len());
        // SAFETY: each buffer is inside the slab.
        let buffer = |(index, event)| Buffer { data: unsafe { slab.add(index * bytes) }, event };
        free.extend(events.into_iter().enumerate().map(buffer));
        Ok(())
    }

    /// Calls no driver function, so an exiting thread may do it.
    ///
    /// # Safety
    /// The buffer was taken from this pool. Unless it is `in_flight`, with its event behind it, the device is done.
    pub unsafe fn give_back(&self, buffer: Buffer, in_flight: bool) {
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
