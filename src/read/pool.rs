//! Each context's pinned buffers, each with an event. A pool never shrinks: freeing waits for the whole device.
//!
//! Pinning can starve for seconds while many threads launch. So a context's first read pins enough for about a hundred
//! threads, and after that one thread grows the pool early, while the others go on with what is left.

use std::ptr::{self, NonNull};
use std::sync::Mutex;

use once_cell::sync::OnceCell;

use crate::device::cuda::{Context, Event};
use crate::error::Result;
use crate::sync::{keep_for_ever, lock, try_lock};

/// The most that is polled for. A longer read waits for its event.
pub(crate) const SLOT_BYTES: usize = 512;
pub(super) const MEDIUM_BYTES: usize = 16 << 10;
pub(super) const LARGEST_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Class {
    bytes: usize,
    in_a_slab: usize,
    /// With only this many free, the pool grows.
    reserve: usize,
}

const CLASSES: [Class; 3] = [
    Class { bytes: SLOT_BYTES, in_a_slab: 256, reserve: 64 },
    Class { bytes: MEDIUM_BYTES, in_a_slab: 4, reserve: 0 },
    Class { bytes: LARGEST_BYTES, in_a_slab: 1, reserve: 0 },
];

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
    /// Given back while the device might still write to them.
    in_flight: Vec<Buffer>,
    total: usize,
}

struct Pools {
    by_size: [Pool; 3],
    stocked: OnceCell<()>,
}

impl Pool {
    /// The pool with the smallest buffers that hold `bytes`, or else with the largest.
    pub fn of(context: &'static Context, bytes: usize) -> Result<&'static Self> {
        let Pools { by_size, stocked } = Pools::of(context.owner());
        stocked.get_or_try_init(|| by_size[..2].iter().try_for_each(Self::grow))?;
        Ok(by_size.iter().find(|pool| bytes <= pool.class.bytes).unwrap_or(&by_size[2]))
    }

    #[inline]
    pub fn buffer_bytes(&self) -> usize {
        self.class.bytes
    }

    /// Never waits for a buffer that is in flight.
    pub fn take(&self) -> Result<Buffer> {
        loop {
            // Twice the reserve, or every take might have to ask about all that is in flight.
            if let Some(free) = self.reclaim()?.filter(|&free| free <= 2 * self.class.reserve) {
                let alone = if free == 0 { Some(lock(&self.growing)) } else { try_lock(&self.growing) };
                if alone.is_some() && lock(&self.lists).free.len() <= 2 * self.class.reserve {
                    self.grow()?;
                }
            }
            if let Some(buffer) = lock(&self.lists).free.pop() {
                return Ok(buffer);
            }
        }
    }

    /// `None` if the pool would have to grow beyond its first slab, or wait for another thread to pin that.
    pub fn try_take(&self) -> Result<Option<Buffer>> {
        if self.reclaim()? == Some(0)
            && let Some(_alone) = try_lock(&self.growing)
            && lock(&self.lists).total == 0
        {
            self.grow()?;
        }
        Ok(lock(&self.lists).free.pop())
    }

    /// If only the reserve is free, frees the buffers that the device has finished with, and says how many are free now.
    fn reclaim(&self) -> Result<Option<usize>> {
        let Lists { free, in_flight, .. } = &mut *lock(&self.lists);
        if free.len() > self.class.reserve {
            return Ok(None);
        }
        // Queries never block, so they may run under the lock. Outside it, others would find nothing and grow.
        for index in (0..in_flight.len()).rev() {
            if self.context.is_done(in_flight[index].event)? {
                free.push(in_flight.swap_remove(index));
            }
        }
        Ok(Some(free.len()))
    }

    fn grow(&self) -> Result<()> {
        let Class { bytes, in_a_slab, .. } = self.class;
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
            if in_flight { &mut lists.in_flight } else { &mut lists.free }.push(buffer);
        }
    }
}

impl Pools {
    fn of(context: &'static Context) -> &'static Self {
        static ALL: Mutex<Vec<&'static Pools>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        if let Some(pools) = all.iter().rev().find(|pools| ptr::eq(pools.by_size[0].context, context)) {
            return pools;
        }
        for gone in all.extract_if(.., |pools| pools.by_size[0].context.is_known_gone()) {
            gone.by_size.iter().for_each(|pool| *lock(&pool.lists) = Lists::default());
        }
        let pool = |class| Pool { context, class, lists: Mutex::default(), growing: Mutex::default() };
        let pools = keep_for_ever(Self { by_size: CLASSES.map(pool), stocked: OnceCell::new() });
        all.push(pools);
        pools
    }
}
