//! Loads `libcuda.so.1` at first use, and turns its result codes into errors.

use std::ffi::CStr;
use std::ops::Deref;

use cudarc::driver::sys::{CUresult, CUstreamCaptureMode};
use fvm_common::driver::{ForLibrary, NOT_READY, NOT_SUPPORTED, OUT_OF_MEMORY, Outcome, STUB_LIBRARY};
use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

use crate::error::*;
use crate::process::Origin;

const OLDEST_VERSION: i32 = 12000;

pub struct Driver {
    origin: Origin,
    functions: ForLibrary,
}

impl Deref for Driver {
    type Target = ForLibrary;

    #[inline]
    fn deref(&self) -> &ForLibrary {
        &self.functions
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
                let functions = ForLibrary::resolve(|name| libc::dlsym(library, name.as_ptr())).map_err(|name| {
                    for_good(error!(FVM_ERR_NO_DEVICE, "the CUDA driver has no {name}: upgrade to 12.0 or later"))
                })?;
                check_start(functions.cuDriverGetVersion(&mut version))?;
                Self { origin: Origin::here(), functions }
            };
            let (major, minor) = (version / 1000, version % 1000 / 10);
            if version < OLDEST_VERSION {
                return Err(for_good(error!(
                    FVM_ERR_NO_DEVICE,
                    "the CUDA driver is version {major}.{minor}: upgrade to 12.0 or later"
                )));
            }
            // SAFETY: no precondition.
            check_start(unsafe { driver.cuInit(0) })?;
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

fn check_start(outcome: Outcome) -> Result<()> {
    match outcome.code {
        0 => Ok(()),
        // The toolkit's stub has no working `cuGetErrorName`.
        STUB_LIBRARY => Err(Error::new(
            FVM_ERR_NO_DEVICE,
            outcome.code,
            format_args!(
                "this libcuda.so.1 is the CUDA toolkit's stub, which is only for linking: take its `stubs` folder out \
                 of LD_LIBRARY_PATH and the program's run path, so that NVIDIA's driver is found"
            ),
        )),
        _ => Err(outcome.error(FVM_ERR_NO_DEVICE)),
    }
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

/// The ways to turn what a driver call returned into a result.
pub(super) trait Check {
    fn check(self) -> Result<()>;
    /// Like [`Self::check`], for a call in which `code` means that an argument of the caller's was wrong. `what`
    /// describes that argument.
    fn blame(self, code: i32, what: impl FnOnce() -> String) -> Result<()>;
    /// For a query: whether the work is done.
    fn done(self) -> Result<bool>;
    fn error(self, status: Status) -> Error;
}

impl Check for Outcome<'_> {
    #[inline]
    fn check(self) -> Result<()> {
        let status = match self.code {
            0 => return Ok(()),
            OUT_OF_MEMORY => FVM_ERR_OUT_OF_MEMORY,
            NOT_SUPPORTED => FVM_ERR_UNSUPPORTED,
            _ => FVM_ERR_DEVICE,
        };
        Err(self.error(status))
    }

    #[inline]
    fn blame(self, code: i32, what: impl FnOnce() -> String) -> Result<()> {
        if self.code == code {
            Err(out_of_line(move || self.error(FVM_ERR_INVALID_ARGUMENT).about(format_args!("{}", what()))))
        } else {
            self.check()
        }
    }

    #[inline]
    fn done(self) -> Result<bool> {
        if self.code == NOT_READY { Ok(false) } else { self.check().map(|()| true) }
    }

    #[cold]
    fn error(self, status: Status) -> Error {
        let name = self.names.of(self.code).unwrap_or("an unknown error".into());
        let call = self.call.trim_end_matches("_v2");
        Error::new(status, self.code, format_args!("{call} gave {name} ({})", self.code))
    }
}

/// Whether a graph capture caused the error, in which case the device may still be working.
pub fn is_about_capture(error: &Error) -> bool {
    let codes = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as i32
        ..=CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD as i32;
    error.status() == FVM_ERR_CAPTURING || codes.contains(&error.native())
}
