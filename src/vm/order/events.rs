//! Which of a CUDA stream's tickets have finished, by an event behind each, and whether its device has faulted.
//!
//! Only the instruction whose turn it is touches the native stream. Everybody else asks events, which stay valid after
//! the host has destroyed a stream of its own.
//!
//! One failed call may be a passing trouble, with the device still at work. Two in a row mean that it has stopped.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::device::cuda::{self, Marks};
use crate::error::{Error, Result};

/// The most unfinished instructions on a stream. With the one or two launches of a usual op, the wait for the device
/// is then fvm's own, which a timeout can end, and not a call into the driver's full queue.
pub(super) const IN_FLIGHT: u64 = 256;

pub struct Events {
    pub native: cuda::Stream,
    pub marks: Marks,
    /// Once set, the stream launches nothing more.
    fault: OnceLock<Error>,
    stopped: AtomicBool,
}

impl Events {
    pub fn new(native: cuda::Stream) -> Self {
        Self { native, marks: Marks::new(native.context), fault: OnceLock::new(), stopped: AtomicBool::new(false) }
    }

    #[inline]
    pub fn fault(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    pub fn set_fault(&self, error: Error) {
        let _an_earlier_one_stands = self.fault.set(error);
    }

    /// Call once the stream can touch no more memory, and has a fault.
    pub fn set_stopped(&self) {
        self.stopped.store(true, Release);
    }

    /// The ticket that must finish before `ticket` can be launched, if it is not known to have.
    #[inline]
    pub fn blocker(&self, ticket: u64) -> Option<u64> {
        Some(ticket.saturating_sub(IN_FLIGHT)).filter(|&earlier| earlier > self.marks.passed() && self.fault().is_ok())
    }

    /// Records the event behind a ticket, in its turn.
    #[inline]
    pub fn mark(&self, ticket: u64) {
        let record = || self.marks.record(&self.native, ticket);
        let with_care = || self.native.context.enter().and_then(|_current| record());
        if self.fault().and_then(|()| record()).map_err(|error| self.set_fault(error)).is_err() && with_care().is_err()
        {
            self.set_stopped();
        }
    }

    /// Asks the driver about a launched ticket. A fault is given only once the ticket can touch no more memory.
    pub fn poll(&self, ticket: u64) -> Option<Result<()>> {
        if ticket > self.marks.passed() && self.stopped.load(Acquire) {
            return Some(self.fault());
        }
        match self.marks.poll(ticket).map_err(|error| self.set_fault(error)).or_else(|()| self.marks.poll(ticket)) {
            Ok(passed) => passed.then_some(Ok(())),
            Err(error) => {
                self.set_stopped();
                Some(Err(error))
            }
        }
    }
}
