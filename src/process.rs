//! Being a good guest in the host's process: across `fork`, during `exit`, and with few cores.
//!
//! Nothing here runs when the library is loaded, and nothing takes a lock that a fork could strand.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::error::Result;

static FORKS: AtomicU32 = AtomicU32::new(0);
static ONE_CORE: AtomicBool = AtomicBool::new(false);
/// The thread that is running `exit`, while the workers are paused for it. Otherwise 0.
static EXITING_THREAD: AtomicUsize = AtomicUsize::new(0);
static BUSY_WORKERS: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));

/// How long `exit` waits for ops that are running.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// A pause ends by itself, in case a later exit handler joins a thread that waits for a worker.
const EXIT_PAUSE: Duration = Duration::from_secs(2);
const EXIT_POLL: Duration = Duration::from_micros(200);

/// Call before making anything that a fork or a panic could affect. Running twice does no harm.
pub fn set_up() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        BUSY_WORKERS.store(0, Relaxed);
        EXITING_THREAD.store(0, Relaxed);
    }
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(SeqCst) {
        // SAFETY: the handler only stores to atomics, and `-z nodelete` keeps it mapped.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        if !cfg!(test) {
            // A panic becomes a status and prints nothing. The hook belongs to this library's own copy of std.
            std::panic::set_hook(Box::new(|_| {}));
        }
        DONE.store(true, SeqCst);
    }
    // This sees a cgroup's quota, but reads files and allocates, so waits cannot ask it.
    ONE_CORE.store(thread::available_parallelism().is_ok_and(|cores| cores.get() == 1), Relaxed);
}

/// Whether the process has one core's time or less, by its affinity or its quota.
#[inline]
pub fn has_one_core() -> bool {
    ONE_CORE.load(Relaxed)
}

/// Whether this thread may run on only one core.
pub fn is_thread_pinned() -> bool {
    rustix::thread::sched_getaffinity(None).is_ok_and(|cores| cores.count() == 1)
}

/// The process that made something. A forked child must not touch it: its threads are gone and its locks may be held.
#[derive(Clone, Copy)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    #[inline]
    pub fn check(self, what: &str) -> Result<()> {
        ensure!(
            self.is_here(),
            FVM_ERR_FORKED,
            "{what} belongs to the parent of this forked process: make a new one in the child, on the CPU"
        );
        Ok(())
    }
}

/// Has `exit` pause the workers before it destroys what was set up until now: the host's statics, and the driver.
pub fn pause_workers_at_exit(on_device: bool) {
    extern "C" fn pause() {
        EXITING_THREAD.store(this_thread(), SeqCst);
        poll_until(EXIT_GRACE, || BUSY_WORKERS.load(SeqCst) == 0);
    }
    // Handlers run in reverse order, so the driver's needs a later one than the first CPU stream registered.
    static REGISTERED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    if !REGISTERED[usize::from(on_device)].swap(true, Relaxed) {
        // SAFETY: `-z nodelete` keeps the handler mapped.
        unsafe { libc::atexit(pause) };
    }
}

/// Call before waiting for a worker: the destructor of a static may need it after the pause has begun.
#[inline]
pub fn resume_workers_for_exit() {
    let exiting = EXITING_THREAD.load(Relaxed);
    if exiting != 0 && exiting == this_thread() {
        EXITING_THREAD.store(0, SeqCst);
    }
}

/// Runs one instruction of a worker, after any pause.
#[inline]
pub fn unless_exiting(work: impl FnOnce()) {
    // Counting first and then looking, while `pause` does the reverse, means that one of the two sees the other.
    BUSY_WORKERS.fetch_add(1, SeqCst);
    while EXITING_THREAD.load(SeqCst) != 0 {
        BUSY_WORKERS.fetch_sub(1, SeqCst);
        poll_until(EXIT_PAUSE, || EXITING_THREAD.load(SeqCst) == 0);
        EXITING_THREAD.store(0, SeqCst);
        BUSY_WORKERS.fetch_add(1, SeqCst);
    }
    work();
    BUSY_WORKERS.fetch_sub(1, SeqCst);
}

fn poll_until(limit: Duration, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < limit {
        thread::sleep(EXIT_POLL);
    }
}

pub fn this_thread() -> usize {
    // SAFETY: no precondition.
    unsafe { libc::pthread_self() as usize }
}
