//! Device memory for one-element tensors. With the driver's pool, a loop that makes, writes, reads and frees such a
//! tensor takes 1.4 to 1.7 times as long.
//!
//! `cuMemFree` waits for the whole device, so these allocations are reused and never freed. A stream reuses its own
//! allocations at once, which is safe because it runs in order. They pass to other streams once that stream has been
//! closed and has finished.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use fvm_common::driver::OUT_OF_MEMORY;

use super::context::Context;
use super::driver::Check;
use super::event::Event;
use super::stream::Stream;
use crate::error::Result;
use crate::sync::lock;

/// The widest element.
const BYTES: usize = 16;
/// The driver rounds each allocation up to 512 bytes, so a context keeps at most 1 MiB. Further scalars come from the
/// driver's pool.
const MAX_IN_A_CONTEXT: usize = 2048;

/// The allocations of a context that belong to no open stream.
#[derive(Default)]
struct Reserve {
    spare: Vec<u64>,
    /// The allocations of closed streams. Each list has an event behind all the work of its stream.
    closing: VecDeque<(Event, Vec<u64>)>,
    allocated: usize,
}

impl Reserve {
    fn take(&mut self, context: &Context) -> Result<Option<u64>> {
        // A query never blocks, so it may run under the lock. Only two streams are queried, in rotation, so that many
        // busy streams cannot make each call slower.
        for _ in 0..self.closing.len().min(2) {
            if !context.is_done(self.closing[0].0)? {
                self.closing.rotate_left(1);
            } else if let Some((event, scalars)) = self.closing.pop_front() {
                context.return_events([event]);
                self.spare.extend(scalars);
            }
        }
        Ok(self.spare.pop())
    }
}

type SharedReserve = Arc<Mutex<Reserve>>;

/// One stream's spare allocations.
pub struct Scalars {
    own: Mutex<Vec<u64>>,
    reserve: SharedReserve,
}

impl Scalars {
    pub fn new(context: &'static Context) -> Self {
        static RESERVES: Mutex<Vec<(&Context, SharedReserve)>> = Mutex::new(Vec::new());
        let (context, mut reserves) = (context.owner(), lock(&RESERVES));
        if !reserves.iter().any(|(known, _)| ptr::eq(*known, context)) {
            reserves.retain(|(known, _)| !known.is_known_gone());
            reserves.push((context, Arc::default()));
        }
        let (_, reserve) = reserves.iter().find(|(known, _)| ptr::eq(*known, context)).expect("it was just added");
        Self { own: Mutex::default(), reserve: reserve.clone() }
    }

    /// Takes an allocation. `None` means that the caller should use the driver's pool, which may have memory even if
    /// the device has none free. The context must be current.
    pub fn take(&self, stream: &Stream) -> Result<Option<*mut u8>> {
        let (own, reserve) = (lock(&self.own).pop(), &self.reserve);
        if let Some(data) = if own.is_some() { own } else { lock(reserve).take(stream.context)? } {
            return Ok(Some(data as *mut u8));
        }
        if lock(reserve).allocated >= MAX_IN_A_CONTEXT {
            return Ok(None);
        }
        let (mut data, _relaxed) = (0, stream.driver().relax()?);
        // SAFETY: the output is a local.
        let outcome = unsafe { stream.driver().cuMemAlloc_v2(&mut data, BYTES) };
        if outcome.code == OUT_OF_MEMORY {
            return Ok(None);
        }
        outcome.check()?;
        lock(reserve).allocated += 1;
        Ok(Some(data as *mut u8))
    }

    /// # Safety
    /// `data` came from [`Self::take`]. Every use of it is on this stream already, or has finished.
    pub unsafe fn give_back(&self, data: *mut u8) {
        lock(&self.own).push(data as u64);
    }

    /// Passes the stream's allocations to the context. Call this before destroying the stream, which may still hold
    /// work of the host's. After an error, the allocations are lost.
    pub fn close(&self, stream: &Stream) -> Result<()> {
        let own = mem::take(&mut *lock(&self.own));
        if !own.is_empty() {
            let (_current, event) = (stream.enter()?, stream.context.take_event()?);
            stream.record(event)?;
            lock(&self.reserve).closing.push_back((event, own));
        }
        Ok(())
    }
}
