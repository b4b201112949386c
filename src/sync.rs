//! Locks, and the primitives of the lock-free code.
//!
//! Under `--cfg loom` the primitives are loom's, so the code that loom checks is the code that ships.

#[cfg(loom)]
pub use model::*;
#[cfg(not(loom))]
pub use real::*;

use std::sync::{Mutex, MutexGuard, TryLockError};

pub use fvm_common::threads::{lock, without_cancellation};

/// As [`lock`], but `None` if another thread has it.
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Leaks the value on purpose. A pointer to it is kept, so that the host's leak checker does not report it.
pub fn keep_for_ever<T: Sync>(value: T) -> &'static T {
    static KEPT: Mutex<Vec<&'static dyn Sync>> = Mutex::new(Vec::new());
    let kept = &*Box::leak(Box::new(value));
    lock(&KEPT).push(kept);
    kept
}

#[cfg(not(loom))]
mod real {
    pub use std::sync::Arc;
    pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
    use std::time::Duration;

    use rustix::thread::futex::{self, Flags};

    pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub fn new(value: T) -> Self {
            Self(value.into())
        }

        #[inline(always)]
        pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
            access(self.0.get())
        }
    }

    /// A bare futex, since a table of parked threads, such as parking_lot's, does not survive `fork`.
    #[derive(Default)]
    pub struct Futex {
        pub word: AtomicU32,
    }

    impl Futex {
        /// Sleeps if the word is still `seen`. May return early.
        pub fn wait(&self, seen: u32, limit: Duration) {
            let _any_end_will_do = futex::wait(&self.word, Flags::PRIVATE, seen, limit.try_into().ok().as_ref());
        }

        pub fn wake_all(&self) {
            let _cannot_fail = futex::wake(&self.word, Flags::PRIVATE, i32::MAX as u32);
        }
    }
}

#[cfg(loom)]
mod model {
    use std::time::Duration;

    pub use loom::cell::UnsafeCell;
    pub use loom::sync::Arc;
    pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
    use loom::sync::{Condvar, Mutex, atomic::Ordering::Relaxed};

    /// Never times out, so that loom reports a lost wake-up as a deadlock.
    #[derive(Default)]
    pub struct Futex {
        pub word: AtomicU32,
        kernel: Mutex<()>,
        sleepers: Condvar,
    }

    impl Futex {
        pub fn wait(&self, seen: u32, _limit: Duration) {
            let kernel = self.kernel.lock().unwrap();
            if self.word.load(Relaxed) == seen {
                drop(self.sleepers.wait(kernel));
            }
        }

        pub fn wake_all(&self) {
            let _kernel = self.kernel.lock().unwrap();
            self.sleepers.notify_all();
        }
    }
}
