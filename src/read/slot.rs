//! A slot: pinned memory that the device writes, and the event behind that work.
//!
//! A slot is used again only once the device is known to be done with it, even if its value was seen long before: a
//! copy may deliver a byte twice. Asking the event takes about as long as a copy's flight. So a thread alternates
//! between two slots: a stream is in order, and the arrival of a value in one shows that the other is done.

use std::slice;
use std::sync::atomic::{AtomicU8, Ordering::Acquire};

use super::pool::{Buffer, Pool, SLOT_BYTES};
use crate::device::cuda::{self, Context};
use crate::error::Result;

#[derive(PartialEq, Eq)]
enum State {
    Free,
    /// On the stream with this id.
    InFlight(u64),
    /// Work went out and its event did not, so nothing can ever say that the device is done.
    Lost,
}

/// How much of a value is in its slot.
#[derive(PartialEq, Eq)]
pub enum Arrival {
    Nothing,
    /// Either it is arriving, or it holds the sentinel.
    Part,
    All,
}

/// Dropping it gives it back to its pool, in whatever state.
pub struct Slot {
    pool: &'static Pool,
    buffer: Buffer,
    state: State,
}

impl Slot {
    /// A free slot that holds `bytes`, or else as large a one as there is.
    pub fn take(context: &'static Context, bytes: usize) -> Result<Self> {
        Self::take_from(Pool::of(context, bytes)?)
    }

    pub fn take_from(pool: &'static Pool) -> Result<Self> {
        Ok(Self { pool, buffer: pool.take()?, state: State::Free })
    }

    /// The same as [`Self::take`], but `None` if others have all the buffers of that size.
    pub fn try_take(context: &'static Context, bytes: usize) -> Result<Option<Self>> {
        let pool = Pool::of(context, bytes)?;
        Ok(pool.try_take()?.map(|buffer| Self { pool, buffer, state: State::Free }))
    }

    #[inline]
    pub fn context(&self) -> &'static Context {
        self.pool.context
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.pool.buffer_bytes()
    }

    /// It is there only while the context lives.
    #[inline]
    pub fn data(&self) -> *mut u8 {
        self.buffer.data.as_ptr()
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.state == State::Free
    }

    /// Records the event behind the work that uses the slot. The stream has been entered since the last wait.
    #[inline]
    pub fn seal(&mut self, stream: &cuda::Stream) -> Result<()> {
        self.state = State::Lost;
        stream.record(self.buffer.event)?;
        // Without an id the read fails, and its slot goes to the pool, which needs only the event.
        let id = stream.id();
        self.state = State::InFlight(*id.as_ref().unwrap_or(&0));
        id.map(drop)
    }

    /// The same after a wait or foreign code, during which a capture may have begun or the context gone.
    pub fn seal_if_possible(&mut self, stream: &cuda::Stream) -> Result<()> {
        self.state = State::Lost;
        stream.enter().and_then(|_current| self.seal(stream))
    }

    /// Asks the driver whether the sealed work is done. If so, the slot is free, and holds what that work left.
    #[inline]
    pub fn finish(&mut self) -> Result<bool> {
        let done = self.context().is_done(self.buffer.event)?;
        if done {
            self.state = State::Free;
        }
        Ok(done)
    }

    #[inline]
    pub fn is_in_flight_with(&self, other: &Self) -> bool {
        matches!(self.state, State::InFlight(_)) && self.state == other.state
    }

    /// # Safety
    /// The sealed work is done.
    #[inline]
    pub unsafe fn set_free(&mut self) {
        self.state = State::Free;
    }

    /// Loads the slot into `value` while the device may be writing it. The bytes from `last` on are due last.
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

    /// The same for a value that is followed by its complement. Most large batches hold the sentinel somewhere, and
    /// the complement tells such a byte from one that has not arrived.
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
        if self.state != State::Lost {
            // SAFETY: the buffer is this pool's, and a slot that has work on it has been sealed.
            unsafe { self.pool.give_back(self.buffer, self.state != State::Free) };
        }
    }
}
