//! Device memory for one-element tensors. A copy from the driver's pool is slower than one from a plain allocation.
//!
//! Freeing a plain allocation waits for the whole device, so these are reused and never freed. A stream reuses its own
//! at once, which is in stream order. They pass to other streams when it has ended.

use parking_lot::Mutex;

use super::stream::Stream;
use crate::error::Result;

/// The widest element.
const BYTES: usize = 16;
/// The driver rounds each up to 512 bytes, so a context keeps at most 1 MiB. Further scalars come from the pool.
const MAX_IN_A_CONTEXT: usize = 2048;

/// What a context has that belongs to no stream.
#[derive(Default)]
pub(super) struct Reserve {
    spare: Vec<u64>,
    allocated: usize,
}

/// One stream's spare allocations.
#[derive(Default)]
pub struct Scalars(Mutex<Vec<u64>>);

impl Scalars {
    /// `None` if the context has its most. It must be current.
    pub fn take(&self, stream: &Stream) -> Result<Option<*mut u8>> {
        let own = self.0.lock().pop();
        let mut reserve = stream.context.scalars.lock();
        if let Some(data) = own.or_else(|| reserve.spare.pop()) {
            return Ok(Some(data as *mut u8));
        }
        if reserve.allocated >= MAX_IN_A_CONTEXT {
            return Ok(None);
        }
        drop(reserve);
        let (mut data, _relaxed) = (0, stream.driver().relax()?);
        // SAFETY: the output is a local.
        let outcome = unsafe { stream.driver().cuMemAlloc_v2(&mut data, BYTES) };
        outcome.check().map_err(|error| error.about(format_args!("cannot allocate a scalar for {stream}")))?;
        stream.context.scalars.lock().allocated += 1;
        Ok(Some(data as *mut u8))
    }

    /// # Safety
    /// `data` came from [`Self::take`]. Every use of it is on this stream already, or has finished.
    pub unsafe fn give_back(&self, data: *mut u8) {
        self.0.lock().push(data as u64);
    }

    /// Call before destroying the stream. If the host's own work is still on it, they are never used again.
    pub fn close(&self, stream: &Stream) {
        let mut own = std::mem::take(&mut *self.0.lock());
        if !own.is_empty() && stream.has_stopped() {
            stream.context.scalars.lock().spare.append(&mut own);
        }
    }
}
