//! What it takes to run on a thread of the host's, which may be cancelled, or be exiting.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex, and ignores its poisoning. The panic has been reported already, and must not spread.
///
/// Every lock that a thread may block on is a `std` mutex. The first wait for a parking_lot mutex registers a thread
/// destructor. If that happens inside the destructor of a pthread key, it never runs, and its memory leaks.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with thread cancellation disabled. A `pthread_cancel` takes effect at the thread's next cancellation
/// point afterwards. `work` must not unwind.
///
/// A sleep, a driver call and a callback of the host's may each be a cancellation point. Cancelling there would unwind
/// through Rust's frames. That crashes, or leaves locks held and the device writing to a stack that no longer exists.
#[inline(always)]
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    // The libc crate does not declare it for Linux.
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    }
    let mut hosts = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut hosts);
    let result = work();
    pthread_setcancelstate(hosts, &mut 0);
    result
}
