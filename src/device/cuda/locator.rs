//! Asks the driver what kind of memory a pointer points to, and whether a range of bytes lies inside one allocation.

use std::ops::Range;

use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_HOST;
use cudarc::driver::sys::CUpointer_attribute::*;
use fvm_common::driver::INVALID_VALUE;

use super::context::Context;
use super::driver::Check;
use crate::device::memory::{Memory, Source};
use crate::error::{FVM_ERR_INVALID_ARGUMENT, Result};

/// Memory is mapped in units of at least this size, so what is true of one byte of an allocation is true of its whole
/// page.
const PAGE: usize = 4096;
const NOT_CUDA_MEMORY: &str = "is not device, managed or pinned memory: it may be freed, or plain host memory";

/// Checks pointers for a context, which must be current. It remembers the last answer, so keep it for one call only.
pub struct Locator {
    context: &'static Context,
    last: (Range<usize>, Memory),
}

impl Locator {
    #[inline]
    pub fn new(context: &'static Context) -> Self {
        Self { context, last: (0..0, Memory::Device) }
    }

    /// Like [`Self::locate`], for the only source of a read. A range that runs past its allocation is left to a copy.
    /// The driver checks the range then, and may accept one that ends in the next mapping.
    #[inline]
    pub fn locate_alone(&mut self, source: Source) -> Result<Memory> {
        self.locate(source).or_else(|error| match self.ask(source.data.addr()) {
            Ok((_, memory)) if memory != Memory::Pinned && error.status() == FVM_ERR_INVALID_ARGUMENT => {
                Ok(Memory::Remote)
            }
            _ => Err(error),
        })
    }

    /// Checks that all of `source` is mapped, and says where it is. A copy would merely refuse a bad range, but a
    /// kernel or a plain load would fault.
    #[inline]
    pub fn locate(&mut self, source: Source) -> Result<Memory> {
        let (Source { data, bytes }, start) = (source, source.data.addr());
        let end = start.saturating_add(bytes);
        if bytes == 0 {
            return Ok(Memory::Device);
        }
        if self.last.0.start <= start && end <= self.last.0.end {
            return Ok(self.last.1);
        }
        let (allocation, memory) = self.ask(start)?;
        ensure!(
            end <= allocation.end,
            FVM_ERR_INVALID_ARGUMENT,
            "{bytes} bytes at {data:p} run past the end of their allocation, at {:#x}",
            allocation.end
        );
        let page = start / PAGE * PAGE..(start / PAGE + 1) * PAGE;
        // A virtual memory reservation counts as one allocation, however little of it is mapped.
        if end > page.end && self.ask(end - 1)?.1 != memory {
            return Ok(Memory::Remote);
        }
        self.last = (allocation.start.max(page.start)..allocation.end.min(page.end), memory);
        Ok(memory)
    }

    /// Whether a pointer to host memory is one that the driver does not know.
    pub fn is_pageable(&self, pointer: *const u8) -> Result<bool> {
        match self.ask(pointer.addr()) {
            Err(error) if error.status() == FVM_ERR_INVALID_ARGUMENT => Ok(true),
            known => known.map(|_| false),
        }
    }

    fn ask(&self, address: usize) -> Result<(Range<usize>, Memory)> {
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_HOST_POINTER,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut values = [0usize; 5];
        let mut outputs = values.each_mut().map(|value| (&raw mut *value).cast());
        // SAFETY: each output is a local that is at least as wide as its attribute, and little-endian.
        unsafe {
            self.context.driver.cuPointerGetAttributes(5, attributes.as_mut_ptr(), outputs.as_mut_ptr(), address as u64)
        }
        .blame(INVALID_VALUE, move || format!("{address:#x} {NOT_CUDA_MEMORY}"))?;
        let [kind, for_kernels, for_host, start, size] = values;
        ensure!(kind != 0, FVM_ERR_INVALID_ARGUMENT, "{address:#x} {NOT_CUDA_MEMORY}");
        let memory = match kind == CU_MEMORYTYPE_HOST as usize {
            true if for_host == address => Memory::Pinned,
            false if for_kernels == address => Memory::Device,
            _ => Memory::Remote,
        };
        Ok((start..start + size, memory))
    }
}
