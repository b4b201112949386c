//! The reader's side of a read. A [`Read`] holds one of the thread's instructions, and recycles or abandons it when it
//! is dropped.

use super::cache;
use super::handover::{Handover, Loan};
use super::pending::Reading;
use super::plan::Timing;
use super::sync_read::SyncRead;
use super::target::TargetStream;
use crate::counters::Count;
use crate::device::{Memory, Source, cuda};
use crate::error::Result;
use crate::wait::{Effort, Subject, Waiter, Watch};

/// The option is `None` only while it is being dropped.
pub struct Read(Option<Handover<SyncRead>>);

impl Read {
    /// A read in the context of `stream`, or on the CPU.
    #[inline]
    pub fn new(stream: Option<&cuda::Stream>) -> Self {
        Self(Some(cache::take(stream.map(|stream| stream.context.owner()))))
    }

    #[inline]
    fn handover(&mut self) -> &mut Handover<SyncRead> {
        self.0.as_mut().expect("the read is not being dropped")
    }

    /// The instruction. This panics while it is lent to a worker.
    #[inline]
    pub fn instruction(&mut self) -> &mut SyncRead {
        self.handover().get().expect("the instruction is not lent")
    }

    /// Lends the instruction to a worker, which launches it. Until the loan is dropped, the reader must look at neither
    /// the slot nor the event, because a reused event still reports the previous read.
    #[inline]
    pub fn lend(&mut self) -> Loan<SyncRead> {
        self.handover().lend()
    }

    /// Stages and launches the read on this thread.
    ///
    /// # Safety
    /// Each source is in the memory that it was pushed with, and `target` has the read's context.
    #[inline]
    pub unsafe fn launch(&mut self, target: Option<TargetStream>, timing: Timing, waiter: &mut Waiter) -> Result<()> {
        let instruction = self.instruction();
        instruction.stage(waiter.settings, timing)?;
        // SAFETY: by the contract above.
        unsafe { instruction.launch(target, waiter) }
    }

    /// Launches a read of `source`. Its arrival shows that all earlier work on the stream has finished.
    ///
    /// # Safety
    /// `source` is in `memory`.
    pub unsafe fn behind(target: TargetStream, source: Source, memory: Memory, waiter: &mut Waiter) -> Result<Self> {
        let mut read = Self::new(Some(target.stream));
        read.instruction().push(source, if memory == Memory::Pinned { memory } else { Memory::Remote });
        // SAFETY: by the contract above, and a copy can fetch whatever a kernel can.
        unsafe { read.launch(Some(target), Timing::Now, waiter) }.map(|()| read)
    }

    /// Waits for a launched read. `subject` is the VM's stream, if there is one.
    #[inline]
    pub fn arrival(&mut self, waiter: &mut Waiter, subject: Option<&dyn Subject>) -> Result<()> {
        let instruction = self.instruction();
        instruction.prepare_to_poll();
        // SAFETY: it was just prepared, and the waiter says when it has slept.
        let outcome = waiter.until(Watch { subject, ..Watch::device() }, |effort| unsafe { instruction.poll(effort) });
        outcome.map_err(|stop| stop.error(&subject.map_or_else(|| instruction.describe(), Subject::describe)))?
    }

    #[inline]
    pub fn bytes(&mut self) -> &[u8] {
        self.instruction().bytes()
    }

    pub fn values(&mut self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.instruction().values()
    }
}

impl Reading for Read {
    fn test(&mut self) -> Result<bool> {
        let Some(instruction) = self.handover().get() else { return Ok(false) };
        instruction.prepare_to_poll();
        // SAFETY: it was just prepared.
        Ok(unsafe { instruction.poll(Effort::Thorough) }.transpose()?.is_some())
    }

    #[inline]
    fn wait(&mut self, waiter: &mut Waiter) -> Result<()> {
        self.arrival(waiter, None)
    }
}

impl Drop for Read {
    #[inline]
    fn drop(&mut self) {
        let Some(mut handover) = self.0.take() else { return };
        match handover.get() {
            Some(instruction) => {
                instruction.reset();
                cache::keep(handover);
            }
            // The worker that has the instruction will drop it, which returns its slots to the pool.
            None => Count::ReadsAbandoned.add(1),
        }
    }
}
