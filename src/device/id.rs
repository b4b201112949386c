//! Which device is meant.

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
