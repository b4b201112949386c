//! Plain descriptions of memory: a range of bytes, the kind of memory that it is in, and a two-dimensional block.

use std::ffi::c_void;

/// The address and the size of one value in a batch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub data: *const c_void,
    pub bytes: usize,
}

impl Source {
    /// Cuts it into pieces of at most `most` bytes.
    #[inline]
    pub fn pieces(self, most: usize) -> impl Iterator<Item = Self> {
        let piece =
            move |offset| Self { data: self.data.wrapping_byte_add(offset), bytes: most.min(self.bytes - offset) };
        (0..self.bytes).step_by(most).map(piece)
    }
}

/// Where some bytes are, which decides how they can be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Memory of the CPU back end.
    Host,
    /// Host memory that a CUDA stream uses. The driver would block to copy from it to other host memory.
    Pinned,
    /// Device or managed memory that the stream's kernels can reach.
    Device,
    /// Memory that a copy can reach but a kernel may not, such as another device's.
    Remote,
}

impl Memory {
    #[inline]
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Host | Self::Pinned)
    }
}

/// `height` rows of `width` bytes. A pitch is the distance from one row to the next.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub dst: *mut u8,
    pub src: *const u8,
    pub width: usize,
    pub height: usize,
    pub dst_pitch: isize,
    pub src_pitch: isize,
}

impl Block {
    /// The start of each row, in `dst` and in `src`.
    pub fn rows(self) -> impl Iterator<Item = (*mut u8, *const u8)> {
        (0..self.height as isize).map(move |row| {
            (self.dst.wrapping_offset(row * self.dst_pitch), self.src.wrapping_offset(row * self.src_pitch))
        })
    }
}
