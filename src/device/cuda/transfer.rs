//! Enqueuing copies and fills. They use no kernel of fvm's, because loading a kernel waits for the whole device.
//!
//! All the unsafe functions here have one contract. The stream's context is current, and the memory stays valid and
//! unused by others until the stream has passed the transfer. A function that may make many driver calls runs
//! `before_call` ahead of each.

use std::ptr;

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype::CU_MEMORYTYPE_UNIFIED};
use fvm_common::driver::INVALID_VALUE;

use super::context::Context;
use super::driver::Check;
use super::stream::Stream;
use crate::device::enqueued;
use crate::device::memory::{Block, Source};
use crate::error::Result;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`, which is the same on every device.
const MAX_PITCH: isize = i32::MAX as isize;

pub type BeforeCall<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Enqueues a copy into pinned memory. If the source is device memory, this never waits.
#[inline]
pub unsafe fn copy_to_pinned(stream: &Stream, pinned: *mut u8, Source { data, bytes }: Source) -> Result<()> {
    // SAFETY: the module's contract.
    unsafe { stream.driver().cuMemcpyDtoHAsync_v2(pinned.cast(), data as u64, bytes, stream.raw) }
        .blame(INVALID_VALUE, move || format!("{bytes} bytes at {data:p} are not all inside one live allocation"))
        .map(|()| enqueued::note())
}

/// Enqueues a copy into any host memory. For pageable memory the driver waits for the stream and the copy, and no
/// timeout can end that wait.
pub unsafe fn copy_to_host(stream: &Stream, dst: *mut u8, source: Source) -> Result<()> {
    let _relaxed = stream.driver().relax()?;
    // SAFETY: the module's contract.
    unsafe { copy_to_pinned(stream, dst, source) }
}

/// A pageable `src` has been read by the time that this returns.
pub unsafe fn copy_from_host(stream: &Stream, dst: *mut u8, Source { data, bytes }: Source) -> Result<()> {
    let _relaxed = stream.driver().relax()?;
    // SAFETY: the module's contract.
    unsafe { stream.driver().cuMemcpyHtoDAsync_v2(dst as u64, data, bytes, stream.raw) }.check()
}

pub unsafe fn copy_from_peer(stream: &Stream, dst: *mut u8, source: Source, peer: &Context) -> Result<()> {
    let (driver, Source { data, bytes }) = (stream.driver(), source);
    let _relaxed = driver.relax()?;
    peer.check_alive()?;
    // SAFETY: the module's contract, and both contexts are alive.
    unsafe { driver.cuMemcpyPeerAsync(dst as u64, stream.context.raw, data as u64, peer.raw, bytes, stream.raw) }
        .check()
}

/// Enqueues a copy between device and pinned memory, or within device memory. At least one side must be on the device.
pub unsafe fn copy_bytes(stream: &Stream, dst: *mut u8, Source { data, bytes }: Source) -> Result<()> {
    let _relaxed = stream.driver().relax()?;
    // SAFETY: the module's contract.
    unsafe { stream.driver().cuMemcpyAsync(dst as u64, data as u64, bytes, stream.raw) }
        .check()
        .map(|()| enqueued::note())
}

fn is_one_copy(block: Block) -> bool {
    let pitches = block.width as isize..=MAX_PITCH;
    block.height > 1 && pitches.contains(&block.dst_pitch) && pitches.contains(&block.src_pitch)
}

pub fn calls_to_copy(block: Block) -> usize {
    if is_one_copy(block) { 1 } else { block.height }
}

pub unsafe fn copy(stream: &Stream, block: Block, before_call: BeforeCall) -> Result<()> {
    if is_one_copy(block) {
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CU_MEMORYTYPE_UNIFIED,
            srcHost: ptr::null(),
            srcDevice: block.src as u64,
            srcArray: ptr::null_mut(),
            srcPitch: block.src_pitch as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CU_MEMORYTYPE_UNIFIED,
            dstHost: ptr::null_mut(),
            dstDevice: block.dst as u64,
            dstArray: ptr::null_mut(),
            dstPitch: block.dst_pitch as usize,
            WidthInBytes: block.width,
            Height: block.height,
        };
        before_call()?;
        let _relaxed = stream.driver().relax()?;
        // SAFETY: the module's contract.
        let outcome = unsafe { stream.driver().cuMemcpy2DAsync_v2(&copy, stream.raw) };
        // The driver may refuse a pitch that it did not choose itself.
        if outcome.code != INVALID_VALUE {
            return outcome.check();
        }
    }
    block.rows().try_for_each(|(dst, src)| {
        before_call()?;
        // SAFETY: the module's contract.
        unsafe { copy_bytes(stream, dst, Source { data: src.cast(), bytes: block.width }) }
    })
}

fn is_one_column(block: Block, element: &[u8]) -> bool {
    block.width == element.len() && block.dst_pitch <= MAX_PITCH
}

/// The driver's widest value has 4 bytes, and must be aligned.
fn word_size(dst: *mut u8, element: &[u8]) -> usize {
    1 << (dst.addr() | element.len() | 4).trailing_zeros()
}

/// An upper bound on the driver calls that [`fill`] makes.
pub fn calls_to_fill(block: Block, element: &[u8]) -> usize {
    (if is_one_column(block, element) { 1 } else { block.height }) * element.len() / word_size(block.dst, element)
}

/// Repeats `element` over the block's `dst`, whose pitch is a positive multiple of the element's size.
pub unsafe fn fill(stream: &Stream, block: Block, element: &[u8], before_call: BeforeCall) -> Result<()> {
    let size = element.len();
    // SAFETY: the module's contract.
    let mut column = |dst, count, pitch| unsafe { fill_column(stream, dst, count, pitch, element, before_call) };
    if is_one_column(block, element) {
        return column(block.dst, block.height, (block.dst_pitch as usize).max(size));
    }
    block.rows().try_for_each(|(dst, _)| column(dst, block.width / size, size))
}

/// Sets `count` elements, `pitch` bytes apart. A wide element goes word by word.
unsafe fn fill_column(
    stream: &Stream,
    dst: *mut u8,
    count: usize,
    pitch: usize,
    element: &[u8],
    before_call: BeforeCall,
) -> Result<()> {
    let word_size = word_size(dst, element);
    let mut set = |dst: *mut u8, word: &[u8], pitch, width, height| {
        before_call()?;
        let (driver, dst, raw) = (stream.driver(), dst as u64, stream.raw);
        let _relaxed = driver.relax()?;
        // SAFETY: the module's contract, and `dst` is aligned for the word.
        let outcome = unsafe {
            match *word {
                [a, b, c, d] => {
                    driver.cuMemsetD2D32Async(dst, pitch, u32::from_ne_bytes([a, b, c, d]), width, height, raw)
                }
                [a, b] => driver.cuMemsetD2D16Async(dst, pitch, u16::from_ne_bytes([a, b]), width, height, raw),
                _ => driver.cuMemsetD2D8Async(dst, pitch, word[0], width, height, raw),
            }
        };
        outcome.check()
    };
    let first = &element[..word_size];
    if pitch == element.len() && element.chunks(word_size).all(|word| word == first) {
        return set(dst, first, count * pitch, count * pitch / word_size, 1);
    }
    let mut words = element.chunks(word_size).enumerate();
    words.try_for_each(|(index, word)| set(dst.wrapping_add(index * word_size), word, pitch, 1, count))
}
