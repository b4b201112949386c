//! A slot: pinned memory that the device copies into, and the event behind that copy.
//!
//! A free slot starts with [`SLOT_BYTES`] of the sentinel. It is refilled only once its event is done, even if its
//! value was seen long before: a copy may deliver a byte twice. Asking the driver that takes about as long as a copy's
//! flight, so its instruction's next read on the same stream answers it instead, by arriving.

use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Acquire};

use super::pool::Pool;
use crate::device::cuda::{self, Context, Event};
use crate::error::Result;

/// The most that is polled for. A longer read waits for its event.
pub(crate) const SLOT_BYTES: usize = 512;

/// Rare in small integers and bools, and as the top byte of a float. A value that holds it costs an event query.
const SENTINEL: u8 = 0xa5;

/// A slot's memory, as the pool keeps it.
#[derive(Clone, Copy)]
pub struct Buffer {
    data: NonNull<u8>,
    /// Made at first use.
    event: Option<Event>,
    /// How much must be refilled.
    dirty: usize,
}

// SAFETY: one slot at a time owns the memory.
unsafe impl Send for Buffer {}

impl Buffer {
    /// # Safety
    /// `data` is the pool's size of pinned memory, for this buffer alone.
    pub unsafe fn new(data: NonNull<u8>) -> Self {
        let mut buffer = Self { data, event: None, dirty: SLOT_BYTES };
        buffer.refill();
        buffer
    }

    /// Makes the buffer free again if the device has finished with it.
    pub fn reclaim(&mut self, pool: &Pool) -> Result<bool> {
        let done = self.is_done(pool.context)?;
        if done {
            self.refill();
        }
        Ok(done)
    }

    #[inline]
    fn is_done(&self, context: &Context) -> Result<bool> {
        context.is_done(self.event.expect("a slot has an event"))
    }

    #[inline]
    fn refill(&mut self) {
        // SAFETY: every buffer has `SLOT_BYTES`, and callers know that its context lives and the device is done.
        unsafe {
            match std::mem::take(&mut self.dirty) {
                // Spares a call to `memset`.
                0..=8 => self.data.write_bytes(SENTINEL, 8),
                dirty => self.data.write_bytes(SENTINEL, dirty.min(SLOT_BYTES)),
            }
        }
    }
}

#[derive(PartialEq, Eq)]
enum State {
    Free,
    /// On the stream with this id.
    InFlight(u64),
    /// A copy went out and its event did not, so nothing can ever say that the device is done.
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
    pub fn new(pool: &'static Pool, buffer: Buffer) -> Result<Self> {
        let mut slot = Self { pool, buffer, state: State::Free };
        if buffer.event.is_none() {
            slot.buffer.event = Some(pool.context.take_event()?);
        }
        Ok(slot)
    }

    #[inline]
    pub fn context(&self) -> &'static Context {
        self.pool.context
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.pool.buffer_bytes
    }

    #[inline]
    pub fn data(&self) -> *mut u8 {
        self.buffer.data.as_ptr()
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.state == State::Free
    }

    /// Records the event behind the work that uses the first `bytes` of the slot.
    #[inline]
    pub fn seal(&mut self, stream: &cuda::Stream, bytes: usize) -> Result<()> {
        (self.state, self.buffer.dirty) = (State::Lost, bytes);
        stream.record(self.buffer.event.expect("a slot has an event"))?;
        // Without an id the read fails, and its slot goes to the pool, which needs only the event.
        let id = stream.id();
        self.state = State::InFlight(*id.as_ref().unwrap_or(&0));
        id.map(drop)
    }

    /// Asks the driver whether the sealed work is done. If so, `take` sees what it left, and the slot is free again.
    #[inline]
    pub fn finish(&mut self, take: impl FnOnce(*const u8)) -> Result<bool> {
        let done = self.buffer.is_done(self.context())?;
        if done {
            take(self.data());
            self.set_free();
        }
        Ok(done)
    }

    #[inline]
    pub fn is_in_flight_with(&self, other: &Self) -> bool {
        matches!(self.state, State::InFlight(_)) && self.state == other.state
    }

    /// Call once its event is known to be done.
    #[inline]
    pub fn set_free(&mut self) {
        self.buffer.refill();
        self.state = State::Free;
    }

    /// Loads the slot into `value` while the device may be writing it. The bytes from `last` on are due last.
    #[inline]
    pub fn poll(&self, value: &mut [u8], last: usize) -> Arrival {
        match (last, &mut *value) {
            (0, value @ [_, _, _, _]) => return self.poll_word::<4>(value),
            (0, value @ [_, _, _, _, _, _, _, _]) => return self.poll_word::<8>(value),
            _ => {}
        }
        let slot = &self.bytes()[..value.len()];
        if slot[last..].iter().all(|byte| load(byte) == SENTINEL) {
            return Arrival::Nothing;
        }
        value.iter_mut().zip(slot).for_each(|(byte, from)| *byte = load(from));
        if value.contains(&SENTINEL) { Arrival::Part } else { Arrival::All }
    }

    /// The same for the usual sizes, in one load.
    #[inline(always)]
    fn poll_word<const SIZE: usize>(&self, value: &mut [u8]) -> Arrival {
        // SAFETY: as in `bytes`, and a slot is aligned to its size.
        let word = unsafe { AtomicU64::from_ptr(self.data().cast()) }.load(Acquire).to_ne_bytes();
        if word == [SENTINEL; 8] {
            return Arrival::Nothing;
        }
        value.copy_from_slice(&word[..SIZE]);
        if word[..SIZE].contains(&SENTINEL) { Arrival::Part } else { Arrival::All }
    }

    /// The same for a value that is followed by its complement. Most large batches hold the sentinel somewhere, and
    /// the complement tells such a byte from one that has not arrived.
    pub fn poll_mirrored(&self, value: &mut [u8]) -> Arrival {
        let (plain, mirror) = self.bytes().split_at(value.len());
        for ((byte, plain), mirror) in value.iter_mut().zip(plain).zip(mirror) {
            *byte = load(plain);
            if *byte == SENTINEL && load(mirror) != !SENTINEL {
                return Arrival::Nothing;
            }
        }
        Arrival::All
    }

    /// The caller has checked that the context is alive.
    #[inline]
    fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: the memory is pinned while its context lives, and is only loaded atomically while it is in flight.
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
            self.pool.give_back(self.buffer, self.state != State::Free);
        }
    }
}
