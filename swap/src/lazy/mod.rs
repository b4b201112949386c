//! Lazy syncs: `FVM_LAZY_SYNCS=1` returns from a needless sync at once, and really waits before the host could tell.
//!
//! [`rule`] decides and holds the argument for safety, and [`debt`] acts on the device. This file gathers the facts for
//! the one, and hands its decisions to the other. [`watch`] covers what the program can see without calling CUDA.

mod debt;
mod rule;
mod signals;
mod watch;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use self::debt::Debt;
pub use self::debt::IS_OWED;
use self::rule::{CallFacts, ORDERLY_ATTRIBUTES, SyncHistory, Verdict};
pub use self::rule::{Ends, Reason};
pub use self::signals::{ARE_HANDLERS_CHECKED, CANNOT_JUMP, is_hidden, note_an_import, stay_in_the_handler};
use self::watch::Account;
pub use self::watch::{Occasion, before as before_libc, before_a_jump_target, note_the_driver};
use crate::call::{Call, Entry};
use crate::context::Context;
use crate::driver::{Code, SUCCESS, Stream};
use crate::libfvm::Libfvm;
use crate::printing::Printing;
use crate::report::Cause;
use crate::role::{Opaque, Role, SyncScope};
use crate::thread::Thread;
use crate::{company, events, ledger, lock, printing, report, settings, unseen};

static STATE: Mutex<Laziness> = Mutex::new(Laziness { history: SyncHistory::NEW, context: None, debt: Debt::NONE });
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
/// The *debtor*: the one thread that has enqueued work, and whose syncs are put off. It is 0 before any work.
static DEBTOR: AtomicU64 = AtomicU64::new(0);

struct Laziness {
    history: SyncHistory,
    /// The id of the one context that has been used.
    context: Option<u64>,
    debt: Debt,
}

/// Whether syncs may be put off, now or later. For a report they are judged in the same way, and then made after all.
/// That begins before the report does, since the runtime finds a `__managed__` variable before it makes a context.
pub fn is_on() -> bool {
    let settings = settings::get();
    (settings.lazy_syncs || (settings.swap && report::is_wanted())) && !HAS_ENDED.load(SeqCst)
}

/// Whether lazy syncs are on, and the program still has the single thread that they need.
#[inline]
pub fn is_possible() -> bool {
    is_on() && company::is_alone()
}

pub fn is_owed() -> bool {
    IS_OWED.load(SeqCst)
}

fn state() -> Option<MutexGuard<'static, Laziness>> {
    is_on().then(|| lock(&STATE)).filter(|_| is_on())
}

/// Call this before passing on any call that is not a copy. Returns true if the call is a sync that has been put off.
#[inline]
pub fn before(call: &Call, thread: &Thread, context: Option<Context>) -> bool {
    is_on() && before_copy(call, thread, context, Ends::Other)
}

/// The same for a copy. If it is a download that then succeeds, call [`after_download`].
pub fn before_copy(call: &Call, thread: &Thread, context: Option<Context>, ends: Ends) -> bool {
    let Some(mut state) = state() else { return false };
    let (role, stream) = (call.role(), call.stream());
    let mut facts = CallFacts {
        is_second_thread: ![0, thread.id()].contains(&DEBTOR.load(Relaxed)),
        is_second_context: context.is_some_and(|context| *state.context.get_or_insert(context.id) != context.id),
        has_stream: stream.is_some(),
        may_overlap: call.launch_attributes().any(|id| !ORDERLY_ATTRIBUTES.contains(&id)),
        is_timed: role == Role::Record && events::may_be_timed(call.arguments[0]),
        ends,
        ..CallFacts::default()
    };
    if rule::enqueues(role, &facts) && !facts.is_second_thread {
        DEBTOR.store(thread.id(), Relaxed);
    }
    let mut marks = None;
    if let (Role::Sync(scope), Some(context)) = (role, context)
        && scope != SyncScope::Event
        && state.history.has_started()
        && !facts.is_second_thread
        && !facts.is_second_context
    {
        facts.obstacle = obstacle(context);
        let is_valid = |stream: Stream| context.driver.is_capturing(stream) == Some(false);
        if facts.obstacle.is_none() && stream.is_none_or(is_valid) {
            marks = ledger::marks_for(thread, context, stream).map(|marks| (context, marks));
        }
        facts.can_be_marked = marks.is_some();
    }

    match (rule::decide(role, &facts, state.history), marks) {
        (Verdict::Pass, _) => {}
        (Verdict::Follow, _) if context.and(stream).is_some_and(|stream| state.debt.follow(stream)) => {}
        (Verdict::PutOff, Some(_)) if !settings::get().lazy_syncs => report::note_a_sync_that_could_be_put_off(),
        (Verdict::PutOff, Some((context, marks))) if state.debt.add(context, &marks) => {
            if !marks.is_empty() {
                watch::start(thread, Account { pay, stop: |thread| lock(&STATE).stop(thread) });
            }
            state.history = state.history.after_putting_off();
            // Whatever comes next follows the debt or pays it, so the sync's work is as good as finished.
            ledger::finish(thread, context, stream, false);
            return true;
        }
        (Verdict::End(reason), _) => {
            let is_the_cause = facts.obstacle.is_none();
            state.end(thread, reason, is_the_cause.then_some(call.entry));
        }
        (Verdict::Pay | Verdict::Follow | Verdict::PutOff, _) => state.pay(thread),
    }
    false
}

fn obstacle(context: Context) -> Option<Reason> {
    if context.uses_host_page_tables {
        Some(Reason::HostPageTables)
    } else if !company::is_alone() {
        Some(Reason::Company)
    } else if unseen::any() {
        Some(Reason::Unseen)
    } else if signals::has_found_a_hidden_handler() {
        Some(Reason::HiddenHandler)
    } else {
        (printing::ask(context) != Printing::No).then_some(Reason::Printing)
    }
}

/// Call this after a download that followed the debt has delivered its bytes. It began at `start`.
pub fn after_download(start: Instant) {
    if let Some(mut state) = state() {
        state.debt.cancel();
        state.note_a_wait(|history| history.after_paying(start.elapsed()));
    }
}

/// Call this after the driver has made a stream or device sync.
pub fn after_sync(call: &Call, thread: &Thread, code: Code, waited: Duration) {
    let Some(mut state) = state() else { return };
    if code != SUCCESS {
        return state.end(thread, Reason::FailedSync, Some(call.entry));
    }
    // Without `libfvm`, the user has been told that every call goes to the driver.
    if [0, thread.id()].contains(&DEBTOR.load(Relaxed)) && Libfvm::get().is_some() {
        state.note_a_wait(|history| history.after_a_sync(waited));
    }
}

/// Pays, and says whether anything was owed.
pub fn pay(thread: &Thread) -> bool {
    is_owed() && {
        lock(&STATE).pay(thread);
        true
    }
}

/// Pays, and puts no later sync off. `cause` is the call that this thread is making, if that is to blame.
pub fn end(thread: &Thread, reason: Reason, cause: Option<&'static Entry>) {
    if let Some(mut state) = state() {
        state.end(thread, reason, cause);
    }
}

impl Laziness {
    fn note_a_wait(&mut self, after: impl FnOnce(SyncHistory) -> SyncHistory) {
        let had_started = self.history.has_started();
        self.history = after(self.history);
        if had_started && !self.history.has_started() {
            report::note_a_pause_of_laziness();
        }
    }

    fn pay(&mut self, thread: &Thread) {
        let waited = self.debt.pay(thread);
        self.note_a_wait(|history| history.after_paying(waited));
    }

    fn stop(&mut self, thread: &Thread) {
        self.pay(thread);
        HAS_ENDED.store(true, SeqCst);
    }

    fn end(&mut self, thread: &Thread, reason: Reason, cause: Option<&'static Entry>) {
        self.stop(thread);
        let place = match (reason, cause) {
            (Reason::Company, _) => Cause::NewThread,
            (_, Some(entry)) => Cause::Call(&entry.name),
            (_, None) => Cause::Unknown,
        };
        report::note_end_of_laziness(explain(reason, cause), place, reason == Reason::ContextEnds);
    }
}

fn explain(reason: Reason, cause: Option<&Entry>) -> String {
    let text = match reason {
        Reason::Call(Opaque::PinnedMemory) => "the program allocated pinned memory",
        Reason::Call(Opaque::ManagedMemory) => "the program has managed memory",
        Reason::Call(Opaque::SharedMemory) => "the program shared device memory with another device or process",
        Reason::Call(Opaque::HostFunction) => "the program enqueued a host function",
        Reason::Call(Opaque::Launch | Opaque::Unknown) => {
            let name = cause.map_or("a function", |entry| &entry.name);
            return format!("the program called {name}, which fvm does not know to be safe");
        }
        Reason::Graph => "the program used a graph",
        Reason::Company => "the program started a second thread",
        Reason::SecondThread => "a second thread enqueued work",
        Reason::SecondContext => "the program used a second context or device",
        Reason::ContextEnds => "the program released or reset its context",
        Reason::Unseen => {
            let culprit = unseen::culprit().unwrap_or("some code".into());
            return format!("{} can call the driver directly, where fvm cannot see it", culprit.escape_debug());
        }
        Reason::LibcUnseen => {
            "fvm cannot see all calls of libc, as with RTLD_DEEPBIND, dlmopen(), LD_AUDIT, gprof, sigset(), \
             or times() under -fno-plt or through a pointer"
        }
        Reason::HiddenHandler if !CANNOT_JUMP.load(Relaxed) => {
            "the program uses setjmp or getcontext and can handle signals, so fvm cannot tell when a handler runs"
        }
        Reason::HiddenHandler => "a signal's handler has SA_NODEFER, as signal() gives it in strict C (try -std=gnu11)",
        Reason::HostPageTables => "kernels on this device can use any of the host's memory",
        Reason::Printing => "a kernel can print or assert, and its output could be lost (-DNDEBUG removes asserts)",
        Reason::FailedSync => "a sync failed",
    };
    text.into()
}
