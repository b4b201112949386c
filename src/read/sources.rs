//! The list of memory ranges that a read fetches, and enqueuing the copies or the kernel that fetch them.

use smallvec::SmallVec;

use super::feed::Feed;
use super::pool::SLOT_BYTES;
use super::target::{Access, TargetStream};
use crate::device::cuda::{GATHER_PIECE_BYTES, GATHER_PIECES, Launch, Snapshot, transfer};
use crate::device::{Memory, Source};
use crate::error::Result;
use crate::wait::Waiter;

#[derive(Default)]
pub struct Sources {
    list: SmallVec<[Source; 2]>,
    memories: SmallVec<[Memory; 8]>,
    bytes: usize,
}

impl Sources {
    #[inline]
    pub fn push(&mut self, source: Source, memory: Memory) {
        self.list.push(source);
        self.memories.push(memory);
        self.bytes += source.bytes;
    }

    #[inline]
    pub fn clear(&mut self) {
        self.list.clear();
        self.memories.clear();
        self.bytes = 0;
    }

    #[inline]
    pub fn list(&self) -> &[Source] {
        &self.list
    }

    /// The total size of the values, which lie back to back in the slot.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the kernel can fetch all the sources. One GPU thread copies each piece, so large sources are better left
    /// to a copy.
    #[inline]
    pub fn suit_a_kernel(&self) -> bool {
        let largest = if self.list.len() == 1 { SLOT_BYTES } else { GATHER_PIECE_BYTES };
        self.iter().all(|(source, memory, _)| memory == Memory::Device && source.bytes <= largest)
    }

    /// Each source, with its kind of memory and its offset in the slot.
    #[inline]
    fn iter(&self) -> impl Iterator<Item = (Source, Memory, usize)> {
        self.list.iter().zip(&self.memories).scan(0, |end, (&source, &memory)| {
            *end += source.bytes;
            Some((source, memory, *end - source.bytes))
        })
    }

    /// # Safety
    /// The sources are host memory, and `dst` has room for them all.
    #[inline]
    pub unsafe fn load(&self, dst: *mut u8) {
        // SAFETY: by the contract above.
        self.iter()
            .for_each(|(from, _, at)| unsafe { dst.add(at).copy_from_nonoverlapping(from.data.cast(), from.bytes) });
    }

    /// # Safety
    /// Each source is in the memory that it was pushed with, and `slot` is pinned memory with room for them all.
    #[inline]
    pub unsafe fn copy(&self, target: TargetStream, slot: *mut u8, feed: &mut Feed, waiter: &mut Waiter) -> Result<()> {
        self.iter().filter(|(source, ..)| source.bytes != 0).try_for_each(|(source, memory, at)| {
            feed.admit(1, waiter)?;
            // SAFETY: by the contract above.
            unsafe { copy_to_slot(target, slot.add(at), source, memory, waiter) }
        })
    }

    /// Enqueues the kernel. Unless `mirror` is 0, it also writes the complement of each byte `mirror` bytes further on.
    ///
    /// # Safety
    /// They suit a kernel, which is loaded, and `slot` is pinned memory with room for all that.
    pub unsafe fn gather(
        &self,
        target: TargetStream,
        launch: Launch,
        (mut slot, mirror): (*mut u8, usize),
        feed: &mut Feed,
        waiter: &mut Waiter,
    ) -> Result<()> {
        let gather = target.stream.context.gather().expect("the kernel is loaded");
        for sources in self.list.chunks(GATHER_PIECES) {
            feed.admit(1, waiter)?;
            // SAFETY: by the contract above.
            unsafe { gather.launch(target.stream.handle(), launch, sources, slot, mirror)? };
            slot = slot.wrapping_add(sources.iter().map(|source| source.bytes).sum());
        }
        Ok(())
    }
}

/// Enqueues one copy in stream order.
///
/// # Safety
/// `source` is in `memory`, and `slot` is pinned memory with room for it.
#[inline]
pub unsafe fn copy_to_slot(
    target: TargetStream,
    slot: *mut u8,
    source: Source,
    memory: Memory,
    waiter: &mut Waiter,
) -> Result<()> {
    // SAFETY: by the contract above.
    unsafe {
        if memory != Memory::Pinned {
            return transfer::copy_to_pinned(target.stream, slot, source);
        }
        // The driver would copy from host to host on the CPU, while later work might be writing the source. So the
        // bytes go through a snapshot on the device.
        let is_shared = target.access == Access::Shared;
        match if is_shared {
            Some(Snapshot::require(target.stream, source)?)
        } else {
            Snapshot::take(target.stream, source)?
        } {
            Some(snapshot) => transfer::copy_to_pinned(target.stream, slot, snapshot.source),
            // Nothing else is enqueued on a stream of the VM's own during this read's turn.
            None => {
                target.barrier(waiter)?;
                target.stream.enter().map(|_current| slot.copy_from_nonoverlapping(source.data.cast(), source.bytes))
            }
        }
    }
}
