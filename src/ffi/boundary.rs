//! What every exported function does at the boundary: put off the thread's cancellation, catch panics, refuse null, and
//! read structs of any size.

use std::any::type_name;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;

use super::status::set_last_error;
use crate::device::enqueued;
use crate::error::{Error, FVM_ERR_DEVICE, FVM_OK, Result, Status, can_fall_back, catch_panic};
use crate::sync::without_cancellation;

/// A `struct_size` beyond this is taken for an uninitialised one.
const MAX_STRUCT_SIZE: usize = 4096;
/// No process on x86-64 or aarch64 has a larger address space.
const MAX_BYTES: usize = 1 << 56;

/// Runs the body of an exported function.
#[inline(always)]
pub fn call(body: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = without_cancellation(|| catch_panic(body)) else { return FVM_OK };
    set_last_error(&error);
    error.status()
}

/// [`call`] for a read on the caller's own stream. It keeps the promise of `fvm_can_fall_back`.
#[inline(always)]
pub fn call_read(body: impl FnOnce() -> Result<()>) -> Status {
    #[cold]
    fn half_way(error: Error) -> Error {
        if !can_fall_back(error.status()) {
            return error;
        }
        Error::new(FVM_ERR_DEVICE, error.native(), format_args!("the read failed half way: {}", error.message()))
    }
    let before = enqueued::count();
    call(|| body().map_err(|error| if enqueued::count() == before { error } else { half_way(error) }))
}

#[inline]
pub fn non_null<T>(pointer: *const T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| error!(FVM_ERR_INVALID_ARGUMENT, "`{name}` is null"))
}

/// Refuses `bytes` at `pointer` if no memory could hold them, as with a negative size that was converted to `size_t`.
#[inline]
pub fn check_range(pointer: *const c_void, bytes: usize, name: &str) -> Result<()> {
    if bytes != 0 {
        ensure!(
            bytes <= MAX_BYTES && non_null(pointer, name)?.addr().checked_add(bytes).is_some(),
            FVM_ERR_INVALID_ARGUMENT,
            "`bytes` is {bytes}, which from `{name}` at {pointer:p} runs past the end of the address space: it may be a negative size"
        );
    }
    Ok(())
}

/// # Safety
/// `pointer` is null, or points to a `T` that outlives `'a`.
#[inline]
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: not null, so valid by the contract above.
    Ok(unsafe { non_null(pointer, name)?.as_ref() })
}

/// An array of at most `limit` items, which may be null if it is empty.
///
/// # Safety
/// `pointer` is null, or points to `count` items that outlive `'a`.
#[inline]
pub unsafe fn array<'a, T>(pointer: *const T, count: usize, limit: usize, name: &str) -> Result<&'a [T]> {
    ensure!(count <= limit, FVM_ERR_INVALID_ARGUMENT, "`{name}` has length {count}, and the limit is {limit}");
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: not null, so valid by the contract above.
    Ok(unsafe { slice::from_raw_parts(non_null(pointer, name)?.as_ptr(), count) })
}

/// An [`array`] of pointers, none of them null.
///
/// # Safety
/// As for [`array`], and each pointer as for [`borrow`].
#[inline]
pub unsafe fn references<'a, T>(
    pointer: *const *const T,
    count: usize,
    limit: usize,
    name: &str,
) -> Result<&'a [&'a T]> {
    // SAFETY: by the contract above.
    let pointers = unsafe { array(pointer, count, limit, name)? };
    if let Some(index) = pointers.iter().position(|pointer| pointer.is_null()) {
        return Err(error!(FVM_ERR_INVALID_ARGUMENT, "`{name}[{index}]` is null"));
    }
    // SAFETY: a valid pointer that is not null has the layout of a reference.
    Ok(unsafe { slice::from_raw_parts(pointers.as_ptr().cast(), count) })
}

/// Copies each value of a batch to its output. Nothing is written if an output is null.
///
/// # Safety
/// `outs` is null or has a pointer for each value, and each of those is null or has room for its value.
pub unsafe fn scatter<'a>(
    values: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    outs: *const *mut c_void,
) -> Result<()> {
    // SAFETY: by the contract above.
    let outs = unsafe { array(outs, values.len(), usize::MAX, "outs")? };
    if outs.contains(&ptr::null_mut())
        && let Some(index) = values.clone().zip(outs).position(|(value, out)| out.is_null() && !value.is_empty())
    {
        return Err(error!(FVM_ERR_INVALID_ARGUMENT, "`outs[{index}]` is null"));
    }
    for (value, out) in values.zip(outs) {
        // SAFETY: by the contract above; the value is in fvm's own memory. The usual size spares a call to `memcpy`.
        unsafe {
            match value.len() {
                4 => ptr::copy_nonoverlapping(value.as_ptr(), out.cast(), 4),
                bytes => ptr::copy(value.as_ptr(), out.cast(), bytes),
            }
        }
    }
    Ok(())
}

/// Makes a handle, once it is known that there is somewhere to put it.
///
/// # Safety
/// `out` is null or writable.
#[inline]
pub unsafe fn create<T, Handle>(out: *mut *mut Handle, make: impl FnOnce() -> Result<*const T>) -> Result<()> {
    let out = non_null(out, "out")?;
    let handle = make()?;
    // SAFETY: by the contract above.
    unsafe { out.write(handle.cast_mut().cast()) };
    Ok(())
}

/// Lets `consume` have a handle, unless it is null.
#[inline]
pub fn release<T>(handle: *mut T, consume: impl FnOnce(*mut T)) {
    if !handle.is_null() {
        call(|| {
            consume(handle);
            Ok(())
        });
    }
}

/// Refuses a flag from a newer header.
#[inline(always)]
pub fn check_flags(flags: u64, known: u64) -> Result<()> {
    let unknown = flags & !known;
    ensure!(unknown == 0, FVM_ERR_UNSUPPORTED, "`flags` has bits that this version does not know: {unknown:#x}");
    Ok(())
}

/// The size that the caller's struct declares in its first field.
///
/// # Safety
/// `pointer` points to a struct that starts with its size.
#[inline]
pub unsafe fn struct_size<T>(pointer: NonNull<T>) -> Result<usize> {
    // SAFETY: by the contract above.
    let size = unsafe { pointer.cast::<usize>().read() };
    ensure!(
        size != 0 && size <= MAX_STRUCT_SIZE && size.is_multiple_of(align_of::<usize>()),
        FVM_ERR_INVALID_ARGUMENT,
        "`struct_size` is {size}: set it to sizeof({})",
        c_name::<T>()
    );
    Ok(size)
}

/// Reads a struct from a program built against an older or a newer header. Fields that it lacks are zero.
///
/// # Safety
/// `pointer` is null, or points to a struct that starts with its size. All zeroes are a valid `T`.
#[inline]
pub unsafe fn sized<T>(pointer: *const T) -> Result<T> {
    // SAFETY: by the contract above, which makes `size` bytes readable.
    unsafe {
        let Some(pointer) = NonNull::new(pointer.cast_mut()) else { return Ok(std::mem::zeroed()) };
        let size = struct_size(pointer)?;
        if size == size_of::<T>() {
            return Ok(pointer.read());
        }
        let bytes = slice::from_raw_parts(pointer.as_ptr().cast::<u8>(), size);
        let (known, unknown) = bytes.split_at(size.min(size_of::<T>()));
        ensure!(
            unknown.iter().all(|&byte| byte == 0),
            FVM_ERR_UNSUPPORTED,
            "{} sets a field that this version of fvm does not know: upgrade the library",
            c_name::<T>()
        );
        let mut value: T = std::mem::zeroed();
        ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len());
        Ok(value)
    }
}

fn c_name<T>() -> &'static str {
    type_name::<T>().rsplit(':').next().unwrap_or_default()
}

/// Text of at most `limit` bytes. Null is empty.
///
/// # Safety
/// `pointer` is null, or points to a C string that outlives `'a`.
#[inline]
pub unsafe fn text<'a>(pointer: *const std::ffi::c_char, limit: usize) -> &'a [u8] {
    if pointer.is_null() {
        return &[];
    }
    // SAFETY: by the contract above, and `strnlen` stops at the terminator.
    unsafe { slice::from_raw_parts(pointer.cast(), libc::strnlen(pointer, limit)) }
}
