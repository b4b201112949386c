//! Keeps workers from running ops while `exit` destroys what those ops use.
//!
//! Once `exit` has begun, a worker runs an instruction only if some thread waits for it in a call of fvm's. A wait by
//! the exiting thread counts at once, as in the destructor of a static object. A wait by another thread counts once
//! `exit` has lasted two seconds, because an exit handler may be joining that thread.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use rustix::thread::futex::{self, Flags};

/// The thread that is running `exit`, or else 0.
static EXITING_THREAD: AtomicUsize = AtomicUsize::new(0);
static ANY_WAIT_COUNTS: AtomicBool = AtomicBool::new(false);
/// How many [`OpenWait`]s count. While any does, every instruction is treated as awaited.
static OPEN_WAITS: AtomicUsize = AtomicUsize::new(0);
static BUSY_WORKERS: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));
/// Whether this process is a forked child. Its first thread may have been any thread of its parent, so the end of that
/// thread does not mean `exit`.
static IS_FORKED: AtomicBool = AtomicBool::new(false);
/// Paused workers sleep on this word. It changes whenever they should look again at what is awaited.
static DEMANDS: AtomicU32 = AtomicU32::new(0);

/// How long `exit` waits for ops that are running.
const GRACE: Duration = Duration::from_millis(500);
/// For this long after a worker has paused, only the waits of the exiting thread count.
const OTHERS_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_micros(200);

// On a worker, the stream and the ticket of the instruction that it is running.
thread_local!(static RUNNING: Cell<(*const Demand, u64)> = const { Cell::new((ptr::null(), 0)) });

/// The last ticket of a stream that somebody has waited for since `exit` began.
#[derive(Default)]
pub struct Demand(AtomicU64);

impl Demand {
    /// Call at each poll of a wait that needs the stream's worker to get as far as `ticket`.
    #[inline]
    pub fn note_wait(&self, ticket: impl FnOnce() -> u64) {
        if has_begun() {
            self.raise(ticket());
        }
    }

    #[cold]
    fn raise(&self, ticket: u64) {
        if this_threads_waits_count()
            && self.0.fetch_update(SeqCst, SeqCst, |known| (known < ticket).then_some(ticket)).is_ok()
        {
            wake_workers();
        }
    }

    /// Runs the instruction with this ticket on the stream's worker, after pausing if the process is exiting. `work`
    /// must not unwind.
    #[inline]
    pub fn run(&self, ticket: u64, work: impl FnOnce()) {
        RUNNING.set((self, ticket));
        // The worker counts itself and then checks for `exit`, while `begin` announces `exit` and then reads the count.
        // So at least one of the two sees the other.
        BUSY_WORKERS.fetch_add(1, SeqCst);
        pause_worker();
        work();
        BUSY_WORKERS.fetch_sub(1, SeqCst);
        RUNNING.set((ptr::null(), 0));
    }
}

/// A wait for a condition of the host's. fvm cannot tell which op will make it true, so the wait needs them all.
#[derive(Default)]
pub struct OpenWait {
    counts: bool,
}

impl OpenWait {
    /// Call each time that the condition is found false.
    #[inline]
    pub fn note_wait(&mut self) {
        if has_begun() && !self.counts && this_threads_waits_count() {
            self.counts = true;
            OPEN_WAITS.fetch_add(1, SeqCst);
            wake_workers();
        }
    }
}

impl Drop for OpenWait {
    fn drop(&mut self) {
        if self.counts {
            let _zero_in_a_forked_child = OPEN_WAITS.fetch_update(SeqCst, SeqCst, |waits| waits.checked_sub(1));
        }
    }
}

fn this_threads_waits_count() -> bool {
    EXITING_THREAD.load(SeqCst) == this_thread()
        || is_own_instruction_awaited().unwrap_or_else(|| ANY_WAIT_COUNTS.load(SeqCst))
}

fn wake_workers() {
    DEMANDS.fetch_add(1, SeqCst);
    let _cannot_fail = futex::wake(&DEMANDS, Flags::PRIVATE, i32::MAX as u32);
}

#[inline]
fn has_begun() -> bool {
    EXITING_THREAD.load(SeqCst) != 0
}

/// Whether some thread waits for the instruction that this worker is running. `None` on any other thread.
fn is_own_instruction_awaited() -> Option<bool> {
    let (demand, ticket) = RUNNING.get();
    // SAFETY: it is null, or borrowed by the call of `Demand::run` that this thread is in.
    unsafe { demand.as_ref() }.map(|demand| demand.0.load(SeqCst) >= ticket || OPEN_WAITS.load(SeqCst) != 0)
}

/// Holds a worker for as long as the process is exiting and nobody waits for its instruction. A worker calls this
/// whenever it has waited, since `exit` may have begun meanwhile. It does nothing on other threads.
#[inline]
pub fn pause_worker() {
    #[cold]
    fn pause() {
        if is_own_instruction_awaited() == Some(false) && EXITING_THREAD.load(SeqCst) != this_thread() {
            BUSY_WORKERS.fetch_sub(1, SeqCst);
            sleep_until_awaited();
            BUSY_WORKERS.fetch_add(1, SeqCst);
        }
    }
    if has_begun() {
        pause();
    }
}

fn sleep_until_awaited() {
    let start = Instant::now();
    loop {
        let seen = DEMANDS.load(SeqCst);
        if is_own_instruction_awaited() == Some(true) {
            return;
        }
        let left = OTHERS_WAIT.checked_sub(start.elapsed());
        if left.is_none() {
            ANY_WAIT_COUNTS.store(true, SeqCst);
        }
        let limit = left.and_then(|left| left.try_into().ok());
        let _any_end_will_do = futex::wait(&DEMANDS, Flags::PRIVATE, seen, limit.as_ref());
    }
}

extern "C" fn begin() {
    if EXITING_THREAD.swap(this_thread(), SeqCst) == 0 {
        // An op may call `exit` itself.
        let (start, own) = (Instant::now(), usize::from(is_own_instruction_awaited().is_some()));
        while BUSY_WORKERS.load(SeqCst) > own && start.elapsed() < GRACE {
            crate::sync::without_cancellation(|| thread::sleep(POLL));
        }
    }
}

/// Call whenever this thread gives a worker something to do. If it is the main thread, its `exit` then pauses the workers
/// before any exit handler runs, however late that was registered.
#[inline]
pub fn watch_from_this_thread() {
    struct MainThread;
    impl Drop for MainThread {
        fn drop(&mut self) {
            begin();
        }
    }
    #[cold]
    fn watch_if_main() {
        // The main thread's thread-locals are destroyed only by `exit`, as its first step. This would not work on
        // another thread, whose thread-locals are also destroyed when the thread ends.
        thread_local!(static MAIN_THREAD: MainThread = const { MainThread });
        // SAFETY: no precondition.
        if unsafe { libc::getpid() } == rustix::thread::gettid().as_raw_nonzero().get() && !IS_FORKED.load(Relaxed) {
            let _it_is_being_destroyed = MAIN_THREAD.try_with(|_| ());
        }
    }
    thread_local!(static HAS_LOOKED: Cell<bool> = const { Cell::new(false) });
    if !HAS_LOOKED.replace(true) {
        watch_if_main();
    }
}

/// Call before starting a worker. It arranges for `exit` to pause the workers before the host's static objects and the
/// driver are destroyed.
pub fn watch(on_device: bool) {
    watch_from_this_thread();
    // Exit handlers run in reverse order of registration. The handler of the first CPU stream may be older than the
    // driver's, so the first CUDA stream registers another.
    static REGISTERED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    if !REGISTERED[usize::from(on_device)].swap(true, Relaxed) {
        // SAFETY: `-z nodelete` keeps the handler mapped.
        unsafe { libc::atexit(begin) };
    }
}

/// Call in a forked child, which has no workers and is not exiting. It only stores to atomics.
pub fn forget_parent() {
    IS_FORKED.store(true, Relaxed);
    BUSY_WORKERS.store(0, Relaxed);
    EXITING_THREAD.store(0, Relaxed);
    ANY_WAIT_COUNTS.store(false, Relaxed);
    OPEN_WAITS.store(0, Relaxed);
}

pub fn this_thread() -> usize {
    // SAFETY: no precondition.
    unsafe { libc::pthread_self() as usize }
}
