//! Typed reads of one value in the caller's own memory.

use std::ffi::c_void;
use std::ptr::NonNull;

use dlpack_ffi::{DLDevice, DLDeviceType, DLTensor};

use super::boundary::{array, borrow, call_read, non_null};
use super::options::{fvm_read_options, settings};
use crate::config::Settings;
use crate::device::{Device, FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT, Source};
use crate::error::{Result, Status};
use crate::read;
use crate::scalar::{DType, Scalar};
use crate::vm::FVM_MAX_DIMS;

/// Reads one value of type `from` at `src`, converts it to type `to`, and stores it in `out`. This is `item()` for a
/// framework that keeps its own executor. It needs no VM and no handle, and takes any stream, including
/// `cudaStreamPerThread`.
///
/// The stream, the ordering, the options and the errors are the same as for `fvm_read_with`, and the conversion is the
/// same as for `fvm_convert`. The types are checked before anything is enqueued. `FVM_ERR_OUT_OF_RANGE` means that the
/// value was read, but does not fit in `to`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_read_scalar(
    device: Device,
    native_stream: *mut c_void,
    src: *const c_void,
    from: DType,
    to: DType,
    options: *const fvm_read_options,
    out: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call_read(|| unsafe { read_as(device, native_stream, non_null(src, "src")?, from, to, options, out) })
}

/// Does the same as `fvm_read_scalar`, but takes the device, the address and the type from a tensor. `dl_tensor` points
/// to a DLPack `DLTensor`, such as the `dl_tensor` field of a managed tensor. The parameter is a `void` pointer only
/// because DLPack's struct has no tag that this header could declare.
///
/// The tensor must have exactly one element, or the call gives `FVM_ERR_NOT_SCALAR`. It must be in CPU, CUDA, pinned or
/// managed memory, or the call gives `FVM_ERR_UNSUPPORTED`. For a CPU tensor, `native_stream` must be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_read_scalar_dltensor(
    dl_tensor: *const c_void,
    native_stream: *mut c_void,
    to: DType,
    options: *const fvm_read_options,
    out: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call_read(|| unsafe {
        let &DLTensor { data, device, ndim, dtype, shape, byte_offset, .. } = borrow(dl_tensor.cast(), "dl_tensor")?;
        let device = device_for(device)?;
        ensure!(ndim >= 0, FVM_ERR_INVALID_ARGUMENT, "the DLPack `ndim` is {ndim}");
        let shape = array(shape, ndim as usize, FVM_MAX_DIMS, "shape")?;
        ensure!(
            shape.iter().all(|&size| size == 1),
            FVM_ERR_NOT_SCALAR,
            "the DLPack tensor has the shape {shape:?}, and a scalar has exactly one element"
        );
        let src = non_null(non_null(data, "data")?.as_ptr().wrapping_byte_add(byte_offset as usize), "data")?;
        let from = DType { code: dtype.code, bits: dtype.bits, lanes: dtype.lanes };
        read_as(device, native_stream, src, from, to, options, out)
    })
}

/// DLPack gives pinned and managed memory the id 0 whichever device uses it, so there the stream decides.
fn device_for(DLDevice { device_type, device_id: id }: DLDevice) -> Result<Device> {
    match device_type {
        DLDeviceType::kDLCPU => Ok(Device::CPU),
        DLDeviceType::kDLCUDA => Ok(Device { r#type: FVM_DEVICE_CUDA, id }),
        DLDeviceType::kDLCUDAHost | DLDeviceType::kDLCUDAManaged => {
            Ok(Device { r#type: FVM_DEVICE_CUDA, id: FVM_DEVICE_ID_CURRENT })
        }
        DLDeviceType(other) => {
            Err(error!(FVM_ERR_UNSUPPORTED, "the DLPack device type is {other}: fvm supports only CPU and CUDA memory"))
        }
    }
}

/// # Safety
/// The contract of `fvm_read_scalar`.
#[inline(always)]
unsafe fn read_as(
    device: Device,
    native_stream: *mut c_void,
    src: NonNull<c_void>,
    from: DType,
    to: DType,
    options: *const fvm_read_options,
    out: *mut c_void,
) -> Result<()> {
    let out = non_null(out, "out")?;
    from.check()?.check_conversion(to)?;
    let mut room = [0; size_of::<u128>()];
    let bytes = &mut room[..from.size()];
    let source = Source { data: src.as_ptr(), bytes: bytes.len() };
    // SAFETY: `bytes` has the source's size, and the rest is by the contract above.
    unsafe {
        let settings = settings(options, Settings::from_environment()?)?;
        read::one(device, native_stream, source, &settings, bytes.as_mut_ptr())?;
        Scalar::new(bytes).convert(from, to)?.store(out.cast());
    }
    Ok(())
}
