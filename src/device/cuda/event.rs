//! CUDA events. They are reused within their context and never destroyed, so a handle is valid for as long as the
//! context lives.

use std::ptr;

use cudarc::driver::sys::{CUevent, CUevent_flags};

use super::driver::{Check, Driver};
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Event(pub(super) CUevent);

// SAFETY: the driver's handles work from any thread.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    /// Creates an event in the current context. While many threads are launching, this can block for seconds.
    pub(super) fn create(driver: &Driver) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the output is a local.
        unsafe { driver.cuEventCreate(&mut raw, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32) }.check()?;
        Ok(Self(raw))
    }
}
