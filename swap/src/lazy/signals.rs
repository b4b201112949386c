//! Whether the worker, the thread whose syncs are put off, is running a signal's handler.
//!
//! A handler must not pay: it may have interrupted code that holds a lock which the driver's wait needs. The kernel
//! blocks a signal while its handler runs. The program's own changes of the mask pay first, so a signal that has been
//! blocked since the debt began means a handler. The stack would tell too, but unwinding it can hang in a handler.
//!
//! A handler that has `SA_NODEFER` is *hidden*: it runs without blocking its signal. Such a handler ends lazy syncs.

use std::ffi::c_int;
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A bit for each signal that was blocked when the debt began.
static BLOCKED: AtomicU64 = AtomicU64::new(0);

/// Whether the handlers have been looked at. Installing a hidden one clears it.
pub static ARE_HANDLERS_CHECKED: AtomicBool = AtomicBool::new(false);

/// A thread raises these itself, and in a correct program never while libc or the driver holds a lock. Sanitizers and
/// crash reporters handle them with `SA_NODEFER`.
const CRASHES: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];

/// Whether a handler with these flags could run unnoticed.
pub fn is_hidden(signal: c_int, handler: usize, flags: c_int) -> bool {
    flags & libc::SA_NODEFER != 0 && ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) && !CRASHES.contains(&signal)
}

/// Whether a hidden handler has been installed since the last call.
pub fn has_found_a_hidden_handler() -> bool {
    let has_one = |signal| {
        // SAFETY: zero bytes are a valid action, and stand for the default one. A null action only asks.
        let action = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        };
        is_hidden(signal, action.sa_sigaction, action.sa_flags)
    };
    !ARE_HANDLERS_CHECKED.swap(true, Relaxed) && (1..=libc::SIGRTMAX()).any(has_one)
}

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
