//! Loads `libcuda.so.1` at first use, and turns its result codes into errors.
//!
//! cudarc supplies the types and constants, but fvm does not call through it. cudarc's loader panics on failure, and
//! would mistake a toolkit's stub `libcuda.so` for the driver. Its `CUresult` is also a closed enum, so a newer
//! driver's code would be undefined behaviour.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cudarc::driver::sys::*;
use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

use crate::error::*;
use crate::process::Origin;

const OLDEST_VERSION: i32 = 12000;

pub(super) const INVALID_VALUE: i32 = CUresult::CUDA_ERROR_INVALID_VALUE as i32;
pub(super) const INVALID_HANDLE: i32 = CUresult::CUDA_ERROR_INVALID_HANDLE as i32;
pub(super) const CAPTURE_IMPLICIT: i32 = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as i32;
pub(super) const DEINITIALIZED: i32 = CUresult::CUDA_ERROR_DEINITIALIZED as i32;
const NOT_READY: i32 = CUresult::CUDA_ERROR_NOT_READY as i32;
pub(super) const OUT_OF_MEMORY: i32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32;
const STUB_LIBRARY: i32 = CUresult::CUDA_ERROR_STUB_LIBRARY as i32;
const NOT_SUPPORTED: i32 = CUresult::CUDA_ERROR_NOT_SUPPORTED as i32;

/// Declares the table of functions, and a method for each. Enums that the driver writes are taken as integers.
/// The method of a `later` function gives `None` on a driver that lacks it.
macro_rules! functions {
    (
        always { $($name:ident($($argument:ident: $type:ty),*);)* }
        later { $($later:ident($($later_argument:ident: $later_type:ty),*);)* }
    ) => {
        pub struct Driver {
            origin: Origin,
            $($name: unsafe extern "C" fn($($type),*) -> i32,)*
            $($later: Option<unsafe extern "C" fn($($later_type),*) -> i32>,)*
        }

        impl Driver {
            /// # Safety
            /// `library` is an open CUDA driver.
            unsafe fn resolve(library: *mut c_void) -> Result<Self> {
                // SAFETY: the driver exports each name with the signature declared for it below.
                unsafe {
                    Ok(Self {
                        origin: Origin::here(),
                        $($name: std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> i32>(
                            symbol(library, concat!(stringify!($name), "\0"))?,
                        ),)*
                        $($later: symbol(library, concat!(stringify!($later), "\0")).ok().map(|address| {
                            std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($later_type),*) -> i32>(address)
                        }),)*
                    })
                }
            }

            $(#[inline]
            pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Outcome<'_> {
                // SAFETY: the caller keeps the driver's contract for this function.
                Outcome { code: unsafe { (self.$name)($($argument),*) }, call: stringify!($name), driver: self }
            })*

            $(#[inline]
            pub(super) unsafe fn $later(&self, $($later_argument: $later_type),*) -> Option<Outcome<'_>> {
                // SAFETY: as above.
                let code = unsafe { self.$later?($($later_argument),*) };
                Some(Outcome { code, call: stringify!($later), driver: self })
            })*
        }
    };
}

functions! {
    always {
        cuInit(flags: u32);
        cuDriverGetVersion(version: *mut i32);
        cuGetErrorName(code: i32, name: *mut *const c_char);
        cuDeviceGetCount(count: *mut i32);
        cuDeviceGet(device: *mut CUdevice, ordinal: i32);
        cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
        cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        cuCtxGetCurrent(context: *mut CUcontext);
        cuCtxPushCurrent_v2(context: CUcontext);
        cuCtxPopCurrent_v2(context: *mut CUcontext);
        cuCtxGetDevice(device: *mut CUdevice);
        cuCtxGetId(context: CUcontext, id: *mut u64);
        cuThreadExchangeStreamCaptureMode(mode: *mut u32);
        cuStreamCreate(stream: *mut CUstream, flags: u32);
        cuStreamDestroy_v2(stream: CUstream);
        cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
        cuStreamGetId(stream: CUstream, id: *mut u64);
        cuStreamIsCapturing(stream: CUstream, status: *mut u32);
        cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
        cuStreamQuery(stream: CUstream);
        cuEventCreate(event: *mut CUevent, flags: u32);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuMemHostAlloc(data: *mut *mut c_void, bytes: usize, flags: u32);
        cuMemAlloc_v2(data: *mut CUdeviceptr, bytes: usize);
        cuMemAllocAsync(data: *mut CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemFreeAsync(data: CUdeviceptr, stream: CUstream);
        cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, data: CUdeviceptr);
        cuPointerGetAttributes(
            count: u32, attributes: *mut CUpointer_attribute, values: *mut *mut c_void, data: CUdeviceptr
        );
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
}

static DRIVER: OnceCell<Driver> = OnceCell::new();

impl Driver {
    #[inline]
    pub fn get() -> Result<&'static Self> {
        match DRIVER.get() {
            Some(driver) if driver.is_usable() => Ok(driver),
            _ => Self::load(),
        }
    }

    /// False in a forked child.
    #[inline]
    pub fn is_usable(&self) -> bool {
        self.origin.is_here()
    }

    /// Whether this process, and not just its parent, has used the driver.
    pub fn is_loaded() -> bool {
        DRIVER.get().is_some_and(Self::is_usable)
    }

    #[cold]
    fn load() -> Result<&'static Self> {
        static OPENED_BY: OnceBox<Origin> = OnceBox::new();
        // Looking for the library searches the file system, which a caller that falls back would pay for at each read.
        static MISSING_OR_OLD: OnceBox<Error> = OnceBox::new();
        if let Some(error) = MISSING_OR_OLD.get() {
            return Err(error.clone());
        }
        let for_good = |error: Error| MISSING_OR_OLD.get_or_init(|| Box::new(error)).clone();
        // SAFETY: the name is a C string, and so is what `dlerror` gives after a failure. The library is never closed.
        let library = unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            let reason = || CStr::from_ptr(libc::dlerror()).to_string_lossy();
            if library.is_null() {
                return Err(for_good(error!(
                    FVM_ERR_NO_DEVICE,
                    "no CUDA driver ({}): install NVIDIA's driver for CUDA 12.0 or later",
                    reason()
                )));
            }
            library
        };
        // Check for a fork before entering the cell, because the fork may have happened while the parent was
        // initialising it.
        OPENED_BY.get_or_init(|| Box::new(Origin::here())).check("the CUDA driver")?;
        DRIVER.get_or_try_init(|| {
            let mut version = 0;
            // SAFETY: the library is the driver, and the output is a local.
            let driver = unsafe {
                let driver = Self::resolve(library).map_err(for_good)?;
                driver.cuDriverGetVersion(&mut version).check_as(FVM_ERR_NO_DEVICE)?;
                driver
            };
            let (major, minor) = (version / 1000, version % 1000 / 10);
            if version < OLDEST_VERSION {
                return Err(for_good(error!(
                    FVM_ERR_NO_DEVICE,
                    "the CUDA driver is version {major}.{minor}: upgrade to 12.0 or later"
                )));
            }
            // SAFETY: no precondition.
            unsafe { driver.cuInit(0) }.check_as(FVM_ERR_NO_DEVICE)?;
            Ok(driver)
        })
    }

    /// Puts the thread in relaxed capture mode until the guard is dropped, so that its calls cannot invalidate another
    /// thread's graph capture. Only the calls of a read that merely inspect or enqueue are made without this.
    #[inline]
    pub(super) fn relax(&'static self) -> Result<Relaxed> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the mode is a local.
        unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) }.check()?;
        Ok(Relaxed { driver: self, previous: mode })
    }
}

/// # Safety
/// `library` is open, and `name` ends in a NUL.
unsafe fn symbol(library: *mut c_void, name: &str) -> Result<*mut c_void> {
    // SAFETY: by the contract above.
    let address = unsafe { libc::dlsym(library, name.as_ptr().cast()) };
    let name = name.trim_end_matches('\0');
    ensure!(!address.is_null(), FVM_ERR_NO_DEVICE, "the CUDA driver has no {name}: upgrade to 12.0 or later");
    Ok(address)
}

pub(super) struct Relaxed {
    driver: &'static Driver,
    previous: u32,
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the mode is the one that the driver gave.
        let _ = unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut self.previous) };
    }
}

/// What a driver call returned.
#[must_use]
pub(super) struct Outcome<'a> {
    pub code: i32,
    call: &'static str,
    driver: &'a Driver,
}

impl Outcome<'_> {
    #[inline]
    pub fn check(self) -> Result<()> {
        let status = match self.code {
            0 => return Ok(()),
            OUT_OF_MEMORY => FVM_ERR_OUT_OF_MEMORY,
            NOT_SUPPORTED => FVM_ERR_UNSUPPORTED,
            _ => FVM_ERR_DEVICE,
        };
        Err(self.error(status))
    }

    /// Like [`Self::check`], for a call in which `code` means that an argument of the caller's was wrong. `what`
    /// describes that argument.
    #[inline]
    pub fn blame(self, code: i32, what: impl FnOnce() -> String) -> Result<()> {
        if self.code == code {
            Err(out_of_line(move || self.error(FVM_ERR_INVALID_ARGUMENT).about(format_args!("{}", what()))))
        } else {
            self.check()
        }
    }

    /// For a query: whether the work is done.
    #[inline]
    pub fn done(self) -> Result<bool> {
        if self.code == NOT_READY { Ok(false) } else { self.check().map(|()| true) }
    }

    fn check_as(self, status: Status) -> Result<()> {
        match self.code {
            0 => Ok(()),
            // The toolkit's stub has no working `cuGetErrorName`.
            STUB_LIBRARY => Err(Error::new(
                status,
                self.code,
                format_args!(
                    "this libcuda.so.1 is the CUDA toolkit's stub, which is only for linking: take its `stubs` folder \
                     out of LD_LIBRARY_PATH and the program's run path, so that NVIDIA's driver is found"
                ),
            )),
            _ => Err(self.error(status)),
        }
    }

    #[cold]
    pub fn error(self, status: Status) -> Error {
        let mut name = ptr::null();
        // SAFETY: the driver sets the output to null or to a static C string.
        let name = unsafe {
            let _ = self.driver.cuGetErrorName(self.code, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        let call = self.call.trim_end_matches("_v2");
        Error::new(status, self.code, format_args!("{call} gave {} ({})", name.to_string_lossy(), self.code))
    }
}

/// Whether a graph capture caused the error, in which case the device may still be working.
pub fn is_about_capture(error: &Error) -> bool {
    let codes = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as i32
        ..=CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD as i32;
    error.status() == FVM_ERR_CAPTURING || codes.contains(&error.native())
}
