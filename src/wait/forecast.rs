//! Predicts when a long wait will end, from the lengths of this thread's recent waits. Programs run in loops, so their
//! waits tend to repeat.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

/// A sleep overshoots by the kernel's timer slack, 50 µs by default, and by the time that a core takes to wake.
const LEAD: Duration = Duration::from_micros(150);
const LAG: Duration = Duration::from_micros(50);
const MAX_JITTER: Duration = Duration::from_micros(500);

/// The lengths of the last long waits, newest first. Zero marks an unused entry.
#[derive(Clone, Copy, Default)]
pub struct Forecast([Duration; 8]);

/// What a wait was for. A read through a worker waits first for that thread and then for the device, so each has its
/// own forecast.
#[derive(Clone, Copy)]
pub enum Awaited {
    Device,
    Thread,
}

thread_local!(static RECENT: [Cell<Forecast>; 2] = const { [const { Cell::new(Forecast([Duration::ZERO; 8])) }; 2] });

impl Forecast {
    pub fn of_this_thread(of: Awaited) -> Self {
        RECENT.with(|recent| recent[of as usize].get())
    }

    pub fn record(of: Awaited, length: Duration) {
        RECENT.with(|recent| recent[of as usize].update(|forecast| forecast.after(length)));
    }

    fn after(mut self, length: Duration) -> Self {
        self.0.rotate_right(1);
        self.0[0] = length;
        self
    }

    /// The span of time in which the next wait should end. It starts well before the shortest recent wait ended. There
    /// is no forecast until two waits are known.
    pub fn window(mut self) -> Option<Range<Duration>> {
        self.0.sort_unstable();
        let lengths = &self.0[self.0.partition_point(Duration::is_zero)..];
        let [shortest, _, ..] = *lengths else { return None };
        // The spread is taken from the median, so that one wait in which the thread was preempted does not widen it.
        let spread = 2 * (lengths[lengths.len() / 2] - shortest);
        let margin = spread + (shortest / 128).min(MAX_JITTER);
        Some(shortest.saturating_sub(margin + LEAD)..shortest + spread + margin + LAG)
    }
}
