//! Who else wants this thread's core, as far as its waits for other threads have shown.
//!
//! A yield is the quickest way to let the awaited thread run. But if a *stranger*, any other busy thread, shares the
//! core, the yield hands it a whole time slice.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use crate::process;

/// Linux's shortest time slice is a little longer than this.
const SLICE: Duration = Duration::from_micros(500);
/// After a yield has lost a slice, the next one comes this many times that loss later, which bounds the cost at 1%.
const PATIENCE: u32 = 100;
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);
/// After this many waits, one spins again to find out whether the core is still shared.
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
    /// This thread has one core, so the awaited thread may well need it.
    pub pinned: bool,
    /// A recent wait spun in vain and ended as soon as it gave way, so the awaited thread does need this core.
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

    /// Yields, and notes a stranger if that took a slice.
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
