//! A worker's bounded queue. A producer claims a cell under the VM's lock, and fills it after releasing the lock.
//!
//! That order is for speed. Filling a cell writes cache lines that the worker's core holds, and an atomic instruction
//! or a fence after those writes would stall until the lines had moved.
//!
//! Positions count from 1. Position `p` owns its cell from the moment that it is claimed until it is popped:
//! 1. Until `filled` is `p`, only the holder of the [`Claim`] touches the cell.
//! 2. After that, and until `popped` is `p`, only the [`Consumer`] does.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::prefetch;
use crate::error::Result;
use crate::sync::{Arc, AtomicU64, UnsafeCell};
use crate::wait::{Counter, Raised};

const OPEN: u64 = u64::MAX;

#[repr(C, align(64))]
struct QueueCell<T> {
    filled: AtomicU64,
    item: UnsafeCell<MaybeUninit<T>>,
}

pub struct Queue<T> {
    /// The number of cells is a power of two, and is at least `capacity`.
    cells: Box<[QueueCell<T>]>,
    capacity: u64,
    /// The last position, once the queue is closed.
    end: AtomicU64,
    /// How many positions have been claimed. The consumer sleeps on this counter.
    pub claimed: Arc<Counter>,
    /// How many items have been popped. A producer that finds no room sleeps on this counter.
    pub popped: Counter,
}

// SAFETY: by the rules above, one thread at a time has each item.
unsafe impl<T: Send> Sync for Queue<T> {}

pub struct Producer<T> {
    queue: Arc<Queue<T>>,
    claimed: u64,
    /// Positions up to here are known to be free, which saves reading the consumer's cache line.
    room_until: u64,
}

/// The right to fill one cell. The consumer waits until the cell is filled.
#[must_use]
pub struct Claim(u64, Raised);

pub struct Consumer<T> {
    queue: Arc<Queue<T>>,
    popped: u64,
}

impl<T> Queue<T> {
    /// Consecutive positions use cells that are a page apart. Otherwise the hardware prefetcher of the consumer's core
    /// would take the cells that a producer is about to fill. The stride is odd, so every cell is used.
    const STRIDE: usize = 4096usize.div_ceil(size_of::<QueueCell<T>>()) | 1;

    pub fn new(capacity: usize) -> Result<(Arc<Self>, Producer<T>, Consumer<T>)> {
        let (mut cells, count) = (Vec::new(), capacity.next_power_of_two());
        cells
            .try_reserve_exact(count)
            .map_err(|_| error!(FVM_ERR_OUT_OF_MEMORY, "cannot allocate a queue of {capacity} ops"))?;
        cells.resize_with(count, || QueueCell {
            filled: AtomicU64::new(0),
            item: UnsafeCell::new(MaybeUninit::uninit()),
        });
        let (claimed, popped) = (Arc::new(Counter::new()), Counter::new());
        let queue = Arc::new(Self {
            cells: cells.into(),
            capacity: capacity as u64,
            end: AtomicU64::new(OPEN),
            claimed,
            popped,
        });
        Ok((queue.clone(), Producer { queue: queue.clone(), claimed: 0, room_until: 0 }, Consumer { queue, popped: 0 }))
    }

    #[inline]
    fn cell(&self, position: u64) -> &QueueCell<T> {
        &self.cells[(position as usize).wrapping_mul(Self::STRIDE) & (self.cells.len() - 1)]
    }

    /// Puts `item` in its cell, and lets `complete` finish it there.
    ///
    /// # Safety
    /// The claim is of this queue.
    #[inline(always)]
    pub unsafe fn fill(&self, Claim(position, raised): Claim, item: impl FnOnce() -> T, complete: impl FnOnce(&mut T)) {
        let cell = self.cell(position);
        // SAFETY: rule 1.
        cell.item.with_mut(|place| complete(unsafe { &mut *place }.write(item())));
        // Pairs with the load in `has_item`.
        cell.filled.store(position, Release);
        self.claimed.wake(raised);
        // Prefetch a cell for a later submit, so that it does not stall. The nearest cells are left alone, because the
        // consumer may be about to look at them.
        prefetch::for_writing(self.cell(position + 6));
    }
}

impl<T> Producer<T> {
    /// Claims the next cell. If the queue is full, the error is the value of `popped` at which it will have room. The
    /// queue must not have been closed.
    #[inline]
    pub fn claim(&mut self) -> std::result::Result<Claim, u64> {
        let position = self.claimed + 1;
        if position > self.room_until {
            // Acquires the consumer's last use of the cell.
            self.room_until = self.queue.popped.get() + self.queue.capacity;
            if position > self.room_until {
                return Err(position - self.queue.capacity);
            }
        }
        self.claimed = position;
        Ok(Claim(position, self.queue.claimed.raise(position)))
    }

    /// Closes the queue. The consumer still gets every item that has been claimed, and then `None`.
    pub fn close(&mut self) {
        // Published by the counter, which also wakes the consumer.
        self.queue.end.store(self.claimed, Relaxed);
        self.queue.claimed.advance(u64::MAX - 1);
    }
}

impl<T> Consumer<T> {
    /// Whether the next item is there, or the queue has ended.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.has_item() || self.queue.end.load(Relaxed) == self.popped
    }

    #[inline]
    fn has_item(&self) -> bool {
        self.queue.cell(self.popped + 1).filled.load(Acquire) == self.popped + 1
    }

    /// The counter to sleep on, and the value that it will have when the consumer is ready.
    pub fn wake_on(&self) -> (&Counter, u64) {
        (&self.queue.claimed, self.popped + 1)
    }

    /// Call when [`Self::is_ready`] is true. `None` then means that the queue has ended.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    #[inline]
    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let next = &self.queue.cell(self.popped + 1).item;
        // SAFETY: rule 2.
        if !(self.has_item() && next.with_mut(|place| wanted(unsafe { &*place.cast() }))) {
            return None;
        }
        self.popped += 1;
        // SAFETY: rule 2, and the cell was filled.
        let item = next.with_mut(|place| unsafe { place.cast::<T>().read() });
        self.queue.popped.advance(self.popped);
        Some(item)
    }
}

#[cfg(all(test, loom))]
mod tests;
