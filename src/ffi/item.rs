//! Reads of the VM's tensors.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{array, call, create, non_null, references, scatter};
use super::options::{fvm_read_options, settings};
use super::pending::{Values, fvm_pending};
use super::tensor::{self, fvm_tensor};
use crate::config::Settings;
use crate::error::{Result, Status};
use crate::read::{FVM_MAX_BATCH, Reading, Timing};
use crate::scalar::{DType, Scalar};
use crate::vm::{self, Items, Tensor};
use crate::wait::Waiter;

/// Reads the value of a tensor that has exactly one element, and converts it to `dtype` as `fvm_convert` does. The
/// value reflects every write that was submitted before this call.
///
/// On a stream that fvm created, the call waits only for the last write to the tensor's storage, so other work on the
/// stream may still be running when it returns. If the tensor is in pinned host memory and that write has finished, the
/// CPU simply loads the value, which takes under 0.2 microseconds.
///
/// If the stream was adopted, or if you took its handle with `fvm_stream_native`, neither of those is true: the call
/// waits for all the work on the stream.
///
/// It gives `FVM_ERR_NOT_SCALAR` for any other number of elements, `FVM_ERR_OUT_OF_RANGE` if the value does not fit in
/// `dtype`, `FVM_ERR_OP_FAILED` if the storage is poisoned, `FVM_ERR_CAPTURING` if a graph capture is in the way, and
/// `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item(
    tensor: *const fvm_tensor,
    dtype: DType,
    options: *const fvm_read_options,
    out: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let (tensor, out) = (tensor::tensor(tensor, "tensor")?, non_null(out, "out")?);
        tensor.item(dtype, &*settings(options, tensor.settings())?)?.store(out.cast());
        Ok(())
    })
}

/// Calls `fvm_tensor_item` with the VM's default options, and converts the value to `float`. The tensor may have any
/// type. The next five functions do the same for their own types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_f32(tensor: *const fvm_tensor, out: *mut f32) -> Status {
    // SAFETY: the same contract.
    unsafe { fvm_tensor_item(tensor, DType::F32, ptr::null(), out.cast()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_f64(tensor: *const fvm_tensor, out: *mut f64) -> Status {
    // SAFETY: the same contract.
    unsafe { fvm_tensor_item(tensor, DType::F64, ptr::null(), out.cast()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_i32(tensor: *const fvm_tensor, out: *mut i32) -> Status {
    // SAFETY: the same contract.
    unsafe { fvm_tensor_item(tensor, DType::I32, ptr::null(), out.cast()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_i64(tensor: *const fvm_tensor, out: *mut i64) -> Status {
    // SAFETY: the same contract.
    unsafe { fvm_tensor_item(tensor, DType::I64, ptr::null(), out.cast()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_u64(tensor: *const fvm_tensor, out: *mut u64) -> Status {
    // SAFETY: the same contract.
    unsafe { fvm_tensor_item(tensor, DType::U64, ptr::null(), out.cast()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_bool(tensor: *const fvm_tensor, out: *mut bool) -> Status {
    // SAFETY: the same contract.
    unsafe { fvm_tensor_item(tensor, DType::BOOL, ptr::null(), out.cast()) }
}

/// Does the same as `fvm_tensor_item` for up to `FVM_MAX_BATCH` tensors of one VM, but waits only once. The value of
/// `tensors[i]` is converted to `dtypes[i]` and stored in `outs[i]`. If `dtypes` is null, each value keeps its tensor's
/// type.
///
/// The tensors of each stream are read in one atomic step. If one value fails, the whole batch fails. Each value needs
/// a copy of its own, unless `fvm_prepare_with` has allowed kernels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_many(
    tensors: *const *mut fvm_tensor,
    dtypes: *const DType,
    count: usize,
    options: *const fvm_read_options,
    outs: *const *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let batch = ItemArguments::new(tensors, dtypes, count, options)?;
        let mut waiter = Waiter::new(&batch.settings);
        let mut items = Items::start(batch.tensors, batch.dtypes, Timing::Now, &mut waiter)?;
        items.wait(&mut waiter)?;
        scatter(items.values(), outs)
    })
}

/// Starts `fvm_tensor_item_many`, and returns a pending read without waiting for the values. It waits only for the same
/// reasons as `fvm_submit`. The result holds the values as of this call, even if you then overwrite or release the
/// tensors. If a tensor's last write has not finished, the values may also wait for earlier pending reads of that kind
/// on the same stream.
///
/// Get the values with `fvm_pending_wait`, for which `options` become the defaults. Release `*out` with
/// `fvm_pending_release`.
///
/// A tensor in pinned host memory on a CUDA stream gives `FVM_ERR_UNSUPPORTED`. A call in one of the VM's callbacks
/// gives `FVM_ERR_WOULD_DEADLOCK`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_item_start(
    tensors: *const *mut fvm_tensor,
    dtypes: *const DType,
    count: usize,
    options: *const fvm_read_options,
    out: *mut *mut fvm_pending,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || {
            let batch = ItemArguments::new(tensors, dtypes, count, options)?;
            let items = Items::start(batch.tensors, batch.dtypes, Timing::Later, &mut Waiter::new(&batch.settings))?;
            Ok(fvm_pending::boxed(Values::Tensors(Box::new(items)), &batch.settings))
        })
    })
}

struct ItemArguments<'a> {
    tensors: &'a [&'a Tensor],
    dtypes: Option<&'a [DType]>,
    settings: std::borrow::Cow<'a, Settings>,
}

impl ItemArguments<'_> {
    /// # Safety
    /// The contract of `fvm_tensor_item_many`.
    unsafe fn new(
        tensors: *const *mut fvm_tensor,
        dtypes: *const DType,
        count: usize,
        options: *const fvm_read_options,
    ) -> Result<Self> {
        // SAFETY: by the contract above, and a handle is a `Tensor`.
        unsafe {
            let tensors: &[&Tensor] = references(tensors.cast(), count, FVM_MAX_BATCH, "tensors")?;
            let dtypes = if dtypes.is_null() { None } else { Some(array(dtypes, count, FVM_MAX_BATCH, "dtypes")?) };
            let base = tensors.first().map_or_else(Settings::from_environment, |first| Ok(first.settings()))?;
            Ok(Self { tensors, dtypes, settings: settings(options, base)? })
        }
    }
}

/// Reads the whole tensor into `out`, in row-major order and without converting it. `bytes` must be the size of the
/// tensor. The ordering and the errors are the same as for `fvm_tensor_item`, but the tensor may have any shape.
///
/// A read of more than 512 bytes that fails may have written a part of `out`. If the tensor is not contiguous, an op on
/// its stream first packs it into a temporary buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_read(
    tensor: *const fvm_tensor,
    bytes: usize,
    options: *const fvm_read_options,
    out: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let tensor = tensor::tensor(tensor, "tensor")?;
        if bytes != 0 {
            non_null(out, "out")?;
        }
        vm::read(tensor, out.cast(), bytes, &*settings(options, tensor.settings())?)
    })
}

/// Converts the value of type `from` at `src` to type `to`, and stores it in `out`. Both are in host memory, and
/// neither needs to be aligned. Use it on a value that `fvm_read` has fetched, for example.
///
/// If the two types are the same, the value is copied bit for bit. Conversion to an integer truncates towards zero, and
/// conversion to a float rounds to the nearest value. In conversion to bool, everything but zero is true, including
/// NaN.
///
/// It gives `FVM_ERR_OUT_OF_RANGE` if the value does not fit in `to`, if it is NaN or infinite and `to` is an integer,
/// or if it has a nonzero imaginary part and `to` is a real type. It gives `FVM_ERR_UNSUPPORTED` for an unknown type,
/// and for a conversion to an 8-bit float.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_convert(from: DType, src: *const c_void, to: DType, out: *mut c_void) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let out = non_null(out, "out")?;
        let src = array(src.cast(), from.check()?.size(), usize::MAX, "src")?;
        Scalar::new(src).convert(from, to)?.store(out.cast());
        Ok(())
    })
}
