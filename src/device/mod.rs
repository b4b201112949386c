//! The back ends, and the plain types that they share.

pub mod cpu;
pub mod cuda;

use std::ffi::c_void;

use crate::error::Result;

/// Device type: host memory, and ops that do their work in their callback.
pub const FVM_DEVICE_CPU: i32 = 1;
/// Device type: an NVIDIA GPU. Asking for it gives it or an error, never the CPU.
pub const FVM_DEVICE_CUDA: i32 = 2;
/// Device id: the stream's device, or else the calling thread's, or else the first.
pub const FVM_DEVICE_ID_CURRENT: i32 = -1;

/// A device, as DLPack's `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    /// `FVM_DEVICE_CPU` or `FVM_DEVICE_CUDA`.
    pub r#type: i32,
    /// CUDA's ordinal, or `FVM_DEVICE_ID_CURRENT`. The CPU is 0.
    pub id: i32,
}

/// Some bytes to read.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub data: *const c_void,
    pub bytes: usize,
}

/// A [`Device`] that has been checked.
pub enum Backend {
    Cpu,
    /// With an ordinal, or none for the current device.
    Cuda(Option<i32>),
}

impl Device {
    pub(crate) const CPU: Self = Self { r#type: FVM_DEVICE_CPU, id: 0 };

    #[inline]
    pub fn backend(self) -> Result<Backend> {
        match (self.r#type, self.id) {
            (FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT) => Ok(Backend::Cuda(None)),
            (FVM_DEVICE_CUDA, id @ 0..) => Ok(Backend::Cuda(Some(id))),
            (FVM_DEVICE_CPU, 0 | FVM_DEVICE_ID_CURRENT) => Ok(Backend::Cpu),
            (FVM_DEVICE_CPU, id @ 1..) => Err(error!(FVM_ERR_NO_DEVICE, "there is no CPU device {id}: use 0")),
            (FVM_DEVICE_CPU | FVM_DEVICE_CUDA, id) => Err(error!(
                FVM_ERR_INVALID_ARGUMENT,
                "device id {id} is negative: use an ordinal or FVM_DEVICE_ID_CURRENT"
            )),
            (other, _) => {
                Err(error!(FVM_ERR_UNSUPPORTED, "unknown device type {other}: use FVM_DEVICE_CPU or FVM_DEVICE_CUDA"))
            }
        }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if *self == Self::CPU { f.write_str("the CPU") } else { write!(f, "CUDA device {}", self.id) }
    }
}

/// Where some bytes are, which decides how they can be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The CPU back end's.
    Host,
    /// Host memory that a CUDA stream uses. The driver's copy from it would block, so it is loaded after an event.
    Pinned,
    /// Device or managed memory that the stream's kernels can reach.
    Device,
    /// Memory that only a copy is known to reach, such as another device's.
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
