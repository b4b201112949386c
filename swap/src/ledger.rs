//! What the swap knows of the work on the device, and whether a read may therefore use a kernel.
//!
//! fvm's kernel needs a free multiprocessor. If another stream's kernel filled the device and waited for the host, a
//! read by kernel would deadlock where the driver's copy does not. So a read uses a kernel only while the program has
//! one thread, nothing can launch unseen, and no other stream has a kernel that may be unfinished. Loading the
//! kernel waits for the whole device, so it is loaded before a context's first work, or never.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fvm_common::settings::Transport;
use fvm_common::threads::without_cancellation;

use crate::context::Context;
use crate::driver::{PER_THREAD, SUCCESS, Stream};
use crate::libfvm::Libfvm;
use crate::thread::Thread;
use crate::unfinished::{NamedStream, StreamWork, Streams, Unfinished};
use crate::{company, lock, settings, unseen};

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    owner: 0,
    has_launched: false,
    unfinished: Unfinished::new(),
    contexts: Vec::new(),
    refusals: 0,
    has_starved: false,
});
/// Set for good once a second thread has launched, some code can work unseen, or PyTorch has been found. Nothing is
/// recorded after that, or once the program has company.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static IS_LOADING: AtomicBool = AtomicBool::new(false);
static IS_READING_BY_KERNEL: AtomicBool = AtomicBool::new(false);

struct Ledger {
    /// The thread that has launched, or before any launch the first that enqueued something. Only its streams have
    /// names here, and only its waits take a stream off the list, so no launch can slip in during such a wait.
    owner: u64,
    has_launched: bool,
    unfinished: Unfinished,
    /// The id of each context that has been met.
    contexts: Vec<u64>,
    /// Counts the times that the list has stood in the way of a kernel or of a lazy sync.
    refusals: u32,
    has_starved: bool,
}

fn is_open() -> bool {
    company::is_alone() && !IS_CLOSED.load(SeqCst)
}

fn open() -> Option<MutexGuard<'static, Ledger>> {
    is_open().then(|| lock(&LEDGER)).filter(|_| is_open())
}

/// Whether no work needs to be recorded or held back ever again.
#[inline]
pub fn is_closed() -> bool {
    !is_open() && !IS_LOADING.load(SeqCst)
}

/// No read uses a kernel after this.
pub fn close() {
    open().into_iter().for_each(Ledger::close);
}

fn owned_by(thread: &Thread) -> Option<MutexGuard<'static, Ledger>> {
    open().filter(|ledger| [0, thread.id()].contains(&ledger.owner))
}

fn named(context: Context, stream: Stream) -> NamedStream {
    NamedStream { context: context.id, stream: Some(stream) }
}

/// Waits for another thread that may in turn be waiting for this one, and says whether `is_done` came true.
fn patiently(mut is_done: impl FnMut() -> bool) -> bool {
    const PATIENCE: Duration = Duration::from_secs(5);
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        without_cancellation(|| std::thread::sleep(Duration::from_micros(50)));
    }
    true
}

/// Call this before a thread's first call in a context. Other threads' work waits until it returns.
pub fn meet(context: Context) {
    // Loading the kernel takes the loader's lock, which this thread holds if it is in a library's constructor.
    if unseen::any() || !patiently(|| !IS_LOADING.load(SeqCst)) {
        return IS_CLOSED.store(true, SeqCst);
    }
    let libfvm = Libfvm::get().filter(|_| settings::get().transport != Transport::Copy);
    let Some(mut ledger) = open().filter(|ledger| !ledger.contexts.contains(&context.id)) else { return };
    if let Some(libfvm) = libfvm.filter(|_| ledger.contexts.is_empty() || ledger.unfinished.streams().is_empty()) {
        IS_LOADING.store(true, SeqCst);
        libfvm.load_the_kernel();
        IS_LOADING.store(false, SeqCst);
    }
    ledger.contexts.push(context.id);
}

/// Call this before enqueuing `work`. `stream` is `None` if it is not known.
pub fn add(thread: &Thread, context: Option<Context>, stream: Option<Stream>, work: StreamWork) {
    let Some(mut ledger) = open().filter(|ledger| !ledger.contexts.is_empty()) else { return };
    if ledger.owner != thread.id() && (work.kernel || ledger.owner == 0) {
        if ledger.has_launched {
            return Ledger::close(ledger);
        }
        ledger.owner = thread.id();
        ledger.unfinished.lose_names(|stream| stream == PER_THREAD);
    }
    ledger.has_launched |= work.kernel;
    let stream = stream.filter(|_| ledger.owner == thread.id());
    ledger.unfinished.add(NamedStream { context: context.map_or(0, |context| context.id), stream }, work);
}

/// Call this when all the work on `stream` has finished, or on the context for `None`. `by_sync` says that the driver's
/// own sync has seen that.
pub fn finish(thread: &Thread, context: Context, stream: Option<Stream>, by_sync: bool) {
    let Some(mut ledger) = owned_by(thread) else { return };
    // With several contexts, a created stream may belong to another than the one that was current.
    let is_alone = ledger.contexts.len() == 1;
    let is_its_own = |named: NamedStream| is_alone || (named.context == context.id && named.stream <= Some(PER_THREAD));
    match stream {
        Some(stream) => ledger.unfinished.finish_stream(named(context, stream), by_sync),
        None => ledger.unfinished.finish(by_sync, is_its_own),
    }
}

/// Call this before `stream` is destroyed, or with `None` before any stream may be.
pub fn forget_stream(stream: Option<Stream>) {
    if let Some(mut ledger) = open() {
        ledger.unfinished.lose_names(|other| stream.map_or(other > PER_THREAD, |stream| stream == other));
    }
}

/// Call this once `context` is known to be dead.
pub fn forget_context(context: Context) {
    if let Some(mut ledger) = open() {
        ledger.unfinished.finish(true, |named| named.context == context.id);
        ledger.contexts.retain(|&id| id != context.id);
    }
}

/// Whether the swap is sure that the program has left nothing that could keep `stream` busy.
pub fn has_no_work_on(context: Context, stream: Stream) -> bool {
    open().is_some_and(|ledger| !ledger.unfinished.may_keep_busy(named(context, stream)) && !unseen::any())
}

/// See [`Unfinished::marks_for`]. Nothing may be unseen, and no capture may be under way.
pub fn marks_for(thread: &Thread, context: Context, stream: Option<Stream>) -> Option<Streams> {
    let mut ledger = owned_by(thread)?;
    let marks = ledger.unfinished.marks_for(stream);
    if marks.is_none() {
        ledger.note_a_refusal(context);
    }
    marks
}

impl Ledger {
    /// Launches go unrecorded after this, and must not take the device from another thread's read by kernel. So this waits
    /// for such a read, and the lock keeps all launches back meanwhile. The wait is bounded, since that read may itself
    /// be behind a kernel that waits for this thread.
    fn close(_locked: MutexGuard<Self>) {
        patiently(|| !IS_READING_BY_KERNEL.load(SeqCst));
        IS_CLOSED.store(true, SeqCst);
    }

    /// A stream that the program never syncs would stay on the list for ever, so now and then the driver is asked.
    fn note_a_refusal(&mut self, context: Context) {
        self.refusals = self.refusals.wrapping_add(1);
        if self.refusals.is_multiple_of(32) {
            let is_idle = |stream| context.driver.query_stream(stream) == SUCCESS;
            self.unfinished.finish(false, |named| named.context == context.id && named.stream.is_some_and(is_idle));
        }
    }
}

/// While this lives, its thread's read may use a kernel.
pub struct KernelRead(());

impl KernelRead {
    /// No capture may be under way.
    pub fn begin(thread: &Thread, context: Context, stream: Stream) -> Option<Self> {
        let mut ledger = open().filter(|ledger| {
            ledger.has_launched && ledger.owner == thread.id() && !ledger.has_starved && !unseen::any()
        })?;
        if ledger.unfinished.has_a_kernel_beside(named(context, stream)) {
            ledger.note_a_refusal(context);
            return None;
        }
        IS_READING_BY_KERNEL.store(true, Relaxed);
        Some(Self(()))
    }

    /// If fvm's kernel had to wait for a multiprocessor, another process is using the device, and could cost each read
    /// a time slice. So no later read uses a kernel.
    pub fn end(self, libfvm: &Libfvm, waited: Duration) {
        // `libfvm` counts no shorter wait as starved.
        const STARVED: Duration = Duration::from_micros(100);
        drop(self);
        if waited >= STARVED && libfvm.has_a_kernel_starved() {
            lock(&LEDGER).has_starved = true;
        }
    }
}

impl Drop for KernelRead {
    fn drop(&mut self) {
        IS_READING_BY_KERNEL.store(false, SeqCst);
    }
}
