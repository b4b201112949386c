//! The event in front of a read's kernel, which says when the stream's earlier work has finished.
//!
//! A programmatic dependent launch waits for the previous kernel, but not for the events in between. So its value can
//! reach the host some microseconds before an earlier event has completed. A read on the host's stream therefore waits
//! for this event too, and a stream's events complete in order. The event also shows whether a late kernel is behind
//! running work or has found no free multiprocessor.
//!
//! The wait costs about a microsecond. The alternatives cost more: a plain launch, or having the stream write a word
//! that the host polls.

use crate::device::cuda::{self, Context, Event};
use crate::error::Result;

#[derive(Default)]
pub struct Front {
    /// Taken for the first kernel, and kept for later ones.
    event: Option<(&'static Context, Event)>,
    /// Whether the event has been recorded, and has not yet been seen to complete.
    is_outstanding: bool,
}

impl Front {
    /// Call before launching a kernel.
    pub fn record(&mut self, stream: &cuda::Stream) -> Result<()> {
        let context = stream.context.owner();
        let event = self.event.map_or_else(|| context.take_event().map(|event| (context, event)), Ok)?;
        self.is_outstanding = true;
        stream.record(self.event.insert(event).1)
    }

    #[inline]
    pub fn is_done(&mut self) -> Result<bool> {
        if let (true, Some((context, event))) = (self.is_outstanding, self.event) {
            self.is_outstanding = !context.is_done(event)?;
        }
        Ok(!self.is_outstanding)
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        if let Some((context, event)) = self.event {
            context.return_events([event]);
        }
    }
}
