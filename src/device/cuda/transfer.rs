//! Enqueuing copies and fills. None needs a kernel of ours, because loading one waits for the whole device.
//!
//! Each is unsafe in the same way: the memory must stay valid, and unused by others, until the stream has passed it.

use std::ptr;

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype::CU_MEMORYTYPE_UNIFIED};

use super::context::Context;
use super::driver::INVALID_VALUE;
use super::stream::Stream;
use crate::device::{Block, Source};
use crate::error::Result;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`, which is the same on every device.
const MAX_PITCH: isize = i32::MAX as isize;

impl Stream {
    #[inline]
    pub unsafe fn copy_to_host(&self, pinned: *mut u8, Source { data, bytes }: Source) -> Result<()> {
        // SAFETY: the module's contract.
        unsafe { self.driver().cuMemcpyDtoHAsync_v2(pinned.cast(), data as u64, bytes, self.raw) }
            .blame(INVALID_VALUE, move || format!("{bytes} bytes at {data:p} are not all inside one live allocation"))
    }

    /// A pageable `src` has been read by the time that this returns.
    pub unsafe fn copy_from_host(&self, dst: *mut u8, src: *const u8, bytes: usize) -> Result<()> {
        let _relaxed = self.driver().relax()?;
        // SAFETY: the module's contract.
        unsafe { self.driver().cuMemcpyHtoDAsync_v2(dst as u64, src.cast(), bytes, self.raw) }.check()
    }

    pub unsafe fn copy_from_peer(&self, dst: *mut u8, src: *const u8, peer: &Context, bytes: usize) -> Result<()> {
        let _relaxed = self.driver().relax()?;
        peer.check_alive()?;
        // SAFETY: the module's contract, and both contexts are alive.
        unsafe { self.driver().cuMemcpyPeerAsync(dst as u64, self.context.raw, src as u64, peer.raw, bytes, self.raw) }
            .check()
    }

    pub unsafe fn copy(&self, block: Block) -> Result<()> {
        let _relaxed = self.driver().relax()?;
        // SAFETY: the module's contract.
        let copy_row =
            |(dst, src)| unsafe { self.driver().cuMemcpyAsync(dst as u64, src as u64, block.width, self.raw) }.check();
        let pitches = block.width as isize..=MAX_PITCH;
        if block.height == 1 || !pitches.contains(&block.dst_pitch) || !pitches.contains(&block.src_pitch) {
            return block.rows().try_for_each(copy_row);
        }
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
        // SAFETY: the module's contract.
        let outcome = unsafe { self.driver().cuMemcpy2DAsync_v2(&copy, self.raw) };
        // The driver may refuse a pitch that it did not choose itself.
        if outcome.code == INVALID_VALUE { block.rows().try_for_each(copy_row) } else { outcome.check() }
    }

    /// Repeats `element` over the block's `dst`, whose pitch is a positive multiple of the element's size.
    pub unsafe fn fill(&self, block: Block, element: &[u8]) -> Result<()> {
        let _relaxed = self.driver().relax()?;
        let size = element.len();
        // SAFETY: the module's contract.
        unsafe {
            if block.width == size && block.dst_pitch <= MAX_PITCH {
                return self.fill_column(block.dst, block.height, (block.dst_pitch as usize).max(size), element);
            }
            block.rows().try_for_each(|(dst, _)| self.fill_column(dst, block.width / size, size, element))
        }
    }

    /// Sets `count` elements, `pitch` bytes apart. The driver's widest value has 4 bytes, so wider ones go word by word.
    unsafe fn fill_column(&self, dst: *mut u8, count: usize, pitch: usize, element: &[u8]) -> Result<()> {
        let word_size = 1 << (dst.addr() | element.len() | 4).trailing_zeros();
        let set = |dst: *mut u8, word: &[u8], pitch, width, height| {
            let (driver, dst) = (self.driver(), dst as u64);
            // SAFETY: the module's contract, and `dst` is aligned for the word.
            let outcome = unsafe {
                match *word {
                    [a, b, c, d] => {
                        driver.cuMemsetD2D32Async(dst, pitch, u32::from_ne_bytes([a, b, c, d]), width, height, self.raw)
                    }
                    [a, b] => {
                        driver.cuMemsetD2D16Async(dst, pitch, u16::from_ne_bytes([a, b]), width, height, self.raw)
                    }
                    _ => driver.cuMemsetD2D8Async(dst, pitch, word[0], width, height, self.raw),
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
}
