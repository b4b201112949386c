//! Downloads and uploads that are too large for a slot.
//!
//! A download is a single copy in stream order, so no later write can tear it. A copy cannot be cancelled, and fvm
//! must not write to the caller's memory after the call has returned. So a copy that goes straight to the caller
//! starts only when nothing is ahead of it on the stream. A *deadline* here is a cancel check or a short timeout.
//!
//! | way | when |
//! |---|---|
//! | staged, through a pinned buffer that can be abandoned | up to 16 KiB; to 1 MiB into pageable memory or with a deadline |
//! | straight to the caller | the stream is idle, or becomes so for a read with no deadline |
//! | straight to the caller without waiting, into pinned memory | the caller has asked for no timeout at all |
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
use super::slot::Slot;
use super::sources::copy_to_slot;
use super::target::{Access, TargetStream};
use crate::config::Route;
use crate::counters::Count;
use crate::device::cpu::Buffer;
use crate::device::cuda::{self, Locator, Snapshot, transfer};
use crate::device::{Memory, Source};
use crate::error::{Error, FVM_ERR_CAPTURING, FVM_ERR_INVALID_ARGUMENT, Result};
use crate::wait::{Effort, Waiter};

/// A copy of this many bytes into pageable memory blocks for as long as a wait may keep the host's lock, so the lock is
/// released first.
const LONG_COPY_BYTES: usize = 2 << 20;
/// A read with a deadline that is too large to stage waits this many times for a stream that another thread keeps
/// busy. Work that is stuck then ends it with a timeout. Only behind work that keeps finishing does it copy regardless.
const WAITS_FOR_IDLE: usize = 8;

/// # Safety
/// `source` is in `memory`, and `out` is host memory with room for it.
pub unsafe fn download(
    target: TargetStream,
    source: Source,
    memory: Memory,
    out: *mut u8,
    waiter: &mut Waiter,
) -> Result<()> {
    let (context, shared) = (target.stream.context, target.access == Access::Shared);
    // Another thread may enqueue more work while this read waits for the stream to become idle. A read with a deadline
    // should not wait for that work, and nothing would order that work behind the CPU's copy of pinned memory. So those
    // reads take their place in the stream now.
    let has_deadline = waiter.settings.has_deadline();
    // The snapshot of pinned memory is an upload, which needs no multiprocessor.
    let may_take_snapshot = memory == Memory::Pinned || context.gather().is_some();
    let has_room = may_take_snapshot || source.bytes <= LARGEST_DOWNLOAD_BYTES;
    let keeps_its_place = shared && has_room && (memory == Memory::Pinned || has_deadline);
    let buffer = match source.bytes {
        _ if memory == Memory::Pinned && !shared => None,
        ..=LARGEST_BYTES if keeps_its_place => Some(Slot::take(context, source.bytes)?),
        ..=MEDIUM_BYTES => Slot::try_take(context, source.bytes)?,
        // The driver would stage a copy into pageable memory too, and more slowly.
        ..=LARGEST_BYTES if Locator::new(context).is_pageable(out)? => Slot::try_take(context, source.bytes)?,
        _ => None,
    };
    // SAFETY: by the contract above. A snapshot is complete once the stream has passed it.
    unsafe {
        if let Some(mut buffer) = buffer {
            return staged(target, &mut buffer, source, memory, out, waiter);
        }
        if memory != Memory::Pinned && waiter.settings.never_ends_a_wait() && !Locator::new(context).is_pageable(out)? {
            Feed::with(target, Timing::Now, |feed| feed.admit(1, waiter))?;
            return straight(target, source, memory, out, waiter);
        }
        if !(shared && memory == Memory::Pinned) && is_idle_soon(target, waiter)? {
            return straight(target, source, memory, out, waiter);
        }
        let waits = if keeps_its_place {
            0
        } else if has_deadline {
            WAITS_FOR_IDLE
        } else {
            1
        };
        for _ in 0..waits {
            target.barrier(waiter)?;
            match target.stream.enter().and_then(|_current| target.stream.is_idle()) {
                // A graph capture has begun meanwhile, so nothing more runs on that stream.
                Err(error) if error.status() == FVM_ERR_CAPTURING => {
                    return beside(target, source, memory, out, waiter);
                }
                Ok(false) if shared => {}
                idle => return idle.and_then(|_| straight(target, source, memory, out, waiter)),
            }
        }
        if has_room && !may_take_snapshot {
            let mut buffer = Slot::take_from(Pool::fitting(context, source.bytes)?)?;
            return staged(target, &mut buffer, source, memory, out, waiter);
        }
        Feed::with(target, Timing::Now, |feed| feed.admit(1, waiter))?;
        // Without a snapshot, device memory is still read by one copy in stream order. Pinned memory would be copied by
        // the CPU, which later work could tear.
        let snapshot = match memory {
            Memory::Pinned if shared => Some(Snapshot::require(target.stream, source)?),
            _ if may_take_snapshot => Snapshot::take(target.stream, source)?,
            _ => None,
        };
        target.barrier(waiter).inspect_err(|_| feed::count_abandoned(target.stream, 0))?;
        let Some(mut snapshot) = snapshot else {
            return target.stream.enter().and_then(|_current| straight(target, source, memory, out, waiter));
        };
        snapshot.move_to(cuda::Stream::side(context)?);
        beside(target, snapshot.source, Memory::Device, out, waiter)
    }
}

/// Whether the stream becomes idle within a few microseconds. It queries the stream, because an event would lengthen so
/// short a wait.
fn is_idle_soon(target: TargetStream, waiter: &mut Waiter) -> Result<bool> {
    target.wait(waiter, |effort| match effort {
        Effort::Quick => Ok(target.stream.is_idle()?.then_some(true)),
        _ => target.stream.enter().map(|_current| Some(false)),
    })
}

/// # Safety
/// As for [`straight`].
unsafe fn beside(
    target: TargetStream,
    source: Source,
    memory: Memory,
    out: *mut u8,
    waiter: &mut Waiter,
) -> Result<()> {
    let side = cuda::Stream::side(target.stream.context)?;
    let _current = side.enter()?;
    // SAFETY: by the contract above.
    unsafe { straight(TargetStream { stream: &side, ..target }, source, memory, out, waiter) }
}

/// # Safety
/// As for [`download`], and `buffer` is free and has room too.
unsafe fn staged(
    target: TargetStream,
    buffer: &mut Slot,
    source: Source,
    memory: Memory,
    out: *mut u8,
    waiter: &mut Waiter,
) -> Result<()> {
    // SAFETY: by the contract above.
    let copied = Feed::with(target, Timing::Now, |feed| unsafe {
        feed.admit(1, waiter)?;
        copy_to_slot(target, buffer.data(), source, memory, waiter)
    });
    if copied.as_ref().is_err_and(Error::ended_a_wait) {
        return copied;
    }
    // Wait for a one-byte read behind the copy. Its arrival shows that the copy is done 2 µs sooner than an event
    // would.
    // SAFETY: the byte is the source's first.
    let behind = copied.and_then(|()| unsafe { Read::behind(target, Source { bytes: 1, ..source }, memory, waiter) });
    let sealed = buffer.seal_if_possible(target.stream);
    let arrived = behind.and_then(|mut read| sealed.and_then(|()| read.arrival(waiter, target.subject)));
    arrived.inspect_err(|_| feed::count_abandoned(target.stream, buffer.capacity()))?;
    // SAFETY: the device has filled the buffer, and the rest is by the contract above.
    unsafe {
        buffer.set_free();
        out.copy_from_nonoverlapping(buffer.data(), source.bytes);
    }
    Ok(())
}

/// Copies straight to `out`. The copy cannot be recalled, so this waits for it regardless of the timeout and the cancel
/// check.
///
/// # Safety
/// As for [`download`], and the stream has finished writing a source in pinned memory.
unsafe fn straight(
    target: TargetStream,
    source: Source,
    memory: Memory,
    out: *mut u8,
    waiter: &mut Waiter,
) -> Result<()> {
    let stream = target.stream;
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
            return unsafe { through_heap(target, source, out, waiter) };
        }
        copied => copied?,
    }
    finish_copy(target, out, waiter)
}

/// Waits for the copy to `out` that has just been enqueued, whatever happens.
fn finish_copy(target: TargetStream, out: *const u8, waiter: &mut Waiter) -> Result<()> {
    let stream = target.stream;
    // On machines where reads are polled, a copy into pageable memory has finished when its call returns. No event is
    // used then, because it could be recorded behind another thread's work.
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
    let finished = is_done.and_then(|is_done| if is_done { Ok(()) } else { target.with_event(wait_for) });
    finished.map(|()| Count::ReadsSynced.add(1)).inspect_err(|_| waiter.until_regardless(|| stream.has_stopped()))
}

/// Copies through a heap buffer, for an `out` of which only a part is pinned. A separate copy for each part could be
/// torn by a write between them.
///
/// # Safety
/// As for [`download`], from device memory.
#[cold]
unsafe fn through_heap(target: TargetStream, source: Source, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let buffer = Buffer::new(source.bytes)?;
    // SAFETY: by the contract above, and the buffer has the source's size and outlives the copy.
    unsafe {
        transfer::copy_to_host(target.stream, buffer.data(), source)?;
        finish_copy(target, buffer.data(), waiter)?;
        out.copy_from_nonoverlapping(buffer.data(), source.bytes);
    }
    Ok(())
}

/// Uploads through a pinned buffer, piece by piece. The driver's own staging would block where no timeout can end the
/// wait. `source` may be reused once this returns.
///
/// # Safety
/// `source` is pageable host memory, and `dst` as much device memory.
pub unsafe fn upload(target: TargetStream, dst: *mut u8, source: Source, waiter: &mut Waiter) -> Result<()> {
    let mut buffer = Slot::take(target.stream.context, source.bytes)?;
    for Source { data, bytes } in source.pieces(buffer.capacity()) {
        let _current = target.stream.enter()?;
        // SAFETY: the piece is inside the source, the buffer and `dst`, and the buffer is free.
        unsafe {
            buffer.data().copy_from_nonoverlapping(data.cast(), bytes);
            let dst = dst.wrapping_add(data.addr() - source.data.addr());
            transfer::copy_from_host(target.stream, dst, Source { data: buffer.data().cast(), bytes })?;
        }
        buffer.seal(target.stream)?;
        target.wait(waiter, |_| Ok(buffer.finish()?.then_some(())))?;
    }
    Ok(())
}
