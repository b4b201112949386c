//! Level 2: reads of tensors.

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

/// The value of a one-element tensor of any type, after every write submitted before the call, converted to `dtype`
/// as by `fvm_convert`. On a stream that fvm made, it waits only for the last write to the tensor's storage, so it is
/// no barrier for other work. On a stream that was adopted, or whose handle was taken with `fvm_stream_native`, it waits
/// for the whole stream.
///
/// If fvm waits for the last write alone, a value in pinned host memory needs no copy. Once that write has finished,
/// the CPU loads the value, which takes under 0.2 microseconds.
///
/// Errors: `FVM_ERR_NOT_SCALAR`, `FVM_ERR_OUT_OF_RANGE`, `FVM_ERR_OP_FAILED` for poisoned storage,
/// `FVM_ERR_CAPTURING`, and `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks.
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

/// `fvm_tensor_item` as a `float`, with the VM's options. The next five are the same for their types.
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

/// `fvm_tensor_item` for up to `FVM_MAX_BATCH` tensors of one VM, with one wait: `tensors[i]` goes to `outs[i]` as
/// `dtypes[i]`. Null `dtypes` means each tensor's own type. The tensors of each stream are read in one atomic step.
/// If one value fails, the whole batch does.
/// Each value costs a copy of its own, unless `fvm_prepare_with` has allowed kernels.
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
        let batch = Batch::new(tensors, dtypes, count, options)?;
        let mut waiter = Waiter::new(&batch.settings);
        let mut items = Items::start(batch.tensors, batch.dtypes, Timing::Now, &mut waiter)?;
        items.wait(&mut waiter)?;
        scatter(items.values(), outs)
    })
}

/// Starts `fvm_tensor_item_many`, and waits only as `fvm_submit` does. The result holds the values as of this call,
/// even if the tensors are overwritten or released next. Of one stream's pending reads, one whose write has not
/// finished may wait for earlier such ones.
///
/// `options` are also the defaults of `fvm_pending_wait`. Release `*out` with `fvm_pending_release`.
/// A tensor in pinned host memory on a CUDA stream gives `FVM_ERR_UNSUPPORTED`, and a call in one of the VM's
/// callbacks `FVM_ERR_WOULD_DEADLOCK`.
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
            let batch = Batch::new(tensors, dtypes, count, options)?;
            let items = Items::start(batch.tensors, batch.dtypes, Timing::Later, &mut Waiter::new(&batch.settings))?;
            Ok(fvm_pending::boxed(Values::Tensors(Box::new(items)), &batch.settings))
        })
    })
}

struct Batch<'a> {
    tensors: &'a [&'a Tensor],
    dtypes: Option<&'a [DType]>,
    settings: std::borrow::Cow<'a, Settings>,
}

impl Batch<'_> {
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

/// Reads the whole tensor into `out`, in row-major order and its own type. `bytes` is the tensor's size. Ordering and
/// errors are `fvm_tensor_item`'s. A failed read of over 512 bytes may have filled a part of `out`.
/// A tensor that is not contiguous is first packed by an op on its stream.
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

/// Converts one value in host memory, such as one that `fvm_read` fetched. Neither pointer needs aligning.
///
/// To the same type, the value is copied bit for bit. To an integer, a float is truncated. To a float, the value is
/// rounded to nearest. To bool, anything but zero is true, NaN too. `FVM_ERR_OUT_OF_RANGE`: the value does not fit,
/// is NaN or infinite for an integer, or has an imaginary part for a real type. `FVM_ERR_UNSUPPORTED`: an unknown
/// type, or a conversion to an 8-bit float.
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
