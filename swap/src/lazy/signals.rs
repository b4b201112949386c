//! Whether the worker, the thread whose syncs are put off, is running a signal's handler.
//!
//! A handler must not pay: it may have interrupted code that holds a lock which the driver's wait needs. The sign of a
//! running handler is that its signal is newly blocked. A program may block a signal too, as around a checkpoint. So a
//! change of the mask pays, and the next debt notes the mask afresh.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Whether [`USUAL`] is still the worker's mask outside a handler. It is so throughout a debt.
pub static IS_MASK_KNOWN: AtomicBool = AtomicBool::new(false);
static USUAL: AtomicU64 = AtomicU64::new(0);

/// Call this on the worker, whenever a debt has been added.
pub fn note_the_mask() {
    if !IS_MASK_KNOWN.swap(true, Relaxed) {
        USUAL.store(blocked(), Relaxed);
    }
}

/// It may say no in a handler if nothing is owed.
pub fn is_in_a_handler() -> bool {
    let newly_blocked = if IS_MASK_KNOWN.load(Relaxed) { blocked() & !USUAL.load(Relaxed) } else { 0 };
    // SAFETY: zeros are a valid action, and a null action only asks.
    (1..=64).filter(|&signal| newly_blocked & bit(signal) != 0).any(|signal| unsafe {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
    })
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

fn blocked() -> u64 {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: a null set only asks, and zeros are an empty set.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), set.as_mut_ptr());
        (1..=64).filter(|&signal| libc::sigismember(set.as_ptr(), signal) == 1).map(bit).sum()
    }
}
