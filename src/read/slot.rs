//! A slot is a pinned buffer that the device writes, together with the event behind that work.
//!
//! A copy may deliver a byte twice. So a slot is reused only once the device is known to have finished with it, even if
//! its value was seen long before. Querying the event would take about as long as the copy itself, so a thread
//! alternates between two slots instead. A stream runs in order, and the arrival of a value in one slot shows that the
//! earlier copy into the other has finished.

use std::slice;
use std::sync::atomic::{AtomicU8, Ordering::Acquire};

use super::pool::{PinnedBuffer, Pool, SLOT_BYTES};
use crate::device::cuda::{self, Context};
use crate::error::Result;

#[derive(PartialEq, Eq)]
enum SlotState {
    Free,
    /// Work that writes the slot has been enqueued on the stream with this id.
    InFlight(u64),
    /// Work was enqueued, but the event behind it could not be recorded. The slot is never reused: nothing can say when
    /// the device is done, and work that a capture has put in a graph may run again at any time.
    Lost,
}

/// How much of a value is in its slot.
#[derive(PartialEq, Eq)]
pub enum Arrival {
    Nothing,
    /// Some bytes differ from the sentinel. Either the value is still arriving, or it contains the sentinel byte.
    Part,
    All,
}

/// Dropping a slot gives its buffer back to the pool, even while the device is still writing it.
pub struct Slot {
    pool: &'static Pool,
    buffer: PinnedBuffer,
    state: SlotState,
}

impl Slot {
    /// Takes a free slot that holds `bytes`, or the largest kind if none does.
    pub fn take(context: &'static Context, bytes: usize) -> Result<Self> {
        Self::take_from(Pool::of(context, bytes)?)
    }

    pub fn take_from(pool: &'static Pool) -> Result<Self> {
        Ok(Self { pool, buffer: pool.take()?, state: SlotState::Free })
    }

    /// The same as [`Self::take`], but `None` if others have all the buffers of that size.
    pub fn try_take(context: &'static Context, bytes: usize) -> Result<Option<Self>> {
        let pool = Pool::of(context, bytes)?;
        Ok(pool.try_take()?.map(|buffer| Self { pool, buffer, state: SlotState::Free }))
    }

    #[inline]
    pub fn context(&self) -> &'static Context {
        self.pool.context
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.pool.buffer_bytes()
    }

    /// The slot's memory, which exists only while the context lives.
    #[inline]
    pub fn data(&self) -> *mut u8 {
        self.buffer.data.as_ptr()
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.state == SlotState::Free
    }

    /// Records the event behind the work that uses the slot. The stream must have been entered since the last wait.
    #[inline]
    pub fn seal(&mut self, stream: &cuda::Stream) -> Result<()> {
        self.state = SlotState::Lost;
        stream.record(self.buffer.event)?;
        // If the stream's id cannot be had, the read fails. Its slot then goes back to the pool, which needs only the
        // event.
        let id = stream.id();
        self.state = SlotState::InFlight(*id.as_ref().unwrap_or(&0));
        id.map(drop)
    }

    /// Like [`Self::seal`], for use after a wait or the host's code. A capture may have begun meanwhile, or the context
    /// may have gone.
    pub fn seal_if_possible(&mut self, stream: &cuda::Stream) -> Result<()> {
        self.state = SlotState::Lost;
        stream.enter().and_then(|_current| self.seal(stream))
    }

    /// Asks the driver whether the sealed work is done. If so, the slot is free, and holds what that work left.
    #[inline]
    pub fn finish(&mut self) -> Result<bool> {
        let done = self.context().is_done(self.buffer.event)?;
        if done {
            self.state = SlotState::Free;
        }
        Ok(done)
    }

    #[inline]
    pub fn is_in_flight_with(&self, other: &Self) -> bool {
        matches!(self.state, SlotState::InFlight(_)) && self.state == other.state
    }

    /// # Safety
    /// The sealed work is done.
    #[inline]
    pub unsafe fn set_free(&mut self) {
        self.state = SlotState::Free;
    }

    /// Loads the slot into `value` while the device may be writing it. The bytes from `last` on are expected to arrive
    /// last, so they are checked first.
    ///
    /// # Safety
    /// The context is alive.
    #[inline]
    pub unsafe fn poll(&self, sentinel: u8, value: &mut [u8], last: usize) -> Arrival {
        // SAFETY: by the contract above.
        let slot = unsafe { &self.bytes()[..value.len()] };
        if slot[last..].iter().all(|byte| load(byte) == sentinel) {
            return Arrival::Nothing;
        }
        value.iter_mut().zip(slot).for_each(|(byte, from)| *byte = load(from));
        if value.contains(&sentinel) { Arrival::Part } else { Arrival::All }
    }

    /// Like [`Self::poll`], for a value that the kernel follows with its complement. Most large batches contain the
    /// sentinel byte somewhere, and the complement distinguishes such a byte from one that has not arrived.
    ///
    /// # Safety
    /// The context is alive.
    pub unsafe fn poll_mirrored(&self, sentinel: u8, value: &mut [u8]) -> Arrival {
        // SAFETY: by the contract above.
        let (plain, mirror) = unsafe { self.bytes() }.split_at(value.len());
        for ((byte, plain), mirror) in value.iter_mut().zip(plain).zip(mirror) {
            *byte = load(plain);
            if *byte == sentinel && load(mirror) != !sentinel {
                return Arrival::Nothing;
            }
        }
        Arrival::All
    }

    #[inline]
    unsafe fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: the caller knows that the context lives, and so the memory. It is only loaded atomically in flight.
        unsafe { slice::from_raw_parts(self.data().cast(), SLOT_BYTES) }
    }
}

/// Acquire, so that the reader's later loads see what the stream wrote to host memory before this.
#[inline]
fn load(byte: &AtomicU8) -> u8 {
    byte.load(Acquire)
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.state != SlotState::Lost {
            // SAFETY: the buffer is this pool's, and a slot that has work on it has been sealed.
            unsafe { self.pool.give_back(self.buffer, self.state != SlotState::Free) };
        }
    }
}
