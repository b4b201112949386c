//! The wait that the swap owes, as one event on the device.
//!
//! A stream follows the debt before the event is recorded on it again. So the event always covers every earlier debt.

use std::sync::OnceLock;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fvm_common::threads::without_cancellation;

use super::signals;
use crate::context::Context;
use crate::driver::{Code, DEINITIALIZED, Event, NOT_READY, SUCCESS, Stream};
use crate::ease::{self, Target};
use crate::settings;
use crate::thread::Thread;

/// Whether anything is owed. It is read without a lock, by each of libc's functions that the swap overrides.
pub static IS_OWED: AtomicBool = AtomicBool::new(false);
static EVENT: OnceLock<(Event, Context)> = OnceLock::new();

/// All its methods but `pay` are called in the one context that laziness allows.
pub struct Debt {
    /// The streams that are known to be behind the event.
    followers: Vec<Stream>,
}

impl Debt {
    pub const NONE: Self = Self { followers: Vec::new() };

    /// Adds the work that is now on `streams`. If that fails, the caller must pay and make the sync.
    #[must_use]
    pub fn add(&mut self, context: Context, streams: &[Stream]) -> bool {
        let Some((&last, others)) = streams.split_last() else { return true };
        let driver = context.driver;
        let event = EVENT.get().or_else(|| driver.new_event().map(|event| EVENT.get_or_init(|| (event, context))));
        let Some(&(event, _)) = event.filter(|_| self.follow(last)) else { return false };
        let is_marked = others.iter().all(|&other| driver.record(event, other) && driver.order_behind(last, event))
            && driver.record(event, last);
        if is_marked {
            self.followers.clear();
            self.followers.push(last);
            if !IS_OWED.swap(true, Release) {
                signals::note_the_mask();
            }
        }
        is_marked
    }

    /// Orders what is enqueued on `stream` from now on behind the debt. If that fails, the caller must pay.
    #[must_use]
    pub fn follow(&mut self, stream: Stream) -> bool {
        let Some((event, context)) = owed().filter(|_| !self.followers.contains(&stream)) else { return true };
        context.driver.order_behind(stream, event) && {
            self.followers.push(stream);
            true
        }
    }

    /// Call this when the host has seen a stream that followed the debt get past it.
    pub fn cancel(&mut self) {
        IS_OWED.store(false, Release);
    }

    /// Waits for the debt, on any thread, and says how long that took. It does not return if the device has faulted, since
    /// the program may have checked only the sync that was put off.
    pub fn pay(&mut self, thread: &Thread) -> Duration {
        let Some((event, context)) = owed() else { return Duration::ZERO };
        let (start, current) = (Instant::now(), Some(context).filter(Context::seems_current));
        let wait = || ease::wait(thread, current, Target::Event(event), || context.driver.synchronize_event(event));
        let code = without_cancellation(wait);
        self.cancel();
        fail_if_faulted(context, code);
        let waited = start.elapsed();
        thread.note_a_wait(start, waited);
        waited
    }
}

fn owed() -> Option<(Event, Context)> {
    EVENT.get().copied().filter(|_| IS_OWED.load(Acquire))
}

/// Looks for a fault, on a thread that is ending the process. Under stock that thread would not wait for the debtor's
/// sync, so it takes no lock and waits only for a while. Returns whether the debt's work has finished.
pub fn glance() -> bool {
    const PATIENCE: Duration = Duration::from_secs(1);
    let start = Instant::now();
    while let Some((event, context)) = owed() {
        match without_cancellation(|| context.driver.query_event(event)) {
            NOT_READY if start.elapsed() < PATIENCE => without_cancellation(|| sleep(PATIENCE / 1000)),
            NOT_READY => {
                settings::say("the process is ending while a kernel runs whose sync was put off.");
                return false;
            }
            code => {
                fail_if_faulted(context, code);
                break;
            }
        }
    }
    true
}

fn fail_if_faulted(context: Context, code: Code) {
    if code == SUCCESS || code == DEINITIALIZED {
        return;
    }
    let error = context.driver.error_name(code);
    // SAFETY: no precondition. Exit handlers are skipped, since they might save results as if all had gone well.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        settings::say(format_args!(
            "a kernel failed with {error}. Lazy syncs had already told the program that a sync succeeded, so the \
             process ends here. Run it without lazy syncs to see which sync fails."
        ));
        libc::_exit(1)
    }
}
