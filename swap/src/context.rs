//! What the swap keeps for each CUDA context, and the states of the process in which it leaves all to the runtime.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use crate::driver::{Driver, Memory};
use crate::function::{Call, Code, Stream};
use crate::lock;
use crate::pace::Streak;

/// Set at exit, when the runtime starts to refuse calls, and in a forked child, which must touch no lock of ours.
static RETIRED: AtomicBool = AtomicBool::new(false);
/// Captures under way. A capture makes waits on other streams fail too, by rules that only the runtime knows.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);
static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

/// Never freed. After a reset the context has another id, and gets another of these.
pub struct Context {
    pub driver: &'static Driver,
    pub ordinal: i32,
    handle: usize,
    id: u64,
    has_allocated: AtomicBool,
    has_skipped_a_wait: AtomicBool,
    streak: Mutex<Streak>,
}

/// `None` if no call may be made to it.
pub fn driver() -> Option<&'static Driver> {
    if RETIRED.load(Relaxed) { None } else { Driver::get() }
}

/// Forwards a call that begins or ends a capture on `stream`, and counts what it did.
pub fn track_capture(call: &Call, stream: Stream) -> Code {
    let capturing = || usize::from(driver().and_then(|driver| driver.is_capturing(stream)) == Some(true));
    CAPTURES.fetch_add(1, SeqCst);
    let (before, code, after) = (capturing(), call.forward(), capturing());
    // Saturating, since a capture may have begun where the swap could not see it.
    let _ = CAPTURES.fetch_update(SeqCst, SeqCst, |count| Some((count + after).saturating_sub(before + 1)));
    code
}

impl Context {
    /// The thread's context. `None` if it has none yet, or if the call must be the runtime's for another reason.
    pub fn current() -> Option<&'static Self> {
        thread_local!(static LAST: Cell<Option<&'static Context>> = const { Cell::new(None) });
        let driver = driver().filter(|_| CAPTURES.load(SeqCst) == 0)?;
        let handle = driver.current_context()?;
        let id = driver.context_id(handle)?;
        if LAST.get().is_none_or(|last| last.id != id) {
            LAST.set(Some(Self::find(driver, handle, id, driver.current_device()?)));
        }
        LAST.get()
    }

    fn find(driver: &'static Driver, handle: usize, id: u64, ordinal: i32) -> &'static Self {
        let mut contexts = lock(&CONTEXTS);
        if let Some(context) = contexts.iter().find(|context| context.id == id) {
            return context;
        }
        if contexts.is_empty() {
            // SAFETY: `-z nodelete` keeps the handlers mapped. CUDA has registered its own by now, so they run later.
            unsafe {
                libc::pthread_atfork(None, None, Some(retire));
                libc::atexit(flush_at_exit);
            }
        }
        let (has_allocated, has_skipped_a_wait, streak) = Default::default();
        let context = Self { driver, ordinal, handle, id, has_allocated, has_skipped_a_wait, streak };
        let context = Box::leak(Box::new(context));
        contexts.push(context);
        context
    }

    pub fn owns(&self, memory: Memory) -> bool {
        matches!(memory, Memory::Device { ordinal, context } if ordinal == self.ordinal && [0, self.handle].contains(&context))
    }

    pub fn is_first_allocation(&self) -> bool {
        !self.has_allocated.swap(true, Relaxed)
    }

    /// Whether the copy that starts `now` may be a read, or it is the runtime's turn.
    pub fn may_read(&self, now: Instant) -> bool {
        lock(&self.streak).goes_on(now)
    }

    pub fn skip_a_wait(&self) {
        self.has_skipped_a_wait.store(true, Relaxed);
    }
}

/// Whether the runtime has been spared any wait that the program asked for.
pub fn any_wait_was_skipped() -> bool {
    lock(&CONTEXTS).iter().any(|context| context.has_skipped_a_wait.load(Relaxed))
}

extern "C" fn retire() {
    RETIRED.store(true, Relaxed);
}

extern "C" fn flush_at_exit() {
    if RETIRED.swap(true, Relaxed) {
        return;
    }
    for context in lock(&CONTEXTS).iter().filter(|context| context.has_skipped_a_wait.load(Relaxed)) {
        if context.driver.context_id(context.handle) == Some(context.id) {
            // SAFETY: it was just seen alive.
            unsafe { context.driver.flush_output(context.handle) };
        }
    }
}
