//! Whether the worker, the thread whose syncs are put off, is running a signal's handler.
//!
//! A handler must not pay: it may have interrupted code that holds a lock which the driver's wait needs. The kernel
//! blocks a signal while its handler runs. The program's own changes of the mask pay first, so a signal that has been
//! blocked since the debt began means a handler. The stack would tell too, but unwinding it can hang in a handler.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A bit for each signal that was blocked when the debt began.
static BLOCKED: AtomicU64 = AtomicU64::new(0);

/// Call this on the worker when a debt begins.
pub fn note_the_mask() {
    BLOCKED.store(blocked(), Relaxed);
}

/// Call this on the worker, during a debt.
pub fn is_in_a_handler() -> bool {
    blocked() & !BLOCKED.load(Relaxed) != 0
}

fn blocked() -> u64 {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: a null set only asks. A set starts with one bit for each of Linux's 64 signals.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), set.as_mut_ptr());
        set.as_ptr().cast::<u64>().read()
    }
}
