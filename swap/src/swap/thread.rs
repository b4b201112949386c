//! What the swap keeps for each thread. It has no destructor, so it works while the thread exits.

use std::cell::Cell;
use std::time::Instant;

use crate::context::Context;
use crate::driver::Scheduling;
use crate::function::{Call, Code, SUCCESS, Stream};
use crate::libfvm::Libfvm;
use crate::observe::{self, Wait};
use crate::pace::Credit;

pub struct Thread {
    pub is_inside: Cell<bool>,
    /// Set by a pair's copy, for the thread's very next call.
    pub pair: Cell<Option<Pair>>,
    credit: Cell<Credit>,
}

/// A blocking copy of PyTorch's, between its two calls.
#[derive(Clone, Copy)]
pub struct Pair {
    /// The sync's return address.
    pub sync: usize,
    pub epoch: usize,
    pub wait: Wait,
    pub rest: Rest,
}

/// What is left for a pair's sync to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    /// The copy was only enqueued.
    Wait,
    /// The runtime's copy has waited already, so its sync will be short.
    Confirm,
    /// The copy was a read.
    Nothing,
    /// The upload is not waited for at all.
    NoWait,
}

pub fn with<T>(run: impl FnOnce(&Thread) -> T) -> T {
    thread_local! {
        static THREAD: Thread =
            const { Thread { is_inside: Cell::new(false), pair: Cell::new(None), credit: Cell::new(Credit::NONE) } };
    }
    THREAD.with(run)
}

impl Thread {
    /// Whether `forward_gently` would do more than forward.
    pub fn has_credit(&self) -> bool {
        self.credit.get().spend().is_some()
    }

    /// Forwards a call that is sure to wait for all of `stream`, and then copies `bytes`. The runtime would spin, so
    /// after long waits fvm's waiter goes first.
    pub fn forward_gently(&self, call: &Call, stream: Stream, bytes: usize) -> Code {
        let Some(credit) = self.credit.get().spend() else { return call.forward() };
        self.credit.set(credit);
        let context = Context::current().filter(|context| context.driver.scheduling() == Some(Scheduling::Auto));
        if !context.and_then(|_| Libfvm::get()).is_some_and(|libfvm| libfvm.barrier(stream)) {
            return call.forward();
        }
        let (start, code) = (Instant::now(), call.forward());
        self.credit.set(credit.after_the_rest(start.elapsed(), bytes));
        code
    }

    /// Accounts for a wait that has ended with `code`, and returns that.
    pub fn finish(&self, wait: &Wait, code: Code) -> Code {
        if code == SUCCESS {
            let waited = wait.start.elapsed();
            self.credit.set(self.credit.get().after_waiting(waited));
            observe::tell(wait, waited);
        }
        code
    }
}
