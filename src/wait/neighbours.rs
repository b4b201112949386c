//! Tracks which other threads compete for this thread's core, as far as its waits have shown.
//!
//! A yield is the quickest way to let the awaited thread run. But if the core is shared with a *stranger*, which is any
//! other busy thread, a yield hands the stranger a whole time slice.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use crate::process;

/// Linux's shortest time slice is a little longer than this.
const SLICE: Duration = Duration::from_micros(500);
/// After a yield has lost a time slice, the thread does not yield again for this many times the lost time. That bounds
/// the cost at 1%.
const PATIENCE: u32 = 100;
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);
/// After this many waits, the thread spins again to find out whether the core is still shared.
const SHARED_WAITS: u32 = 256;
const AFFINITY_LASTS: Duration = Duration::from_millis(100);

thread_local! {
    static STRANGER_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    /// For how many more waits the core counts as shared.
    static SHARED_FOR: Cell<u32> = const { Cell::new(0) };
    /// When the thread's affinity was last asked for, and whether it was one core.
    static PINNED: Cell<Option<(Instant, bool)>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Default)]
pub struct Neighbours {
    /// The whole process has one core's time, or less.
    pub one_core: bool,
    /// This thread may run on only one core, so the awaited thread may well need that core.
    pub pinned: bool,
    /// A recent wait ended as soon as it stopped spinning, which shows that the awaited thread needs this core.
    pub shared: bool,
    pub stranger: bool,
}

impl Neighbours {
    /// Call once at the start of each wait for a thread.
    #[inline]
    pub fn of_this_thread(now: Instant) -> Self {
        let known = PINNED.get().filter(|(asked, _)| now - *asked < AFFINITY_LASTS);
        let (asked, pinned) = known.unwrap_or_else(|| (now, process::is_thread_pinned()));
        PINNED.set(Some((asked, pinned)));
        Self {
            one_core: process::has_one_core(),
            pinned,
            shared: SHARED_FOR.replace(SHARED_FOR.get().saturating_sub(1)) > 0,
            stranger: STRANGER_UNTIL.get().is_some_and(|until| now < until),
        }
    }

    pub fn note_shared() {
        SHARED_FOR.set(SHARED_WAITS);
    }

    /// Yields the core. If that loses a whole time slice, a stranger is noted.
    pub fn yield_core(&mut self) {
        let start = Instant::now();
        thread::yield_now();
        let lost = start.elapsed();
        if lost >= SLICE {
            self.stranger = true;
            STRANGER_UNTIL.set(Some(start + lost + (lost * PATIENCE).min(LONGEST_PATIENCE)));
        }
    }
}
