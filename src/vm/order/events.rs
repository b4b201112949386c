//! Which of a CUDA stream's tickets have finished, by events along the stream, and whether its device has faulted.
//!
//! Recording the event behind a ticket is called *marking* it. An event between an op and the read of its result
//! delays that read, and is not needed, because the value's arrival shows that both have finished. So a ticket is
//! marked only when the next op is about to be launched, or when somebody asks about the ticket. If the host can put
//! work of its own on the stream, every ticket is marked in its own turn. Nobody else then touches the native stream,
//! which the host may be capturing or may have destroyed.
//!
//! One failed call may be a passing trouble, with the device still at work. Two in a row mean that it has stopped,
//! unless a capture was in the way.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};

use crate::device::cuda::{self, Marks};
use crate::error::{Error, FVM_ERR_DEVICE, Result};
use crate::sync::lock;

pub struct Events {
    pub native: cuda::Stream,
    pub marks: Marks,
    /// The last ticket that was marked, or whose marking failed. It is stored while `marking` is held.
    marked: AtomicU64,
    marking: Mutex<()>,
    /// Once set, the stream launches nothing more.
    fault: OnceLock<Error>,
    stopped: AtomicBool,
    /// The first ticket whose event a capture has refused or swallowed.
    lost_from: AtomicU64,
}

impl Events {
    pub fn new(native: cuda::Stream) -> Self {
        Self {
            native,
            marks: Marks::new(native.context),
            marked: 0.into(),
            marking: Mutex::default(),
            fault: OnceLock::new(),
            stopped: false.into(),
            lost_from: u64::MAX.into(),
        }
    }

    #[inline]
    pub fn fault(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    pub fn set_fault(&self, error: Error) {
        // The stream skips its ops from now on, so a reader must not fall back to a copy of its own.
        let _an_earlier_one_stands = self.fault.set(error.without_fallback(FVM_ERR_DEVICE));
    }

    /// Call at a ticket's second failure in a row.
    fn give_up(&self, ticket: u64, error: &Error) {
        if cuda::is_about_capture(error) {
            self.lost_from.fetch_min(ticket, Release);
        } else {
            self.stopped.store(true, Release);
        }
    }

    #[inline]
    pub fn needs_mark(&self, ticket: u64) -> bool {
        ticket > self.marked.load(Acquire) && ticket > self.marks.passed()
    }

    /// Sees that an event is behind a ticket whose work has been enqueued. The context must be current.
    #[inline]
    pub fn mark(&self, ticket: u64) {
        if self.needs_mark(ticket) {
            // The next op waits here for a thread that is marking, so that the event cannot land behind that op.
            let _alone = lock(&self.marking);
            if self.needs_mark(ticket) {
                self.record(ticket);
                self.marked.store(ticket, Release);
            }
        }
    }

    /// The same for a thread that does not have the stream's turn, and may have any context.
    pub fn mark_from_outside(&self, ticket: u64) {
        if self.needs_mark(ticket) {
            // If the context cannot be entered, recording fails too, and that notes the fault.
            let _current = self.native.context.enter().map_err(|error| self.set_fault(error));
            self.mark(ticket);
        }
    }

    #[inline]
    fn record(&self, ticket: u64) {
        let record = || self.marks.record(&self.native, ticket);
        let with_care = |()| self.native.enter().and_then(|_current| record());
        let marked = self.fault().and_then(|()| record()).map_err(|error| self.set_fault(error)).or_else(with_care);
        marked.unwrap_or_else(|error| self.give_up(ticket, &error));
    }

    /// Asks the driver about a launched ticket. A fault is given only once the ticket can touch no more memory.
    pub fn poll(&self, ticket: u64) -> Option<Result<()>> {
        let lost_from = self.lost_from.load(Acquire);
        if ticket > self.marks.passed() && self.stopped.load(Acquire) {
            return Some(self.fault());
        } else if ticket >= lost_from {
            // Another stream's capture can refuse only the legacy stream's events, and that handle is never destroyed.
            let is_at_rest = || !self.native.is_legacy() || self.native.has_stopped();
            return (self.poll(lost_from - 1).is_some() && is_at_rest()).then(|| self.fault());
        }
        match self.marks.poll(ticket).map_err(|error| self.set_fault(error)).or_else(|()| self.marks.poll(ticket)) {
            Ok(passed) => passed.then_some(Ok(())),
            Err(error) => {
                self.give_up(ticket, &error);
                self.poll(ticket)
            }
        }
    }
}
