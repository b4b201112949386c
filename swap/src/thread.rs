//! What the swap keeps for each thread. It has no destructor, so it works while the thread exits.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::context::Context;
use crate::pace::{self, Credit};

pub struct Thread {
    id: Cell<u64>,
    is_inside: Cell<bool>,
    pub credit: Cell<Credit>,
    /// When its recent long waits will be forgotten.
    waits_long_until: Cell<Option<Instant>>,
    /// The context of its latest call.
    pub context: Cell<Option<Context>>,
    /// The target of its latest async copy to pinned memory.
    pub pinned_target: Cell<usize>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            id: Cell::new(0),
            is_inside: Cell::new(false),
            credit: Cell::new(Credit::NONE),
            waits_long_until: Cell::new(None),
            context: Cell::new(None),
            pinned_target: Cell::new(0),
        }
    };
}

/// Runs `run`, unless this thread is inside the swap already. So no call is served twice: what the runtime, the driver,
/// `libfvm`, an observer or a signal handler calls meanwhile goes straight to where it was meant to.
pub fn enter<T>(run: impl FnOnce(&Thread) -> T) -> Option<T> {
    THREAD.with(|thread| {
        (!thread.is_inside.replace(true)).then(|| {
            let result = run(thread);
            thread.is_inside.set(false);
            result
        })
    })
}

impl Thread {
    /// Call this after each wait, which began at `start`.
    pub fn note_a_wait(&self, start: Instant, waited: Duration) {
        if let Some(span) = pace::remembered_for(waited) {
            self.credit.update(|credit| credit.after_waiting(waited));
            self.waits_long_until.update(|until| until.max(Some(start + waited + span)));
        }
    }

    /// Whether freeing its core matters more to this thread than a microsecond does.
    pub fn waits_long(&self, now: Instant) -> bool {
        self.credit.get().expects_long_waits() || Some(now) < self.waits_long_until.get()
    }

    /// Never 0, and never used for another thread.
    pub fn id(&self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        if self.id.get() == 0 {
            self.id.set(LAST.fetch_add(1, Relaxed) + 1);
        }
        self.id.get()
    }
}
