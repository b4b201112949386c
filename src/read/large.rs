//! Transfers too large for a slot.
//!
//! A download is one copy in stream order, so no later write can tear it. A copy cannot be called back, and no output
//! may be written after its call has returned. So one that goes straight to the caller starts only when nothing is
//! ahead of it:
//!
//! | way | when |
//! |---|---|
//! | staged, through a pinned buffer that can be abandoned | up to 16 KiB, or 1 MiB if the copy must not go straight |
//! | straight to the caller, once the stream is idle | it is fvm's stream, or the caller has set no deadline |
//! | straight from a snapshot, on a side stream | otherwise, and when another thread keeps the stream busy |
//!
//! A snapshot is the last resort because it needs a multiprocessor, device memory and about 15 µs.

use super::feed::{self, Feed};
use super::plan::Timing;
use super::pool::{LARGEST_BYTES, MEDIUM_BYTES};
use super::reader::Read;
use super::site::{Access, Site};
use super::slot::Slot;
use super::sources::copy_to_slot;
use crate::counters::Count;
use crate::device::cuda::{self, Snapshot, transfer};
use crate::device::{Memory, Source};
use crate::error::{Error, FVM_ERR_INVALID_ARGUMENT, Result};
use crate::wait::{Effort, Waiter};

/// A copy of this much into pageable memory blocks for as long as a wait may keep the host's lock.
const LONG_COPY_BYTES: usize = 2 << 20;

/// # Safety
/// `source` is in `memory`, and `out` is host memory with room for it.
pub unsafe fn download(site: Site, source: Source, memory: Memory, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let (context, shared) = (site.stream.context, site.access == Access::Shared);
    // Between our look at an idle stream and our copy, another thread could launch a kernel that outlasts a deadline.
    let may_go_straight = !shared || (memory != Memory::Pinned && !waiter.settings.has_deadline());
    let buffer = match source.bytes {
        _ if memory == Memory::Pinned && !shared => None,
        ..=LARGEST_BYTES if !may_go_straight => Some(Slot::take(context, source.bytes)?),
        ..=MEDIUM_BYTES => Slot::try_take(context, source.bytes)?,
        _ => None,
    };
    // SAFETY: by the contract above. A snapshot is complete once the stream has passed it.
    unsafe {
        if let Some(mut buffer) = buffer {
            return staged(site, &mut buffer, source, memory, out, waiter);
        }
        if may_go_straight && (wait_until_idle(site, waiter)? || !shared) {
            return straight(site, source, memory, out, waiter);
        }
        Feed::with(site, Timing::Now, |feed| feed.admit(1, waiter))?;
        let snapshot = Snapshot::take(site.stream, source)?;
        site.barrier(waiter).inspect_err(|_| feed::count_abandoned(site.stream, 0))?;
        match &snapshot {
            Some(snapshot) => {
                let side = cuda::Stream::side(context)?;
                let _current = side.enter()?;
                straight(Site { stream: &side, ..site }, snapshot.source, Memory::Device, out, waiter)
            }
            None => straight(site, source, memory, out, waiter),
        }
    }
}

/// Waits for all that is on the stream now. Returns whether nothing has come behind that meanwhile.
fn wait_until_idle(site: Site, waiter: &mut Waiter) -> Result<bool> {
    let stream = site.stream;
    if stream.is_idle()? {
        return Ok(true);
    }
    site.with_event(|event| {
        site.wait(waiter, |effort| {
            let passed = effort == Effort::Thorough && stream.context.is_done(event)?;
            // The stream is entered again, since a hook or another thread may have reset it or begun a capture.
            let _current = stream.enter()?;
            Ok(if stream.is_idle()? { Some(true) } else { passed.then_some(false) })
        })
    })
}

/// # Safety
/// As for [`download`], and `buffer` is free and has room too.
unsafe fn staged(
    site: Site,
    buffer: &mut Slot,
    source: Source,
    memory: Memory,
    out: *mut u8,
    waiter: &mut Waiter,
) -> Result<()> {
    // SAFETY: by the contract above.
    let copied = Feed::with(site, Timing::Now, |feed| unsafe {
        feed.admit(1, waiter)?;
        copy_to_slot(site, buffer.data(), source, memory, waiter)
    });
    if copied.as_ref().is_err_and(Error::ended_a_wait) {
        return copied;
    }
    // The arrival of a small read behind the copy shows 2 µs sooner than an event that the copy is done.
    // SAFETY: the byte is the source's first.
    let arrived = copied.and_then(|()| unsafe { Read::behind(site, Source { bytes: 1, ..source }, memory, waiter) });
    if arrived.is_err() {
        let _has_an_error_already = buffer.seal(site.stream);
        feed::count_abandoned(site.stream, buffer.capacity());
        return arrived;
    }
    // SAFETY: the device has filled the buffer, and the rest is by the contract above.
    unsafe { out.copy_from_nonoverlapping(buffer.data(), source.bytes) };
    Ok(())
}

/// Copies to `out`, and waits for that whatever the timeout and the cancel check say.
///
/// # Safety
/// As for [`download`], and the stream has finished writing the source.
unsafe fn straight(site: Site, source: Source, memory: Memory, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let stream = site.stream;
    if source.bytes >= LONG_COPY_BYTES {
        waiter.hooks.release_lock();
    }
    if memory == Memory::Pinned {
        // SAFETY: by the contract above.
        unsafe { out.copy_from(source.data.cast(), source.bytes) };
        Count::ReadsSynced.add(1);
        return Ok(());
    }
    // SAFETY: by the contract above, and this does not return while the copy may be running.
    match unsafe { transfer::copy_to_host(stream, out, source) } {
        // The driver refuses an `out` of which only a part is pinned.
        Err(error) if error.status() == FVM_ERR_INVALID_ARGUMENT => {
            // SAFETY: by the contract above.
            return unsafe { in_pieces(site, source, out, waiter) };
        }
        copied => copied?,
    }
    let wait_for = |event| {
        let mut done = Ok(false);
        waiter.until_regardless(|| {
            done = stream.context.is_done(event);
            !matches!(done, Ok(false))
        });
        done.map(drop)
    };
    // A copy into pageable memory has finished by now, and an event would only add its own delay.
    let finished = stream.is_idle().and_then(|idle| if idle { Ok(()) } else { site.with_event(wait_for) });
    finished.map(|()| Count::ReadsSynced.add(1)).inspect_err(|_| waiter.until_regardless(|| stream.has_stopped()))
}

/// # Safety
/// As for [`download`], from device memory.
#[cold]
unsafe fn in_pieces(site: Site, source: Source, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let mut buffer = Slot::take(site.stream.context, source.bytes)?;
    source.pieces(buffer.capacity()).try_for_each(|piece| {
        // SAFETY: the piece is inside the source, the buffer and `out`.
        unsafe {
            staged(site, &mut buffer, piece, Memory::Device, out.add(piece.data.addr() - source.data.addr()), waiter)
        }
    })
}

/// Goes through a pinned buffer, piece by piece: the driver's own staging would block where no timeout reaches.
/// `source` may be reused when this returns.
///
/// # Safety
/// `source` is pageable host memory, and `dst` as much device memory.
pub unsafe fn upload(site: Site, dst: *mut u8, source: Source, waiter: &mut Waiter) -> Result<()> {
    let mut buffer = Slot::take(site.stream.context, source.bytes)?;
    for Source { data, bytes } in source.pieces(buffer.capacity()) {
        // SAFETY: the piece is inside the source, the buffer and `dst`, and the buffer is free.
        unsafe {
            buffer.data().copy_from_nonoverlapping(data.cast(), bytes);
            let dst = dst.wrapping_add(data.addr() - source.data.addr());
            transfer::copy_from_host(site.stream, dst, Source { data: buffer.data().cast(), bytes })?;
        }
        buffer.seal(site.stream)?;
        site.wait(waiter, |_| Ok(buffer.finish()?.then_some(())))?;
    }
    Ok(())
}
