//! The CPU back end: memory, and copies and fills that are finished when they return.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use super::memory::Block;
use crate::error::Result;

/// One cache line. That suits every vector instruction, and keeps two scalars from sharing a line.
const ALIGNMENT: usize = 64;

/// Uninitialised heap memory. Unlike a `Vec`, it reports a failed allocation instead of aborting.
pub struct Buffer {
    data: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its memory.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn new(bytes: usize) -> Result<Self> {
        let buffer = Layout::from_size_align(bytes.max(1), ALIGNMENT).ok().and_then(|layout| {
            let layout = layout.pad_to_align();
            // SAFETY: the size is not zero.
            NonNull::new(unsafe { alloc::alloc(layout) }).map(|data| Self { data, layout })
        });
        buffer.ok_or_else(|| error!(FVM_ERR_OUT_OF_MEMORY, "cannot allocate {bytes} bytes of host memory"))
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let buffer = Self::new(bytes.len())?;
        // SAFETY: the buffer is new, and long enough.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(buffer.data(), bytes.len()) };
        Ok(buffer)
    }

    pub fn data(&self) -> *mut u8 {
        self.data.as_ptr()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.data(), self.layout) };
    }
}

/// # Safety
/// The block's rows are host memory that nothing else is using.
pub unsafe fn copy(block: Block) {
    for (dst, src) in block.rows() {
        // SAFETY: by the contract above. Two wraps of one address may overlap, which `copy_to` allows.
        unsafe { src.copy_to(dst, block.width) };
    }
}

/// Repeats `element` over the block's `dst`.
///
/// # Safety
/// As for [`copy`]. A row holds a whole number of elements, and at least one.
pub unsafe fn fill(block: Block, element: &[u8]) {
    for (dst, _) in block.rows() {
        let mut filled = element.len();
        // SAFETY: by the contract above; each copy doubles the filled part of the row, up to its end.
        unsafe {
            element.as_ptr().copy_to_nonoverlapping(dst, filled);
            while filled < block.width {
                let more = filled.min(block.width - filled);
                dst.copy_to_nonoverlapping(dst.add(filled), more);
                filled += more;
            }
        }
    }
}
