//! What the swap keeps for each thread. It has no destructor, so it works while the thread exits.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::context::Context;
use crate::pace::Credit;

pub struct Thread {
    id: Cell<u64>,
    is_inside: Cell<bool>,
    pub credit: Cell<Credit>,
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
    /// Never 0, and never used for another thread.
    pub fn id(&self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        if self.id.get() == 0 {
            self.id.set(LAST.fetch_add(1, Relaxed) + 1);
        }
        self.id.get()
    }
}
