//! Counts the work that this thread's reads have enqueued on streams.
//!
//! Some statuses promise the caller that a call enqueued nothing. The driver can return the same errors half way
//! through a read, and the C boundary uses this count to tell the two cases apart.

use std::cell::Cell;

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

/// Call once a read's copy or kernel has been enqueued, or before the host's producer runs.
#[inline]
pub fn note() {
    COUNT.set(COUNT.get().wrapping_add(1));
}

#[inline]
pub fn count() -> usize {
    COUNT.get()
}
