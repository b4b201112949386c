//! Uses CUDA events to tell which of a stream's tickets have finished, and records whether its device has faulted.
//!
//! Recording the event behind a ticket is called *marking* the ticket. An event between an op and the read of its
//! result would delay that read. It is not needed either, because the arrival of the value shows that both have
//! finished. So a ticket is marked only when the next op is about to be launched, or when some thread asks about the
//! ticket.
//!
//! If the host can put its own work on the stream, every ticket is marked during its own turn. No other thread then
//! touches the native stream, which the host may be capturing or may have destroyed.
//!
//! After one failed driver call the device may still be running. Two failures in a row are taken to mean that it has
//! stopped, unless a graph capture caused them.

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
    /// The stream's first fault. Once this is set, the stream launches nothing more.
    fault: OnceLock<Error>,
    stopped: AtomicBool,
    /// The first ticket whose event could not be recorded because of a graph capture, or became part of the graph.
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

    /// Call when a driver call for this ticket has failed twice in a row.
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

    /// Records an event behind a ticket whose work has been enqueued, unless there is one already. The context must be
    /// current.
    #[inline]
    pub fn mark(&self, ticket: u64) {
        if self.needs_mark(ticket) {
            // The next op waits at this lock for a thread that is marking, so the event cannot be recorded behind that
            // op.
            let _alone = lock(&self.marking);
            if self.needs_mark(ticket) {
                self.record(ticket);
                self.marked.store(ticket, Release);
            }
        }
    }

    /// Like [`Self::mark`], for a thread that does not have the stream's turn and may have any context current.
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

    /// Asks the driver about a launched ticket, and returns `None` while it is unfinished. A fault is returned only
    /// once the ticket's work can no longer touch memory.
    pub fn poll(&self, ticket: u64) -> Option<Result<()>> {
        let lost_from = self.lost_from.load(Acquire);
        if ticket > self.marks.passed() && self.stopped.load(Acquire) {
            return Some(self.fault());
        } else if ticket >= lost_from {
            // A capture on another stream can refuse events only on the legacy stream. That handle is never destroyed,
            // so it is safe to query.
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
