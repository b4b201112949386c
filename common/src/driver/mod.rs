//! The functions of the CUDA driver that fvm calls, and their result codes.
//!
//! cudarc supplies the types and constants, but fvm does not call through it. cudarc's loader panics on failure, and
//! would mistake a toolkit's stub `libcuda.so` for the driver. Its `CUresult` is also a closed enum, so a newer
//! driver's code would be undefined behaviour. For the same reason, enums that the driver writes are integers here.
//!
//! `libfvm` and the swap each have a table of their own, so that neither looks up a function which it never calls. The
//! Python package's C code gets its declarations from here too, through a header that a test writes.

#![allow(non_snake_case)]

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cudarc::driver::sys::*;

/// A `CUresult`. The runtime's `cudaError_t` gives the codes below the same numbers.
pub type Code = i32;
pub const SUCCESS: Code = CUresult::CUDA_SUCCESS as Code;
pub const INVALID_VALUE: Code = CUresult::CUDA_ERROR_INVALID_VALUE as Code;
pub const OUT_OF_MEMORY: Code = CUresult::CUDA_ERROR_OUT_OF_MEMORY as Code;
pub const DEINITIALIZED: Code = CUresult::CUDA_ERROR_DEINITIALIZED as Code;
pub const STUB_LIBRARY: Code = CUresult::CUDA_ERROR_STUB_LIBRARY as Code;
pub const INVALID_HANDLE: Code = CUresult::CUDA_ERROR_INVALID_HANDLE as Code;
pub const NOT_READY: Code = CUresult::CUDA_ERROR_NOT_READY as Code;
pub const NOT_SUPPORTED: Code = CUresult::CUDA_ERROR_NOT_SUPPORTED as Code;
pub const CAPTURE_IMPLICIT: Code = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as Code;

/// The driver's `cuGetErrorName`.
#[derive(Clone, Copy)]
pub struct Names(unsafe extern "C" fn(Code, *mut *const c_char) -> Code);

impl Names {
    pub fn of(self, code: Code) -> Option<Cow<'static, str>> {
        let mut name = ptr::null();
        // SAFETY: the driver sets the output to null or to a static C string.
        unsafe {
            (self.0)(code, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
        }
    }
}

/// What a call returned.
#[must_use]
pub struct Outcome<'a> {
    pub code: Code,
    pub call: &'static str,
    pub names: &'a Names,
}

/// Declares one table, with a method for each function. The method of a `later` function gives `None` on a driver that
/// lacks it.
macro_rules! table {
    (
        $table:ident
        { $($name:ident($($argument:ident: $type:ty),*);)* }
        later { $($later:ident($($later_argument:ident: $later_type:ty),*);)* }
    ) => {
        pub struct $table {
            pub names: Names,
            $($name: unsafe extern "C" fn($($type),*) -> Code,)*
            $($later: Option<unsafe extern "C" fn($($later_type),*) -> Code>,)*
        }

        #[allow(clippy::missing_safety_doc, reason = "cuda.h has each function's contract")]
        impl $table {
            /// Returns the name of the first function that is missing, if one is.
            ///
            /// # Safety
            /// `find` gives the address of the driver's function of that name, or null.
            pub unsafe fn resolve(find: impl Fn(&CStr) -> *mut c_void) -> Result<Self, &'static str> {
                // SAFETY: the driver exports each name with the signature that is declared for it below.
                unsafe {
                    Ok(Self {
                        $($name: function(&find, concat!(stringify!($name), "\0"))?,)*
                        $($later: function(&find, concat!(stringify!($later), "\0")).ok(),)*
                        names: Names(function(&find, "cuGetErrorName\0")?),
                    })
                }
            }

            $(#[inline]
            pub unsafe fn $name(&self, $($argument: $type),*) -> Outcome<'_> {
                // SAFETY: the caller keeps the driver's contract for this function.
                Outcome { code: unsafe { (self.$name)($($argument),*) }, call: stringify!($name), names: &self.names }
            })*

            $(#[inline]
            pub unsafe fn $later(&self, $($later_argument: $later_type),*) -> Option<Outcome<'_>> {
                // SAFETY: as above.
                let code = unsafe { self.$later?($($later_argument),*) };
                Some(Outcome { code, call: stringify!($later), names: &self.names })
            })*
        }
    };
}

/// # Safety
/// `F` is the type of the function that `find` gives for `name`, which ends in a NUL.
unsafe fn function<F>(find: impl Fn(&CStr) -> *mut c_void, name: &'static str) -> Result<F, &'static str> {
    let address = CStr::from_bytes_with_nul(name.as_bytes()).map_or(ptr::null_mut(), find);
    // SAFETY: by the contract above.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) }).ok_or(name.trim_end_matches('\0'))
}

macro_rules! tables {
    (
        both { $($both:tt)* } library { $($own:tt)* } later $later:tt swap { $($swaps:tt)* } later $swaps_later:tt
        python { $($pythons:tt)* }
    ) => {
        table!(ForLibrary { $($own)* $($both)* } later $later);
        table!(ForSwap { $($swaps)* $($both)* } later $swaps_later);
        #[cfg(test)]
        const SIGNATURES: &[tests::Signature] = tests::signatures!($($both)* $($own)* $($swaps)* $($pythons)*);
    };
}

tables! {
    both {
        cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
        cuCtxGetCurrent(context: *mut CUcontext);
        cuCtxGetDevice(device: *mut CUdevice);
        cuCtxGetId(context: CUcontext, id: *mut u64);
        cuThreadExchangeStreamCaptureMode(mode: *mut u32);
        cuStreamIsCapturing(stream: CUstream, status: *mut u32);
        cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
        cuStreamQuery(stream: CUstream);
        cuEventCreate(event: *mut CUevent, flags: u32);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuPointerGetAttributes(
            count: u32, attributes: *mut CUpointer_attribute, values: *mut *mut c_void, data: CUdeviceptr
        );
    }

    library {
        cuInit(flags: u32);
        cuDriverGetVersion(version: *mut i32);
        cuDeviceGetCount(count: *mut i32);
        cuDeviceGet(device: *mut CUdevice, ordinal: i32);
        cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        cuCtxPushCurrent_v2(context: CUcontext);
        cuCtxPopCurrent_v2(context: *mut CUcontext);
        cuStreamCreate(stream: *mut CUstream, flags: u32);
        cuStreamDestroy_v2(stream: CUstream);
        cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
        cuStreamGetId(stream: CUstream, id: *mut u64);
        cuMemHostAlloc(data: *mut *mut c_void, bytes: usize, flags: u32);
        cuMemAlloc_v2(data: *mut CUdeviceptr, bytes: usize);
        cuMemAllocAsync(data: *mut CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemFreeAsync(data: CUdeviceptr, stream: CUstream);
        cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, data: CUdeviceptr);
        cuMemcpyDtoHAsync_v2(dst: *mut c_void, src: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemcpyHtoDAsync_v2(dst: CUdeviceptr, src: *const c_void, bytes: usize, stream: CUstream);
        cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
        cuMemcpyPeerAsync(
            dst: CUdeviceptr, to: CUcontext, src: CUdeviceptr, from: CUcontext, bytes: usize, stream: CUstream
        );
        cuMemsetD2D8Async(dst: CUdeviceptr, pitch: usize, value: u8, width: usize, height: usize, stream: CUstream);
        cuMemsetD2D16Async(dst: CUdeviceptr, pitch: usize, value: u16, width: usize, height: usize, stream: CUstream);
        cuMemsetD2D32Async(dst: CUdeviceptr, pitch: usize, value: u32, width: usize, height: usize, stream: CUstream);
        cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
        cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        cuLaunchKernelEx(
            config: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void, extra: *mut *mut c_void
        );
    }
    later {
        cuStreamGetCtx_v2(stream: CUstream, context: *mut CUcontext, green: *mut *mut c_void);
        cuCtxFromGreenCtx(context: *mut CUcontext, green: *mut c_void);
    }

    swap {
        cuCtxGetFlags(flags: *mut u32);
        cuCtxGetLimit(value: *mut usize, limit: CUlimit);
        cuCtxSetLimit(limit: CUlimit, value: usize);
        cuDeviceGetDefaultMemPool(pool: *mut CUmemoryPool, device: CUdevice);
        cuMemPoolGetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut u64);
        cuEventDestroy_v2(event: CUevent);
        cuEventSynchronize(event: CUevent);
    }
    later {
        cuCtxRecordEvent(context: CUcontext, event: CUevent);
    }

    python {
        cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut u32, is_active: *mut i32);
        cuLaunchKernel(
            function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
            shared_bytes: u32, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
        );
    }
}
