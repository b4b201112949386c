//! Device memory: allocating it, and finding out what a pointer points to.

use std::ops::Range;

use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_HOST;
use cudarc::driver::sys::CUpointer_attribute::*;

use super::context::Context;
use super::driver::INVALID_VALUE;
use super::stream::Stream;
use crate::device::{Memory, Source};
use crate::error::Result;

/// No mapping is finer than this, so what holds for one byte of an allocation holds for its page.
const PAGE: usize = 4096;
const NOT_CUDA_MEMORY: &str = "is not device, managed or pinned memory: it may be freed, or plain host memory";

impl Stream {
    pub fn allocate(&self, bytes: usize) -> Result<*mut u8> {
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
}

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

    /// For a source that one copy will fetch. That copy checks the rest, so this asks only whether it is pinned.
    #[inline]
    pub fn locate_for_copy(&mut self, source: Source) -> Result<Memory> {
        let (mut kind, data) = (0u32, source.data);
        if source.bytes != 0 {
            // SAFETY: the output is a local of the attribute's type.
            unsafe {
                self.context.driver.cuPointerGetAttribute(
                    (&raw mut kind).cast(),
                    CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                    data as u64,
                )
            }
            .blame(INVALID_VALUE, move || format!("{data:p} {NOT_CUDA_MEMORY}"))?;
        }
        if kind == CU_MEMORYTYPE_HOST as u32 { self.locate(source) } else { Ok(Memory::Remote) }
    }

    /// Checks that all of `source` is there. A kernel or a plain load would fault on what a copy merely refuses.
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
