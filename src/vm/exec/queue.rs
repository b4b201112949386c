//! A worker's bounded queue. Producers claim a place under the VM's lock, and fill it outside.
//!
//! That order is for speed. Filling a cell writes lines that the worker's core holds, and a locked instruction or a
//! fence after it would stall until they have moved.
//!
//! Position `p` counts from 1, and owns its cell from its claim until it is popped:
//! 1. Only the holder of the [`Claim`] touches the cell until `filled` is `p`.
//! 2. Then only the [`Consumer`] does, until `popped` is `p`.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::prefetch;
use crate::error::Result;
use crate::sync::{Arc, AtomicU64, UnsafeCell};
use crate::wait::{Counter, Raised};

const OPEN: u64 = u64::MAX;

#[repr(C, align(64))]
struct Cell<T> {
    filled: AtomicU64,
    item: UnsafeCell<MaybeUninit<T>>,
}

pub struct Queue<T> {
    /// A power of two of them, and at least `capacity`.
    cells: Box<[Cell<T>]>,
    capacity: u64,
    /// The last position, once the queue is closed.
    end: AtomicU64,
    /// The consumer sleeps on this.
    pub claimed: Arc<Counter>,
    /// A producer that finds no room sleeps on this.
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

/// A place in the queue. The consumer waits until it is filled.
#[must_use]
pub struct Claim(u64, Raised);

pub struct Consumer<T> {
    queue: Arc<Queue<T>>,
    popped: u64,
}

impl<T> Queue<T> {
    /// Puts each position a page after the last, or the consumer's hardware prefetcher would take the very cells that
    /// are about to be filled. It is odd, so every cell is used.
    const STRIDE: usize = 4096usize.div_ceil(size_of::<Cell<T>>()) | 1;

    pub fn new(capacity: usize) -> Result<(Arc<Self>, Producer<T>, Consumer<T>)> {
        let (mut cells, count) = (Vec::new(), capacity.next_power_of_two());
        cells
            .try_reserve_exact(count)
            .map_err(|_| error!(FVM_ERR_OUT_OF_MEMORY, "cannot allocate a queue of {capacity} ops"))?;
        cells.resize_with(count, || Cell { filled: AtomicU64::new(0), item: UnsafeCell::new(MaybeUninit::uninit()) });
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
    fn cell(&self, position: u64) -> &Cell<T> {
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
        // So that a later submit does not stall. Not a near cell, which the consumer may be about to look at.
        prefetch::for_writing(self.cell(position + 6));
    }
}

impl<T> Producer<T> {
    /// A full queue gives the count of popped items at which it will have room. It must not be closed.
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

    /// The consumer gets what has been claimed, and then `None`.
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

    /// What to sleep on until it is ready.
    pub fn wake_on(&self) -> (&Counter, u64) {
        (&self.queue.claimed, self.popped + 1)
    }

    /// Once it is ready, `None` means that the queue has ended.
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
