//! Lets memory pools shrink as they do under stock.
//!
//! A pool gives memory back only in the driver's own wait for the stream that freed it. So the next copy to the host on
//! such a stream is left to the driver.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::driver::{LEGACY, Stream};

/// A bit for each stream that has freed memory. Streams that share a bit may take each other's turn, which only makes
/// the pool shrink one wait later.
static FREED_ON: AtomicU64 = AtomicU64::new(0);

fn bit(stream: Stream) -> u64 {
    1 << ((stream as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
}

pub fn note_free(stream: Stream) {
    FREED_ON.fetch_or(bit(stream), SeqCst);
}

/// Whether the wait that is beginning on `stream` must be the driver's.
pub fn take_turn(stream: Stream) -> bool {
    // A wait for the legacy stream is also one for each blocking stream.
    let bits = if stream == LEGACY { u64::MAX } else { bit(stream) };
    FREED_ON.load(SeqCst) & bits != 0 && FREED_ON.fetch_and(!bits, SeqCst) & bits != 0
}
