//! A CUDA stream together with its context: entering it, refusing graph captures, and recording and waiting for events.

use std::ffi::c_void;
use std::{fmt, ptr};

use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use cudarc::driver::sys::{CUstream, CUstream_flags};
use fvm_common::driver::CAPTURE_IMPLICIT;

use super::context::{self, Context, Current};
use super::driver::{Check, Driver};
use super::event::Event;
use crate::error::{FVM_ERR_CAPTURING, Result};

/// The value of `CU_STREAM_PER_THREAD`. Handles up to this value name a default stream of whichever context is current.
const PER_THREAD: usize = 2;

/// Methods that enqueue need the context to be current: see [`Stream::enter`].
#[derive(Clone, Copy)]
pub struct Stream {
    pub context: &'static Context,
    pub(super) raw: CUstream,
}

// SAFETY: the driver's handles work from any thread. The per-thread handle is only enqueued on by the caller's own.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// Finds the context of the host's stream, and enters it.
    ///
    /// # Safety
    /// `handle` is a CUDA stream for as long as the result, or a copy of it, is used.
    #[inline]
    pub unsafe fn enter_native(ordinal: Option<i32>, handle: *mut c_void) -> Result<(Self, Current)> {
        let (driver, raw) = (Driver::get()?, handle.cast());
        let current = context::current(driver)?;
        let context = if handle.addr() <= PER_THREAD {
            Context::for_device_given(driver, current, ordinal)?
        } else {
            // SAFETY: by the contract above.
            unsafe { Context::of_stream(driver, raw)? }
        };
        let stream = Self { context, raw };
        if let Some(ordinal) = ordinal.filter(|&ordinal| ordinal != context.ordinal) {
            return Err(error!(
                FVM_ERR_INVALID_ARGUMENT,
                "device {ordinal} was asked for, with {stream}: give the stream's own device, or FVM_DEVICE_ID_CURRENT"
            ));
        }
        let current = context.enter_from(current)?;
        stream.refuse_capture()?;
        Ok((stream, current))
    }

    /// Like [`Self::enter_native`], for a stream of the host's that will be used from any thread.
    ///
    /// # Safety
    /// As for [`Self::enter_native`].
    pub unsafe fn adopt(ordinal: Option<i32>, handle: *mut c_void) -> Result<Self> {
        ensure!(
            handle.addr() != PER_THREAD,
            FVM_ERR_INVALID_ARGUMENT,
            "the per-thread stream cannot be adopted, because its handle means a different stream on each thread: use fvm_read"
        );
        // SAFETY: by the contract above.
        Ok(unsafe { Self::enter_native(ordinal, handle)? }.0)
    }

    pub fn create(context: &'static Context) -> Result<Self> {
        let _entered = (context.enter()?, context.driver.relax()?);
        let mut raw = ptr::null_mut();
        // SAFETY: the output is a local.
        unsafe { context.driver.cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) }.check()?;
        Ok(Self { context, raw })
    }

    /// The context's stream for copies that wait for nothing. It is never destroyed.
    pub fn side(context: &'static Context) -> Result<Self> {
        let context = context.owner();
        let raw = *context.side_stream.get_or_try_init(|| Self::create(context).map(|stream| stream.raw))?;
        Ok(Self { context, raw })
    }

    /// Returns at once: the driver lets the stream's work finish first.
    ///
    /// # Safety
    /// It came from [`Self::create`], and no copy of it is used again.
    pub unsafe fn destroy(self) {
        if let (Ok(_current), Ok(_relaxed)) = (self.context.enter(), self.driver().relax()) {
            // SAFETY: by the contract above.
            let _ = unsafe { self.driver().cuStreamDestroy_v2(self.raw) };
        }
    }

    /// Makes the stream's context current, and refuses a capturing stream.
    #[inline]
    pub fn enter(&self) -> Result<Current> {
        let current = self.context.enter()?;
        // The handle of a default stream refers to the current context. So the stream's own context must be current,
        // even if it is a green context.
        if self.raw.addr() <= PER_THREAD && !ptr::eq(self.context, self.context.owner()) {
            drop(current);
            let current = Current::enter(self.driver(), self.context.raw, context::current(self.driver())?)?;
            return self.refuse_capture().map(|()| current);
        }
        self.refuse_capture()?;
        Ok(current)
    }

    /// Fails if the stream is capturing a graph. A copy would become part of the graph, and its value would never
    /// arrive. The context must be current.
    #[inline]
    fn refuse_capture(&self) -> Result<()> {
        let mut status = 0;
        // SAFETY: the output is a local.
        let outcome = unsafe { self.driver().cuStreamIsCapturing(self.raw, &mut status) };
        if outcome.code == CAPTURE_IMPLICIT {
            return Err(outcome
                .error(FVM_ERR_CAPTURING)
                .about(format_args!("{self} would join a stream that is capturing a graph")));
        }
        outcome.check()?;
        ensure!(
            status == CU_STREAM_CAPTURE_STATUS_NONE as u32,
            FVM_ERR_CAPTURING,
            "{self} is capturing a graph: end the capture first"
        );
        Ok(())
    }

    /// Records `event`, which must belong to this stream's context.
    #[inline]
    pub fn record(&self, event: Event) -> Result<()> {
        // SAFETY: the context is current and so alive, with its stream and its event.
        unsafe { self.driver().cuEventRecord(event.0, self.raw) }.check()
    }

    /// Makes later work on this stream wait for `event`, which belongs to the context `owner`.
    pub fn wait_for(&self, event: Event, owner: &Context) -> Result<()> {
        owner.owner().check_alive()?;
        // SAFETY: both contexts are alive.
        unsafe { self.driver().cuStreamWaitEvent(self.raw, event.0, 0) }.check()
    }

    /// Whether all that is on the stream has finished. The context must be current, and the stream not capturing.
    #[inline]
    pub fn is_idle(&self) -> Result<bool> {
        let _relaxed = self.driver().relax()?;
        // SAFETY: the context is current and so alive, with its stream.
        unsafe { self.driver().cuStreamQuery(self.raw) }.done()
    }

    /// Whether nothing on the stream can touch memory any more: it is empty, or its device has faulted.
    pub fn has_stopped(&self) -> bool {
        self.enter().and_then(|_current| self.is_idle()).unwrap_or_else(|error| error.status() != FVM_ERR_CAPTURING)
    }

    /// Allocates device memory in stream order.
    pub fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        ensure!(
            self.context.has_memory_pools,
            FVM_ERR_UNSUPPORTED,
            "cannot allocate {bytes} bytes for {self}, which has no memory pools: allocate the memory yourself, and use fvm_tensor_wrap"
        );
        let _relaxed = self.driver().relax()?;
        let mut data = 0;
        // SAFETY: the output is a local.
        let outcome = unsafe { self.driver().cuMemAllocAsync(&mut data, bytes, self.raw) };
        outcome.check().map_err(|error| error.about(format_args!("cannot allocate {bytes} bytes for {self}")))?;
        Ok(data as *mut u8)
    }

    /// # Safety
    /// `data` came from [`Self::allocate`]. Every use of it is on this stream already, or has finished.
    pub unsafe fn free(&self, data: *mut u8) -> Result<()> {
        let _relaxed = self.driver().relax()?;
        // SAFETY: by the contract above.
        unsafe { self.driver().cuMemFreeAsync(data as u64, self.raw) }.check()
    }

    /// The stream's id. Unlike a handle, an id is never reused, and means the same stream on every thread.
    #[inline]
    pub fn id(&self) -> Result<u64> {
        let _relaxed = self.driver().relax()?;
        let mut id = 0;
        // SAFETY: the output is a local.
        unsafe { self.driver().cuStreamGetId(self.raw, &mut id) }.check()?;
        Ok(id)
    }

    pub fn is_legacy(&self) -> bool {
        self.raw.addr() < PER_THREAD
    }

    pub fn handle(&self) -> *mut c_void {
        self.raw.cast()
    }

    pub(super) fn driver(&self) -> &'static Driver {
        self.context.driver
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.raw.addr() {
            0 | 1 => f.write_str("the legacy stream")?,
            PER_THREAD => f.write_str("the per-thread stream")?,
            _ => write!(f, "stream {:p}", self.raw)?,
        }
        write!(f, " of CUDA device {}", self.context.ordinal)
    }
}
