//! What fvm needs in order not to disturb the host's process: detecting `fork`, keeping signals away from fvm's
//! threads, and counting cores.
//!
//! Nothing here runs when the library is loaded, and nothing takes a lock that a fork could leave held in the child.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use once_cell::race::OnceBox;

use crate::error::Result;
use crate::exit;
pub use crate::exit::this_thread;

static FORKS: AtomicU32 = AtomicU32::new(0);
static ONE_CORE: AtomicBool = AtomicBool::new(false);

/// Installs the fork handler and the panic hook. Call this before making anything that a fork or a panic could affect.
/// Calling it again does no harm.
pub fn set_up() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        exit::forget_parent();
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
    // This call takes a cgroup's quota into account. It reads files and allocates, so the answer is stored for waits to
    // use.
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

/// Identifies the process that made an object. A forked child must not touch its parent's objects, because their
/// threads are gone and their locks may be held.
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
            "{what} belongs to the parent of this forked process: a forked child can use only a VM that it has made itself, and only on the CPU"
        );
        Ok(())
    }
}

/// A static that starts afresh in a forked child, so that it can safely contain a lock.
pub struct PerProcess<T>(OnceBox<Generation<T>>);

struct Generation<T> {
    origin: Origin,
    value: T,
    child: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    #[inline]
    pub fn get(&self) -> &T {
        let new = || Box::new(Generation { origin: Origin::here(), value: T::default(), child: Self::new() });
        let mut generation = self.0.get_or_init(new);
        while !generation.origin.is_here() {
            generation = generation.child.0.get_or_init(new);
        }
        &generation.value
    }
}

/// Starts a thread that blocks the host's signals, since the host may later block them on its own threads in order to
/// collect them with `sigwait`. The signals of a fault stay unblocked, or the kernel would kill the process without
/// running the host's handler.
pub fn spawn_without_signals(
    builder: thread::Builder,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<thread::JoinHandle<()>> {
    const FAULTS: [libc::c_int; 6] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];
    // SAFETY: the sets are locals, and all zeroes are a valid set. This thread gets its own mask back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        // A thread inherits its mask, so there is no moment at which it could take a signal.
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = builder.spawn(move || {
            for fault in FAULTS {
                libc::sigdelset(&mut all, fault);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
            body();
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    }
}
