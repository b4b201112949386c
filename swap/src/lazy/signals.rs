//! Whether the debtor, the thread whose syncs are put off, is running a signal's handler.
//!
//! A handler must not pay: it may have interrupted code that holds a lock which the driver's wait needs. The kernel
//! blocks a signal while its handler runs. The program's own changes of the mask pay first, so a signal that has been
//! blocked since the debt began means a handler. The stack would tell too, but unwinding it can hang in a handler.
//!
//! The mask could mislead, so three more rules hold.
//!
//! - If a handler changes the mask, the swap blocks two unused signals, which stay blocked until the handler returns.
//! - A handler that has `SA_NODEFER` runs without blocking its signal. It is *hidden*, and ends lazy syncs.
//! - `longjmp` and `setcontext` can leave a handler, and can block signals outside one. So once the program has set a
//!   target for such a jump, the mask is not used, and every handler counts as hidden.

use std::ffi::{CStr, c_int};
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A bit for each signal that was blocked when the debt began.
static BLOCKED: AtomicU64 = AtomicU64::new(0);

/// Whether the handlers have been looked at. Installing a hidden one clears it.
pub static ARE_HANDLERS_CHECKED: AtomicBool = AtomicBool::new(false);

/// Whether the program has not yet called `setjmp` or `getcontext`.
pub static CANNOT_JUMP: AtomicBool = AtomicBool::new(true);

/// Whether some code can install a handler by `signal`. The swap does not override that function, since libraries also
/// have variables of that name.
static CAN_HANDLE_UNSEEN: AtomicBool = AtomicBool::new(false);

/// Linux never sends the first. The second is libc's own, so it is not blocked even if the program has blocked all it can.
const UNUSED: u64 = bit(libc::SIGSTKFLT) | bit(32);

/// A thread raises these itself, and in a correct program never while libc or the driver holds a lock. Sanitizers and
/// crash reporters handle them with `SA_NODEFER`.
const CRASHES: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];

/// Whether a handler with these flags could run unnoticed.
pub fn is_hidden(signal: c_int, handler: usize, flags: c_int) -> bool {
    let is_a_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler);
    is_a_function && (!CANNOT_JUMP.load(Relaxed) || (flags & libc::SA_NODEFER != 0 && !CRASHES.contains(&signal)))
}

/// Call this with the name of each symbol that a loaded object imports.
pub fn note_an_import(name: &CStr) {
    if [c"signal", c"bsd_signal", c"ssignal"].contains(&name) {
        CAN_HANDLE_UNSEEN.store(true, Relaxed);
    }
}

/// Call this only while nothing is owed.
pub fn note_a_jump_target() {
    CANNOT_JUMP.store(false, Relaxed);
    ARE_HANDLERS_CHECKED.store(false, Relaxed);
}

/// Whether a hidden handler has been installed since the last call, or could be installed unseen.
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
    (CAN_HANDLE_UNSEEN.load(Relaxed) && !CANNOT_JUMP.load(Relaxed))
        || (!ARE_HANDLERS_CHECKED.swap(true, Relaxed) && (1..=libc::SIGRTMAX()).any(has_one))
}

/// Call this on the debtor when a debt begins.
pub fn note_the_mask() {
    BLOCKED.store(blocked(), Relaxed);
}

/// Call this on the debtor, during a debt.
pub fn is_in_a_handler() -> bool {
    CANNOT_JUMP.load(Relaxed) && blocked() & !BLOCKED.load(Relaxed) != 0
}

/// Call this in a handler, after it has changed the mask. The kernel undoes it as the handler returns.
pub fn stay_in_the_handler() {
    // SAFETY: the kernel reads a set of that size. libc's function would leave its own signal out.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &UNUSED, 0usize, size_of::<u64>()) };
}

const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn blocked() -> u64 {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: a null set only asks. A set starts with one bit for each of Linux's 64 signals.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), set.as_mut_ptr());
        set.as_ptr().cast::<u64>().read()
    }
}
