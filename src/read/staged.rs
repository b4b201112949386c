//! Transfers too large for a slot. They go piece by piece through one pinned buffer, waiting for each piece's event.
//!
//! The driver could stage pageable memory itself, but it would block where no timeout reaches.
//! Each function needs the stream's context to be current. `subject` is the VM's stream, if there is one.

use super::pool::Pool;
use super::slot::Slot;
use crate::device::{Memory, Source, cuda};
use crate::error::Result;
use crate::wait::{Subject, Waiter, Watch};

/// Waits for all that is on the stream now.
pub fn barrier(stream: &cuda::Stream, waiter: &mut Waiter, subject: Option<&dyn Subject>) -> Result<()> {
    finish(&mut Pool::of(stream.context, 0).take()?, stream, 0, waiter, subject, |_| {})
}

/// # Safety
/// `source` is in `memory`, and `out` is host memory with room for it.
pub unsafe fn download(
    stream: &cuda::Stream,
    source: Source,
    memory: Memory,
    out: *mut u8,
    waiter: &mut Waiter,
    subject: Option<&dyn Subject>,
) -> Result<()> {
    if memory == Memory::Pinned {
        barrier(stream, waiter, subject)?;
        // SAFETY: by the contract above, and the stream has finished writing it.
        unsafe { out.copy_from(source.data.cast(), source.bytes) };
        return Ok(());
    }
    let mut slot = Pool::of(stream.context, source.bytes).take()?;
    for (offset, bytes) in pieces(source.bytes, slot.capacity()) {
        // SAFETY: the piece is inside the source, the slot and `out`.
        unsafe {
            stream.copy_to_host(slot.data(), Source { data: source.data.wrapping_byte_add(offset), bytes })?;
            finish(&mut slot, stream, bytes, waiter, subject, |piece| {
                out.add(offset).copy_from_nonoverlapping(piece, bytes)
            })?;
        }
    }
    Ok(())
}

/// `src` may be reused when this returns.
///
/// # Safety
/// `dst` is `bytes` of device memory, and `src` as many of pageable host memory.
pub unsafe fn upload(
    stream: &cuda::Stream,
    dst: *mut u8,
    src: *const u8,
    bytes: usize,
    waiter: &mut Waiter,
    subject: Option<&dyn Subject>,
) -> Result<()> {
    let mut slot = Pool::of(stream.context, bytes).take()?;
    for (offset, bytes) in pieces(bytes, slot.capacity()) {
        // SAFETY: the piece is inside `src`, the slot and `dst`, and the slot is free.
        let copied = unsafe {
            slot.data().copy_from_nonoverlapping(src.add(offset), bytes);
            stream.copy_from_host(dst.wrapping_add(offset), slot.data(), bytes)
        };
        // Even if the copy was refused: finishing is what refills the slot.
        finish(&mut slot, stream, bytes, waiter, subject, |_| {}).and(copied)?;
    }
    Ok(())
}

fn pieces(total: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..total).step_by(most).map(move |offset| (offset, most.min(total - offset)))
}

/// Seals the slot, and waits until `take` has seen it.
fn finish(
    slot: &mut Slot,
    stream: &cuda::Stream,
    bytes: usize,
    waiter: &mut Waiter,
    subject: Option<&dyn Subject>,
    take: impl Fn(*const u8),
) -> Result<()> {
    slot.seal(stream, bytes)?;
    let done = waiter
        .until(Watch { subject, ..Watch::device() }, |_| slot.finish(&take).map(|done| done.then_some(())).transpose());
    done.map_err(|stop| stop.error(&subject.map_or_else(|| format!("the work on {stream}"), Subject::describe)))?
}
