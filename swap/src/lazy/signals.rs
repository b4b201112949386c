//! Whether this thread is running a signal's handler.
//!
//! A handler must not pay: it may have interrupted code that holds a lock which the driver's wait needs.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

pub fn is_in_a_handler() -> bool {
    // Walking the stack takes microseconds, and more room than a handler's own stack may have. So it comes last.
    has_blocked_a_handled_signal() && (is_on_the_alternate_stack() || has_an_interrupted_frame())
}

/// The kernel blocks a signal while its handler runs. But a program may block one too, as around a checkpoint.
fn has_blocked_a_handled_signal() -> bool {
    // SAFETY: zeros are an empty set and a valid action, and a null set or action only asks.
    unsafe {
        let mut blocked = MaybeUninit::<libc::sigset_t>::zeroed().assume_init();
        let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        (1..=libc::SIGRTMAX()).any(|signal| {
            libc::sigismember(&blocked, signal) == 1
                && libc::sigaction(signal, ptr::null(), &mut action) == 0
                && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
        })
    }
}

fn is_on_the_alternate_stack() -> bool {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: a null stack only asks.
    unsafe { libc::sigaltstack(ptr::null(), &mut stack) };
    stack.ss_flags & libc::SS_ONSTACK != 0
}

fn has_an_interrupted_frame() -> bool {
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_int) -> c_int, found: *mut c_int)
        -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
    }
    /// Any result but 0 ends the walk.
    unsafe extern "C" fn visit(frame: *mut c_void, found: *mut c_int) -> c_int {
        // SAFETY: the frame is the unwinder's, and `found` is the local below.
        unsafe {
            _Unwind_GetIPInfo(frame, found);
            *found
        }
    }
    let mut found = 0;
    // SAFETY: `visit` takes that argument.
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    found != 0
}
