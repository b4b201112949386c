//! Counts the work that this thread's reads have put on streams.
//!
//! Some statuses promise that a call enqueued nothing. A driver may give the same errors half way through a read, and
//! this count is how the C boundary tells the two cases apart.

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
