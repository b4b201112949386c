//! A counter that threads can sleep on. Advancing it makes a system call only if a sleeper's target is reached.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crate::counters::Count;
use crate::sync::{AtomicU64, Futex, fence};

const NOBODY: u64 = u64::MAX;

/// It has its cache lines to itself.
#[repr(align(128))]
pub struct Counter {
    value: AtomicU64,
    /// The lowest target of any sleeper. A sleeper that gave up may leave its target here, which costs one needless
    /// wake-up.
    wake_at: AtomicU64,
    /// Counts wake-ups, so that a wake-up between a sleeper's last check and its sleep is not lost.
    wake_ups: Futex,
}

/// Shows that a counter has been raised. Its holder must pass it to [`Counter::wake`].
#[must_use]
pub struct Raised(u64);

impl Counter {
    pub fn new() -> Self {
        Self { value: AtomicU64::new(0), wake_at: AtomicU64::new(NOBODY), wake_ups: Futex::default() }
    }

    /// What was written before the counter was raised to this value is visible.
    #[inline]
    pub fn get(&self) -> u64 {
        self.value.load(Acquire)
    }

    /// Only one thread at a time may advance or raise a counter.
    #[inline]
    pub fn advance(&self, value: u64) {
        self.wake(self.raise(value));
    }

    /// The first half of [`Self::advance`], for a caller that must not pay for a fence after its own stores.
    #[inline]
    pub fn raise(&self, value: u64) -> Raised {
        self.value.store(value, Release);
        // Pairs with the fence in `park`: either the sleeper sees the value, or `wake` sees its target.
        fence(SeqCst);
        Raised(value)
    }

    #[inline]
    pub fn wake(&self, Raised(value): Raised) {
        if self.wake_at.load(Relaxed) <= value {
            // This also erases higher targets. Their sleepers wake too, and set their targets again.
            self.wake_at.swap(NOBODY, Acquire);
            // Pairs with the load in `park`: a sleeper that sees this count sets its target after the erasure.
            self.wake_ups.word.fetch_add(1, Release);
            self.wake_ups.wake_all();
            Count::WakeUps.add(1);
        }
    }

    /// Wakes any sleeper, although its target has not been reached. A thread that is just falling asleep may be missed.
    pub fn rouse(&self) {
        if self.wake_at.load(Relaxed) == NOBODY {
            self.wake_ups.word.fetch_add(1, Release);
        } else {
            self.wake(Raised(NOBODY));
        }
    }

    /// Changes with each [`Self::rouse`].
    #[inline]
    pub fn wake_ups(&self) -> u32 {
        self.wake_ups.word.load(Relaxed)
    }

    /// Sleeps until the counter reaches `target`, for at most `limit`. May return early.
    /// Returns false, without sleeping, if it is there already.
    pub fn park(&self, target: u64, limit: Duration) -> bool {
        let wake_ups = self.wake_ups.word.load(Acquire);
        // Pairs with the swap in `wake`: a wake-up that erases this target comes after the load above.
        self.wake_at.fetch_min(target, Release);
        fence(SeqCst);
        let sleeps = self.get() < target;
        if sleeps {
            self.wake_ups.wait(wake_ups, limit);
        }
        sleeps
    }
}

#[cfg(all(test, loom))]
impl Counter {
    /// What the waiter does under the block policy, without its clock.
    pub fn block_until(&self, target: u64) {
        while self.get() < target {
            self.park(target, Duration::MAX);
        }
    }
}

#[cfg(all(test, loom))]
mod tests {
    use super::*;
    use crate::sync::Arc;

    #[test]
    fn loom_sleepers_with_different_targets_all_wake() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let counter = Arc::new(Counter::new());
            let sleepers = [1, 2].map(|target| {
                let counter = counter.clone();
                loom::thread::spawn(move || counter.block_until(target))
            });
            counter.advance(1);
            counter.advance(2);
            for sleeper in sleepers {
                sleeper.join().unwrap();
            }
            assert_eq!(counter.get(), 2);
        });
    }
}
