//! Naming a device, and checking the name.

use crate::error::Result;

/// The device type of the CPU. Its tensors are in host memory, and its ops do their work inside their callbacks.
pub const FVM_DEVICE_CPU: i32 = 1;
/// The device type of an NVIDIA GPU. If the GPU is not available the call fails: fvm never uses the CPU in its place.
pub const FVM_DEVICE_CUDA: i32 = 2;
/// A device id that means the device of the stream that the call names. Without such a stream it means the device of
/// the thread's current context, and without a current context it means device 0.
pub const FVM_DEVICE_ID_CURRENT: i32 = -1;

/// A device. It has the same layout as DLPack's `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    /// Either `FVM_DEVICE_CPU` or `FVM_DEVICE_CUDA`.
    pub r#type: i32,
    /// The CUDA device ordinal, or `FVM_DEVICE_ID_CURRENT`. The id of the CPU is 0.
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
