//! Transfers too large for a slot.
//!
//! A download is one copy in stream order, so no later write can tear it. A copy cannot be called back, and no output
//! may be written after its call has returned. So one that goes straight to the caller starts only when nothing is
//! ahead of it:
//!
//! | way | when |
//! |---|---|
//! | staged, through a pinned buffer that can be abandoned | up to 16 KiB; to 1 MiB into pageable memory or with a deadline |
//! | straight to the caller | the stream is idle, or becomes so for a read with no deadline |
//! | the same at once, into pinned memory | the caller has asked for no timeout at all |
//!
//! Otherwise the stream is busy, and the read has a deadline or another thread keeps the stream busy. It then needs
//! room for a whole copy of the source. A snapshot on the device takes only about 15 µs, but the driver makes it with a
//! kernel, which can deadlock beside one that fills the device. Pinned memory has no such hazard, but is never freed.
//!
//! | way | when |
//! |---|---|
//! | straight from a snapshot, on a side stream | the program has allowed kernels |
//! | staged | otherwise, up to 16 MiB |
//! | straight to the caller, behind the other thread's work, as a plain copy would | otherwise |

use super::feed::{self, Feed};
use super::plan::Timing;
use super::pool::{LARGEST_BYTES, LARGEST_DOWNLOAD_BYTES, MEDIUM_BYTES, Pool};
use super::reader::Read;
use super::site::{Access, Site};
use super::slot::Slot;
use super::sources::copy_to_slot;
use crate::config::Route;
use crate::counters::Count;
use crate::device::cpu::Buffer;
use crate::device::cuda::{self, Locator, Snapshot, transfer};
use crate::device::{Memory, Source};
use crate::error::{Error, FVM_ERR_CAPTURING, FVM_ERR_INVALID_ARGUMENT, Result};
use crate::wait::{Effort, Waiter};

/// A copy of this much into pageable memory blocks for as long as a wait may keep the host's lock.
const LONG_COPY_BYTES: usize = 2 << 20;
/// A read with a deadline that is too large to stage waits this many times for a stream that another thread keeps
/// busy. Work that is stuck then ends it with a timeout. Only behind work that keeps finishing does it copy regardless.
const WAITS_FOR_IDLE: usize = 8;

/// # Safety
/// `source` is in `memory`, and `out` is host memory with room for it.
pub unsafe fn download(site: Site, source: Source, memory: Memory, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let (context, shared) = (site.stream.context, site.access == Access::Shared);
    // Another thread's work may come while we wait for an idle stream: a deadline must not wait for it, and nothing
    // orders it behind the CPU's copy of pinned memory.
    let has_deadline = waiter.settings.has_deadline();
    // The snapshot of pinned memory is an upload, which needs no multiprocessor.
    let may_take_snapshot = memory == Memory::Pinned || context.gather().is_some();
    let has_room = may_take_snapshot || source.bytes <= LARGEST_DOWNLOAD_BYTES;
    let keeps_its_place = shared && has_room && (memory == Memory::Pinned || has_deadline);
    let buffer = match source.bytes {
        _ if memory == Memory::Pinned && !shared => None,
        ..=LARGEST_BYTES if keeps_its_place => Some(Slot::take(context, source.bytes)?),
        ..=MEDIUM_BYTES => Slot::try_take(context, source.bytes)?,
        // The driver would stage it too, and more slowly.
        ..=LARGEST_BYTES if Locator::new(context).is_pageable(out)? => Slot::try_take(context, source.bytes)?,
        _ => None,
    };
    // SAFETY: by the contract above. A snapshot is complete once the stream has passed it.
    unsafe {
        if let Some(mut buffer) = buffer {
            return staged(site, &mut buffer, source, memory, out, waiter);
        }
        if memory != Memory::Pinned && waiter.settings.never_ends_a_wait() && !Locator::new(context).is_pageable(out)? {
            Feed::with(site, Timing::Now, |feed| feed.admit(1, waiter))?;
            return straight(site, source, memory, out, waiter);
        }
        if !(shared && memory == Memory::Pinned) && is_idle_soon(site, waiter)? {
            return straight(site, source, memory, out, waiter);
        }
        let waits = if keeps_its_place {
            0
        } else if has_deadline {
            WAITS_FOR_IDLE
        } else {
            1
        };
        for _ in 0..waits {
            site.barrier(waiter)?;
            match site.stream.enter().and_then(|_current| site.stream.is_idle()) {
                // A capture has begun meanwhile, so nothing more runs there.
                Err(error) if error.status() == FVM_ERR_CAPTURING => return beside(site, source, memory, out, waiter),
                Ok(false) if shared => {}
                idle => return idle.and_then(|_| straight(site, source, memory, out, waiter)),
            }
        }
        if has_room && !may_take_snapshot {
            let mut buffer = Slot::take_from(Pool::fitting(context, source.bytes)?)?;
            return staged(site, &mut buffer, source, memory, out, waiter);
        }
        Feed::with(site, Timing::Now, |feed| feed.admit(1, waiter))?;
        // Without a snapshot, device memory is still fetched by one copy in stream order, but pinned memory by the CPU.
        let snapshot = match memory {
            Memory::Pinned if shared => Some(Snapshot::require(site.stream, source)?),
            _ if may_take_snapshot => Snapshot::take(site.stream, source)?,
            _ => None,
        };
        site.barrier(waiter).inspect_err(|_| feed::count_abandoned(site.stream, 0))?;
        let Some(mut snapshot) = snapshot else {
            return site.stream.enter().and_then(|_current| straight(site, source, memory, out, waiter));
        };
        snapshot.move_to(cuda::Stream::side(context)?);
        beside(site, snapshot.source, Memory::Device, out, waiter)
    }
}

/// Asks the stream for a few microseconds, since an event would delay the end of so short a wait.
fn is_idle_soon(site: Site, waiter: &mut Waiter) -> Result<bool> {
    site.wait(waiter, |effort| match effort {
        Effort::Quick => Ok(site.stream.is_idle()?.then_some(true)),
        _ => site.stream.enter().map(|_current| Some(false)),
    })
}

/// # Safety
/// As for [`straight`].
unsafe fn beside(site: Site, source: Source, memory: Memory, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let side = cuda::Stream::side(site.stream.context)?;
    let _current = side.enter()?;
    // SAFETY: by the contract above.
    unsafe { straight(Site { stream: &side, ..site }, source, memory, out, waiter) }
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
    let behind = copied.and_then(|()| unsafe { Read::behind(site, Source { bytes: 1, ..source }, memory, waiter) });
    let sealed = buffer.seal_if_possible(site.stream);
    let arrived = behind.and_then(|mut read| sealed.and_then(|()| read.arrival(waiter, site.subject)));
    arrived.inspect_err(|_| feed::count_abandoned(site.stream, buffer.capacity()))?;
    // SAFETY: the device has filled the buffer, and the rest is by the contract above.
    unsafe {
        buffer.set_free();
        out.copy_from_nonoverlapping(buffer.data(), source.bytes);
    }
    Ok(())
}

/// Copies to `out`, and waits for that whatever the timeout and the cancel check say.
///
/// # Safety
/// As for [`download`], and the stream has finished writing a source in pinned memory.
unsafe fn straight(site: Site, source: Source, memory: Memory, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let stream = site.stream;
    if source.bytes >= LONG_COPY_BYTES {
        waiter.hooks.release_lock();
        stream.context.check_alive()?;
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
            return unsafe { through_heap(site, source, out, waiter) };
        }
        copied => copied?,
    }
    finish_copy(site, out, waiter)
}

/// Waits for the copy to `out` that has just been enqueued, whatever happens.
fn finish_copy(site: Site, out: *const u8, waiter: &mut Waiter) -> Result<()> {
    let stream = site.stream;
    // Where reads are polled, a copy into pageable memory has finished when its call returns. An event behind it could
    // land behind another thread's work too.
    let polls = waiter.settings.route.unwrap_or(stream.context.default_route) == Route::Poll;
    let is_done = if polls { Locator::new(stream.context).is_pageable(out) } else { Ok(false) };
    let wait_for = |event| {
        let mut done = Ok(false);
        waiter.until_regardless(|| {
            done = stream.context.is_done(event);
            !matches!(done, Ok(false))
        });
        done.map(drop)
    };
    let finished = is_done.and_then(|is_done| if is_done { Ok(()) } else { site.with_event(wait_for) });
    finished.map(|()| Count::ReadsSynced.add(1)).inspect_err(|_| waiter.until_regardless(|| stream.has_stopped()))
}

/// Makes the one copy into memory that is all pageable, since a copy for each part of `out` could be torn.
///
/// # Safety
/// As for [`download`], from device memory.
#[cold]
unsafe fn through_heap(site: Site, source: Source, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let buffer = Buffer::new(source.bytes)?;
    // SAFETY: by the contract above, and the buffer has the source's size and outlives the copy.
    unsafe {
        transfer::copy_to_host(site.stream, buffer.data(), source)?;
        finish_copy(site, buffer.data(), waiter)?;
        out.copy_from_nonoverlapping(buffer.data(), source.bytes);
    }
    Ok(())
}

/// Goes through a pinned buffer, piece by piece: the driver's own staging would block where no timeout reaches.
/// `source` may be reused when this returns.
///
/// # Safety
/// `source` is pageable host memory, and `dst` as much device memory.
pub unsafe fn upload(site: Site, dst: *mut u8, source: Source, waiter: &mut Waiter) -> Result<()> {
    let mut buffer = Slot::take(site.stream.context, source.bytes)?;
    for Source { data, bytes } in source.pieces(buffer.capacity()) {
        let _current = site.stream.enter()?;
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
