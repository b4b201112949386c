//! A tensor's handle: making one, and the built-in ops.

use std::ffi::c_void;
use std::ptr;

use dlpack_ffi::{DLManagedTensor, DLManagedTensorVersioned};

use super::boundary::{array, borrow, call, create, non_null, release};
use super::stream::fvm_stream;
use crate::error::{Result, Status};
use crate::scalar::DType;
use crate::vm::{self, Deleter, FVM_MAX_DIMS, Handle, Layout, Tensor, TensorInfo};

/// A typed, strided view of some storage, on a stream.
pub struct fvm_tensor(());

/// # Safety
/// `handle` is null, or a tensor that is not released during `'a`.
#[inline]
pub(super) unsafe fn tensor<'a>(handle: *const fvm_tensor, name: &str) -> Result<&'a Tensor> {
    // SAFETY: a handle comes from `Handle::into_raw`.
    unsafe { borrow(handle.cast(), name) }
}

/// # Safety
/// `shape` and `strides` are null, or have `ndim` items.
unsafe fn layout(ndim: usize, shape: *const i64, strides: *const i64) -> Result<Layout> {
    // SAFETY: by the contract above.
    unsafe {
        let strides = if strides.is_null() { None } else { Some(array(strides, ndim, FVM_MAX_DIMS, "shape")?) };
        Layout::new(array(shape, ndim, FVM_MAX_DIMS, "shape")?, strides)
    }
}

/// Makes a contiguous tensor whose contents are unspecified. CUDA memory is allocated, and later freed, in stream
/// order; that counts as a write, so the call may wait as `fvm_submit` does. Release `*out` with `fvm_tensor_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_create(
    stream: *mut fvm_stream,
    dtype: DType,
    ndim: usize,
    shape: *const i64,
    out: *mut *mut fvm_tensor,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || {
            let stream = borrow(stream, "stream")?.handle();
            Ok(Handle::into_raw(Tensor::create(stream, dtype, layout(ndim, shape, ptr::null())?)?))
        })
    })
}

/// Makes a tensor that borrows the caller's memory: host memory on a CPU stream, and device, managed or pinned memory
/// on a CUDA stream. `data` is the first element. `strides` count elements, and null means contiguous.
///
/// Wrapping counts as a write, behind all that is now on the native stream of `stream`, and on no other. If another
/// stream produces the memory, first have this one wait for it, as with `cudaStreamWaitEvent`.
///
/// On an adopted stream, a wrap may be kept and read any number of times: each read waits for all that is on that
/// stream, so it sees what the host has launched there since. In every other case a later write from outside must be
/// declared by an op: before a read on a stream that fvm made, and before an op on another stream uses the tensor.
///
/// Tensors whose memory overlaps are ordered with each other, and share the poison of a failed op, as the views of one
/// tensor do. That holds across streams and VMs, and for a wrap of the address that `fvm_tensor_describe` gave. The one
/// exception lets an op's callback use a second VM on the op's operands: those calls do not wait for the first VM.
///
/// `deleter` may be null. It runs once the tensor and its views are released and every use has finished; until then
/// the memory must stay valid. A call that fails never runs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_wrap(
    stream: *mut fvm_stream,
    data: *mut c_void,
    dtype: DType,
    ndim: usize,
    shape: *const i64,
    strides: *const i64,
    deleter: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
    out: *mut *mut fvm_tensor,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || {
            let (stream, layout) = (borrow(stream, "stream")?.handle(), layout(ndim, shape, strides)?);
            let deleter = deleter.map(|run| Deleter::new(run, context));
            Ok(Handle::into_raw(Tensor::wrap(stream, data.cast(), dtype, layout, deleter, false)?))
        })
    })
}

/// `fvm_tensor_wrap` for a DLPack tensor. On success fvm owns `source`, and runs its deleter as it runs any other; on
/// failure the caller still does. A tensor flagged read-only refuses writes.
///
/// A CPU stream takes CPU and pinned memory. A CUDA stream takes its own device's, managed and pinned memory. By
/// DLPack's convention the producer orders its work before the consumer's stream: give it `fvm_stream_native`, or 1
/// if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_from_dlpack(
    stream: *mut fvm_stream,
    source: *mut DLManagedTensorVersioned,
    out: *mut *mut fvm_tensor,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || {
            let stream = borrow(stream, "stream")?.handle();
            Ok(Handle::into_raw(vm::from_dlpack(stream, non_null(source, "source")?)?))
        })
    })
}

/// `fvm_tensor_from_dlpack` for the struct of DLPack before 1.0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_from_dlpack_legacy(
    stream: *mut fvm_stream,
    source: *mut DLManagedTensor,
    out: *mut *mut fvm_tensor,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || {
            let stream = borrow(stream, "stream")?.handle();
            Ok(Handle::into_raw(vm::from_legacy_dlpack(stream, non_null(source, "source")?)?))
        })
    })
}

/// Makes a tensor that shares `base`'s storage and its ordering, and may outlive `base`. `offset` counts elements from
/// `base`'s first. Strides may be zero or negative, and null means contiguous. The view must lie inside the storage.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_view(
    base: *mut fvm_tensor,
    ndim: usize,
    shape: *const i64,
    strides: *const i64,
    offset: i64,
    out: *mut *mut fvm_tensor,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || Ok(Handle::into_raw(tensor(base, "base")?.view(layout(ndim, shape, strides)?, offset)?)))
    })
}

/// The tensor's address, device, type and shape, valid until it is released. Null for a null tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_describe(tensor: *const fvm_tensor) -> *const TensorInfo {
    // SAFETY: the header's contract, and a handle comes from `Handle::into_raw`.
    unsafe { tensor.cast::<Tensor>().as_ref() }.into_iter().for_each(Tensor::publish);
    // A `Tensor` starts with its description.
    tensor.cast()
}

/// Writes the whole tensor from `src`, which holds its elements in row-major order and may be reused as soon as the
/// call returns. `bytes` is the tensor's size. A stride of zero is refused, and so is a view whose elements outnumber
/// the places that it reaches by more than `FVM_MAX_OVERLAP`. Ordered like an op on the tensor's stream, with
/// `fvm_submit`'s errors. Runs deleters.
///
/// fvm keeps a copy of `src` until the write has run. If that would take the stream's copies past
/// `FVM_MAX_STAGED_BYTES`, the call first waits for earlier writes, unless it is made in a callback or a capture. A
/// larger write waits until it is the only one. The temporaries of strided copies and reads count too, and copies of up
/// to 4096 bytes do not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_write(tensor: *mut fvm_tensor, src: *const c_void, bytes: usize) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        vm::write(self::tensor(tensor, "tensor")?, array(src.cast(), bytes, isize::MAX as usize, "src")?)
    })
}

/// Sets every element to `*value`, which has the tensor's type; `bytes` is that type's size. Ordered like an op on
/// the tensor's stream, with `fvm_submit`'s errors. `FVM_MAX_OVERLAP` limits it as it does `fvm_tensor_write`, but a
/// stride of zero is allowed. Runs deleters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_fill(tensor: *mut fvm_tensor, value: *const c_void, bytes: usize) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        vm::fill(self::tensor(tensor, "tensor")?, array(value.cast(), bytes, isize::MAX as usize, "value")?)
    })
}

/// Copies `src` to `dst`, which has the same type and shape. They may overlap, and may be on any two devices.
/// `dst` has the limits of `fvm_tensor_write`. Ordered like an op on `dst`'s stream, or on `src`'s if only that is a
/// CUDA stream, with `fvm_submit`'s errors. Runs deleters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_copy(dst: *mut fvm_tensor, src: *const fvm_tensor) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { vm::copy(tensor(dst, "dst")?, tensor(src, "src")?) })
}

/// Releases the handle, and never waits. Ops and reads that were started keep the memory alive. Runs deleters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_release(tensor: *mut fvm_tensor) {
    // SAFETY: a handle comes from `Handle::into_raw`, and the caller gives it up.
    release(tensor.cast::<Tensor>(), |tensor| unsafe { Handle::release(tensor) })
}
