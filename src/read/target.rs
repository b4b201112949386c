//! The CUDA stream that a read or a transfer is enqueued on, who else may use that stream, and waiting for it.

use crate::device::cuda;
use crate::error::Result;
use crate::wait::{Effort, Subject, Waiter, Watch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The host's stream. Another thread may enqueue on it at any moment.
    Shared,
    /// A stream of the VM's. During an instruction's turn, nothing else is enqueued on it.
    Own,
    /// Like `Own`, but the stream is a lane. Unrelated kernels on other streams may be filling the device.
    Beside,
}

/// The stream's context is current for as long as this is used.
#[derive(Clone, Copy)]
pub struct TargetStream<'a> {
    pub stream: &'a cuda::Stream,
    pub access: Access,
    /// The VM's stream, if there is one.
    pub subject: Option<&'a dyn Subject>,
}

impl<'a> TargetStream<'a> {
    #[inline]
    pub fn of_host(stream: &'a cuda::Stream) -> Self {
        Self { stream, access: Access::Shared, subject: None }
    }

    /// Waits until `poll` gives something, or fails.
    #[inline]
    pub fn wait<T>(self, waiter: &mut Waiter, mut poll: impl FnMut(Effort) -> Result<Option<T>>) -> Result<T> {
        let Self { stream, subject, .. } = self;
        let outcome = waiter.until(Watch { subject, ..Watch::device() }, |effort| poll(effort).transpose());
        outcome
            .map_err(|stop| stop.error(&subject.map_or_else(|| format!("the work on {stream}"), Subject::describe)))?
    }

    /// Records an event behind all that is on the stream now, and calls `wait` with it.
    pub fn with_event<T>(self, wait: impl FnOnce(cuda::Event) -> Result<T>) -> Result<T> {
        let event = self.stream.context.take_event()?;
        let outcome = self.stream.record(event).and_then(|()| wait(event));
        self.stream.context.return_events([event]);
        outcome
    }

    /// Waits for all that is on the stream now.
    pub fn barrier(self, waiter: &mut Waiter) -> Result<()> {
        self.with_event(|event| self.wait(waiter, |_| Ok(self.stream.context.is_done(event)?.then_some(()))))
    }
}
