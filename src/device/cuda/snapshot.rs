//! A private copy of some bytes on the device, as of one point in a stream. No later write can tear it.

use super::stream::Stream;
use super::transfer;
use crate::device::memory::Source;
use crate::error::{FVM_ERR_OUT_OF_MEMORY, FVM_ERR_UNSUPPORTED, Result};

/// Dropping it frees it behind all that is on its stream by then, or leaks it if that stream is capturing.
pub struct Snapshot {
    stream: Stream,
    pub source: Source,
}

impl Snapshot {
    /// `None` if the device has no room, or no memory pools. From device memory, the copy needs a multiprocessor.
    ///
    /// # Safety
    /// `original` stays valid until the stream has passed this point.
    pub unsafe fn take(stream: &Stream, original: Source) -> Result<Option<Self>> {
        let data = match stream.allocate(original.bytes) {
            Err(error) if matches!(error.status(), FVM_ERR_OUT_OF_MEMORY | FVM_ERR_UNSUPPORTED) => return Ok(None),
            allocated => allocated?,
        };
        let snapshot = Self { stream: *stream, source: Source { data: data.cast(), ..original } };
        // SAFETY: the new memory has the original's size, and the rest is by the contract above.
        unsafe { transfer::copy_bytes(stream, data, original)? };
        Ok(Some(snapshot))
    }

    /// Makes `stream` the one that it is freed on.
    ///
    /// # Safety
    /// It is complete, and its old stream has finished with it.
    pub unsafe fn move_to(&mut self, stream: Stream) {
        self.stream = stream;
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: its users enqueue on this stream, or wait for their copies.
        let free = |_current| unsafe { self.stream.free(self.source.data.cast_mut().cast()) };
        let _nobody_to_tell = self.stream.enter().and_then(free);
    }
}
