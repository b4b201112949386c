//! The event in front of a read's kernel, which says when the stream's earlier work has finished.
//!
//! A dependent launch waits for the kernel before it, but not for the events in between. So its value can reach the
//! host some microseconds before an earlier event is done. A read on the host's stream waits for this event as well,
//! and the events of a stream finish in order. The event also tells a starved kernel from one behind running work.
//!
//! The wait costs about a microsecond. A plain launch, or a word that the stream writes for the host to poll, costs more.

use crate::device::cuda::{self, Context, Event};
use crate::error::Result;

#[derive(Default)]
pub struct Front {
    /// Taken for the first kernel, and kept for later ones.
    event: Option<(&'static Context, Event)>,
    /// Whether it has been recorded, and not yet seen done.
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
