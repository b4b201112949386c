//! Lending a value to another thread, without ever waiting to get it back.
//!
//! A reader lends its instruction to a worker. If the reader gives up first, it drops its side, and whichever side is
//! dropped last drops the value. So nothing in a queue points into a caller's stack, and no reader waits for an
//! instruction to be returned.
//!
//! There is one rule. While `lent` is set, only the [`Loan`] touches the value. Otherwise only the [`Handover`] does.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{Arc, AtomicBool, UnsafeCell};

struct Shared<T> {
    lent: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: by the rule above, one thread at a time has the value.
unsafe impl<T: Send> Sync for Shared<T> {}

pub struct Handover<T>(Arc<Shared<T>>);

/// Dropping it gives the value back.
pub struct Loan<T>(Arc<Shared<T>>);

impl<T> Handover<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Shared { lent: AtomicBool::new(false), value: UnsafeCell::new(value) }))
    }

    /// `None` while the value is lent.
    #[inline]
    pub fn get(&mut self) -> Option<&mut T> {
        // Pairs with the store in `Loan::drop`.
        let lent = self.0.lent.load(Acquire);
        // SAFETY: it is not lent, and cannot be while `self` is borrowed.
        (!lent).then(|| self.0.value.with_mut(|value| unsafe { &mut *value }))
    }

    #[inline]
    pub fn lend(&mut self) -> Loan<T> {
        assert!(self.get().is_some(), "the value is lent already");
        // A relaxed store is enough, because whatever carries the loan to the other thread synchronises with it.
        self.0.lent.store(true, Relaxed);
        Loan(self.0.clone())
    }
}

impl<T> Loan<T> {
    #[inline]
    pub fn get(&mut self) -> &mut T {
        // SAFETY: it is lent to `self`, which is borrowed.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.lent.store(false, Release);
    }
}

#[cfg(all(test, loom))]
mod tests {
    use super::*;

    #[test]
    fn loom_a_returned_value_is_reused_at_once() {
        loom::model(|| {
            let mut read = Handover::new(0);
            for round in 1..=2 {
                let mut loan = read.lend();
                loom::thread::spawn(move || *loan.get() += 1);
                while read.get().is_none() {
                    loom::thread::yield_now();
                }
                assert_eq!(read.get(), Some(&mut { round }));
            }
        });
    }
}
