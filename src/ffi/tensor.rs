//! A tensor's handle: making one, and the built-in ops.

use std::ffi::c_void;
use std::ptr;

use dlpack_ffi::{DLManagedTensor, DLManagedTensorVersioned};

use super::boundary::{array, borrow, call, create, non_null, release};
use super::stream::fvm_stream;
use crate::error::{Result, Status};
use crate::scalar::DType;
use crate::vm::{self, Deleter, FVM_MAX_DIMS, Handle, Layout, Tensor, TensorInfo};

/// A typed, strided view of a block of memory, which is called its storage. Each tensor belongs to a stream.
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

/// Creates a contiguous tensor whose contents are unspecified. Release `*out` with `fvm_tensor_release`.
///
/// CUDA memory is allocated, and later freed, in stream order. The allocation counts as a write to the tensor, so this
/// call may wait for the same reasons as `fvm_submit`.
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

/// Creates a tensor that borrows your memory. That is host memory on a CPU stream, and device, managed or pinned memory
/// on a CUDA stream. `data` is the address of the first element. `strides` count elements, and null means that the
/// tensor is contiguous. Release `*out` with `fvm_tensor_release`.
///
/// fvm assumes that the memory holds its value once the work that is now on the native stream of `stream` has finished.
/// It waits for no other CUDA stream. If another stream produces the value, first make this stream wait for that one,
/// for example with `cudaStreamWaitEvent`.
///
/// On an adopted stream you may keep the tensor and use it any number of times. Each read of it, and each op that lists
/// it, waits for everything on that stream, so it sees what you have launched there since. `fvm_stream_native` has the
/// details, which hold for both kinds of stream. If you write the memory on any other stream, even that of another
/// tensor of the same memory, tell fvm by an op on that stream which lists the tensor in its `writes`.
///
/// Tensors whose memory overlaps are ordered with each other and share the poison of a failed op, just as the views of
/// one tensor do. This holds across streams and VMs, and also if you wrap an address that `fvm_tensor_describe` gave.
///
/// An op's callback may use a second VM on the op's tensors. That VM then waits for what came before the op, but not
/// for the op itself or for later ones, so let its work finish before the callback returns. This holds for calls on the
/// callback's own thread, and for any thread's calls on an operand that the callback's thread wrapped. On CUDA, the
/// callback's calls first wait for its stream. So wrap the memory in the callback, and give helper threads the tensor.
/// A helper's own wrap looks like that of any other reader, and its uses wait for the op until their timeout. If the
/// callback uses memory that its op does not list, and the first VM has a conflicting use of it that is not launched
/// yet, the call gives `FVM_ERR_WOULD_DEADLOCK`. If a stream has over 16 such uses of one array queued, the bytes
/// between them may count as used too.
///
/// `deleter` may be null. fvm calls it with `context` once the tensor and its views have been released and every use of
/// them has finished. The memory must stay valid until then. If this call fails, it never calls `deleter`.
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

/// Does the same as `fvm_tensor_wrap`, for a DLPack tensor. On success fvm owns `source`, and runs its deleter by the
/// rules for deleters. On failure you still own it. If `source` is flagged as read-only, writes to the tensor are
/// refused.
///
/// A CPU stream takes CPU memory and pinned memory. A CUDA stream takes the memory of its own device, managed memory
/// and pinned memory.
///
/// By DLPack's convention, the library that exports a tensor orders its work before a stream that the importer names.
/// Name the stream that `fvm_stream_native` gives, or 1 if that is null.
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

/// Does the same as `fvm_tensor_from_dlpack`, for the struct that DLPack used before its version 1.0.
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

/// Creates a view: a tensor that shares the storage of `base`, and is ordered together with it. The view may outlive
/// `base`. Release `*out` with `fvm_tensor_release`.
///
/// `offset` counts elements from the first element of `base`. Strides may be zero or negative, and null means that the
/// view is contiguous. The whole view must lie inside the storage.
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

/// Returns the tensor's address, device, type, shape and strides. The result is valid until the tensor is released. It
/// is null if `tensor` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_describe(tensor: *const fvm_tensor) -> *const TensorInfo {
    // SAFETY: the header's contract, and a handle comes from `Handle::into_raw`.
    unsafe { tensor.cast::<Tensor>().as_ref() }.into_iter().for_each(Tensor::publish);
    // A `Tensor` starts with its description.
    tensor.cast()
}

/// Writes the whole tensor from host memory. `src` holds the elements in row-major order, and `bytes` must be the size
/// of the tensor. You may reuse `src` as soon as the call returns. The write is ordered like an op on the tensor's
/// stream, and has the errors of `fvm_submit`. This call runs deleters.
///
/// A view with a stride of zero is refused, and so is a view whose elements overlap by more than `FVM_MAX_OVERLAP`.
///
/// fvm keeps a copy of `src` until the write has run. If that copy would take the stream's total past
/// `FVM_MAX_STAGED_BYTES`, the call first waits for earlier writes, unless it is made in a callback or during a graph
/// capture. A single write that is larger than the limit waits until it is the only one. The temporary buffers of
/// strided copies and reads count towards the total too. Copies of up to 4096 bytes do not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_write(tensor: *mut fvm_tensor, src: *const c_void, bytes: usize) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        vm::write(self::tensor(tensor, "tensor")?, array(src.cast(), bytes, isize::MAX as usize, "src")?)
    })
}

/// Sets every element of the tensor to `*value`, which has the tensor's type. `bytes` must be the size of that type.
/// The fill is ordered like an op on the tensor's stream, and has the errors of `fvm_submit`. This call runs deleters.
///
/// `FVM_MAX_OVERLAP` limits the view as it does for `fvm_tensor_write`, but a stride of zero is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_fill(tensor: *mut fvm_tensor, value: *const c_void, bytes: usize) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        vm::fill(self::tensor(tensor, "tensor")?, array(value.cast(), bytes, isize::MAX as usize, "value")?)
    })
}

/// Copies `src` to `dst`, which must have the same type and shape. The two may overlap, and may be on any two devices.
/// `dst` has the same limits as the tensor of `fvm_tensor_write`.
///
/// The copy is ordered like an op on the stream of `dst`, or on the stream of `src` if only `src` is on a CUDA stream.
/// It has the errors of `fvm_submit`. This call runs deleters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_copy(dst: *mut fvm_tensor, src: *const fvm_tensor) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe { vm::copy(tensor(dst, "dst")?, tensor(src, "src")?) })
}

/// Releases the tensor's handle, and never waits. Ops and reads that have already been submitted keep its memory alive.
/// This call runs deleters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_tensor_release(tensor: *mut fvm_tensor) {
    // SAFETY: a handle comes from `Handle::into_raw`, and the caller gives it up.
    release(tensor.cast::<Tensor>(), |tensor| unsafe { Handle::release(tensor) })
}
