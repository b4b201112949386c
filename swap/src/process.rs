//! Keeps the swap out of the way when the process forks or exits, or a context is destroyed.

use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fvm_common::threads::without_cancellation;

/// Set at exit, and in a forked child, which must touch no lock that it has inherited.
static IS_RETIRED: AtomicBool = AtomicBool::new(false);
/// The threads that are waiting in `libfvm`.
static WAITERS: AtomicUsize = AtomicUsize::new(0);
/// The threads that want all of those out.
static EVACUATIONS: AtomicUsize = AtomicUsize::new(0);

/// Whether every call must go straight to the driver.
pub fn is_retired() -> bool {
    IS_RETIRED.load(Relaxed)
}

/// Call this once the process has a CUDA context, after which a forked child cannot use CUDA.
pub fn retire_forked_children() {
    extern "C" fn retire() {
        IS_RETIRED.store(true, Relaxed);
    }
    static ONCE: Once = Once::new();
    // SAFETY: `-z nodelete` keeps the handler mapped.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(retire)) });
}

/// While this lives, its thread may wait in `libfvm`, but must stop when [`must_leave`] says so. A read polls pinned
/// memory, and would crash if that were freed under it. A thread that leaves goes on to wait in the driver, as stock does.
pub struct Waiting(());

impl Waiting {
    pub fn begin() -> Option<Self> {
        static ONCE: Once = Once::new();
        // SAFETY: `-z nodelete` keeps the handler mapped. CUDA has registered its own by now, so they run later.
        ONCE.call_once(|| _ = unsafe { libc::atexit(leave_at_exit) });
        WAITERS.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| !must_leave())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITERS.fetch_sub(1, SeqCst);
    }
}

pub fn must_leave() -> bool {
    EVACUATIONS.load(SeqCst) != 0
}

/// Runs `tear_down` while no thread waits in `libfvm`.
pub fn evacuated<T>(tear_down: impl FnOnce() -> T) -> T {
    evacuate();
    let result = tear_down();
    EVACUATIONS.fetch_sub(1, SeqCst);
    result
}

fn evacuate() {
    // A waiter leaves within 10 ms, unless it is blocked in the driver or is the thread whose signal handler is exiting.
    const PATIENCE: Duration = Duration::from_secs(1);
    EVACUATIONS.fetch_add(1, SeqCst);
    let start = Instant::now();
    while WAITERS.load(SeqCst) != 0 && start.elapsed() < PATIENCE {
        sleep(Duration::from_micros(100));
    }
}

extern "C" fn leave_at_exit() {
    if !is_retired() {
        without_cancellation(evacuate);
    }
}
