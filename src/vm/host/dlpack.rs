//! Importing DLPack tensors. A successful import takes over the producer's deleter, and a failed import never calls it.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use dlpack_ffi::{
    DLDeviceType, DLManagedTensor, DLManagedTensorVersioned, DLPACK_FLAG_BITMASK_READ_ONLY, DLPACK_MAJOR_VERSION,
    DLTensor,
};

use super::stream::Stream;
use super::tensor::{Handle, Tensor};
use crate::device::Device;
use crate::error::Result;
use crate::scalar::DType;
use crate::vm::memory::layout::{FVM_MAX_DIMS, Layout};
use crate::vm::memory::storage::Deleter;
use crate::vm::memory::view::device_of;

/// # Safety
/// `source` is valid until its deleter runs.
pub unsafe fn from_dlpack(home: &Arc<Stream>, source: NonNull<DLManagedTensorVersioned>) -> Result<Handle> {
    // SAFETY: by the contract above. Only the version is known to be in the same place in every version.
    unsafe {
        let version = (*source.as_ptr()).version;
        let (major, minor) = (version.major, version.minor);
        ensure!(
            major == DLPACK_MAJOR_VERSION,
            FVM_ERR_UNSUPPORTED,
            "the DLPack version is {major}.{minor}: ask the producer for {DLPACK_MAJOR_VERSION}.x"
        );
        let DLManagedTensorVersioned { deleter, flags, dl_tensor, .. } = source.read();
        import(home, &dl_tensor, self_deleter(deleter, source), flags & u64::from(DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
    }
}

/// # Safety
/// As for [`from_dlpack`].
pub unsafe fn from_legacy_dlpack(home: &Arc<Stream>, source: NonNull<DLManagedTensor>) -> Result<Handle> {
    // SAFETY: by the contract above.
    unsafe {
        let DLManagedTensor { deleter, dl_tensor, .. } = source.read();
        import(home, &dl_tensor, self_deleter(deleter, source), false)
    }
}

/// # Safety
/// `run` is the deleter of `source`.
unsafe fn self_deleter<T>(run: Option<unsafe extern "C" fn(*mut T)>, source: NonNull<T>) -> Option<Deleter> {
    // SAFETY: functions that differ only in what a thin pointer points to have the same ABI.
    let run = unsafe { std::mem::transmute::<unsafe extern "C" fn(*mut T), unsafe extern "C" fn(*mut c_void)>(run?) };
    // SAFETY: by the contract above.
    Some(unsafe { Deleter::new(run, source.as_ptr().cast()) })
}

/// # Safety
/// `tensor` is valid until the deleter runs.
unsafe fn import(home: &Arc<Stream>, tensor: &DLTensor, deleter: Option<Deleter>, read_only: bool) -> Result<Handle> {
    let &DLTensor { data, device, ndim, dtype, shape, strides, byte_offset } = tensor;
    let (ours, id) = (device_of(home.timeline()), device.device_id);
    let (fits, memory) = match device.device_type {
        DLDeviceType::kDLCPU => (ours == Device::CPU, "CPU"),
        DLDeviceType::kDLCUDA => (ours != Device::CPU && ours.id == id, "CUDA"),
        DLDeviceType::kDLCUDAHost => (true, "pinned"),
        DLDeviceType::kDLCUDAManaged => (ours != Device::CPU, "managed CUDA"),
        DLDeviceType(other) => {
            return Err(error!(
                FVM_ERR_UNSUPPORTED,
                "the DLPack device type is {other}: fvm supports only CPU and CUDA memory"
            ));
        }
    };
    ensure!(
        fits,
        FVM_ERR_INVALID_ARGUMENT,
        "the DLPack tensor is in {memory} memory of device {id}, but the stream is on {ours}: import it on its own device"
    );
    ensure!(
        (0..=FVM_MAX_DIMS as i32).contains(&ndim),
        FVM_ERR_INVALID_ARGUMENT,
        "the DLPack `ndim` is {ndim}, and the limit is {FVM_MAX_DIMS}"
    );
    ensure!(ndim == 0 || !shape.is_null(), FVM_ERR_INVALID_ARGUMENT, "the DLPack `shape` is null");
    // SAFETY: by the contract above.
    unsafe {
        let list = |items: *mut i64| (!items.is_null()).then(|| slice::from_raw_parts(items, ndim as usize));
        let dtype = DType { code: dtype.code, bits: dtype.bits, lanes: dtype.lanes }.check()?;
        // CuPy converts a negative stride from bytes to elements by an unsigned division. Multiplying and dividing
        // again repairs such a stride, and leaves every valid stride unchanged.
        let size = dtype.size() as i64;
        let mended: Option<Vec<_>> =
            list(strides).map(|strides| strides.iter().map(|stride| stride.wrapping_mul(size) / size).collect());
        let layout = Layout::new(list(shape).unwrap_or_default(), mended.as_deref())?;
        let data = if data.is_null() { data } else { data.wrapping_byte_add(byte_offset as usize) };
        Tensor::wrap(home, data.cast(), dtype, layout, deleter, read_only)
    }
}
