//! The swap's own calls of the CUDA driver. They never go through a stub.
//!
//! A stream, event or context is an integer here. Each that is passed in is either the swap's own, or one that the
//! program is handing to the driver or has not destroyed yet.

use std::borrow::Cow;
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{
    CUctx_flags, CUdevice_attribute, CUevent_flags, CUlimit, CUmemPool_attribute, CUmemorytype, CUstreamCaptureMode,
};
pub use fvm_common::driver::{Code, DEINITIALIZED, NOT_READY, SUCCESS};
use fvm_common::driver::{ForSwap, INVALID_VALUE, Outcome};

use crate::elf::Object;
use crate::loader::{self, LibraryHandle};

pub type Stream = usize;
pub const LEGACY: Stream = 1;
pub const PER_THREAD: Stream = 2;

pub type Event = usize;
pub const EVENT_BLOCKING_SYNC: u32 = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
pub const EVENT_DISABLE_TIMING: u32 = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;

pub struct Driver {
    library: usize,
    cuda: ForSwap,
}

/// Where some bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Or at any other address that the driver does not know.
    Pageable,
    Pinned,
    Managed,
    /// Plain device memory of the current context.
    Device,
    /// Null, another context's, or running past their allocation.
    Other,
}

/// How the program has asked a context's waits to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduling {
    Auto,
    Spin,
    YieldOrBlock,
}

/// The output of a call that succeeded.
fn output<'a, T: Default>(call: impl FnOnce(&mut T) -> Outcome<'a>) -> Option<T> {
    let mut value = T::default();
    (call(&mut value).code == SUCCESS).then_some(value)
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

impl Driver {
    /// `None` until something else has loaded the driver, for a driver before 12.0, and under Nsight Compute.
    pub fn get() -> Option<&'static Self> {
        DRIVER.get().or_else(|| Self::resolve().map(|driver| DRIVER.get_or_init(|| driver)))
    }

    fn resolve() -> Option<Self> {
        // That tool stands in for the driver too, and picks kernels by their number, which fvm's kernel would change.
        if Object::all().iter().any(|object| object.is_named(&["libcuda-injection.so"])) {
            return None;
        }
        let library = loader::loaded(c"libcuda.so.1")?;
        // SAFETY: the library is the driver, and stays loaded.
        let cuda = unsafe { ForSwap::resolve(|name| loader::function(library, name).unwrap_or_default()) };
        Some(Self { library: library as usize, cuda: cuda.ok()? })
    }

    pub fn library(&self) -> LibraryHandle {
        self.library as LibraryHandle
    }

    pub fn error_name(&self, code: Code) -> Cow<'_, str> {
        self.cuda.names.of(code).unwrap_or(Cow::Borrowed("an error that the driver cannot name"))
    }

    pub fn uses_host_page_tables(&self, ordinal: i32) -> bool {
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
        // SAFETY: no precondition.
        let ask = |value: &mut i32| unsafe { self.cuda.cuDeviceGetAttribute(value, attribute, ordinal) };
        output(ask) != Some(0)
    }

    pub fn current_context(&self) -> Option<usize> {
        // SAFETY: no precondition.
        output(|context| unsafe { self.cuda.cuCtxGetCurrent(context) })
            .map(|context| context as usize)
            .filter(|&it| it != 0)
    }

    /// A reset keeps a context's handle, and changes this.
    pub fn current_context_id(&self) -> Option<u64> {
        // SAFETY: null means the current context.
        output(|id| unsafe { self.cuda.cuCtxGetId(ptr::null_mut(), id) })
    }

    pub fn current_device(&self) -> Option<i32> {
        // SAFETY: no precondition.
        output(|ordinal| unsafe { self.cuda.cuCtxGetDevice(ordinal) })
    }

    pub fn scheduling(&self) -> Option<Scheduling> {
        // SAFETY: no precondition.
        let flags = output(|flags| unsafe { self.cuda.cuCtxGetFlags(flags) })?;
        Some(match flags & CUctx_flags::CU_CTX_SCHED_MASK as u32 {
            flag if flag == CUctx_flags::CU_CTX_SCHED_AUTO as u32 => Scheduling::Auto,
            flag if flag == CUctx_flags::CU_CTX_SCHED_SPIN as u32 => Scheduling::Spin,
            _ => Scheduling::YieldOrBlock,
        })
    }

    /// Whether the current context has launched a kernel that can print or assert. `cuda.h` says that the size of the
    /// `printf` buffer cannot be set after that, so this sets it to the size that it has. `None` if that did not tell.
    pub fn has_launched_a_printing_kernel(&self) -> Option<bool> {
        const PRINTF_FIFO_SIZE: CUlimit = CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE;
        // SAFETY: no precondition.
        let bytes = output(|bytes| unsafe { self.cuda.cuCtxGetLimit(bytes, PRINTF_FIFO_SIZE) })?;
        // SAFETY: no precondition.
        match self.relaxed(|| unsafe { self.cuda.cuCtxSetLimit(PRINTF_FIFO_SIZE, bytes) }.code) {
            SUCCESS => Some(false),
            INVALID_VALUE => Some(true),
            _ => None,
        }
    }

    /// Whether the device's default memory pool holds more than its release threshold.
    pub fn default_pool_may_shrink(&self, ordinal: i32) -> bool {
        use CUmemPool_attribute::{
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD as RELEASE_THRESHOLD,
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as RESERVED_MEM_CURRENT,
        };
        // SAFETY: no precondition.
        let Some(pool) = output(|pool| unsafe { self.cuda.cuDeviceGetDefaultMemPool(pool, ordinal) }) else {
            return false;
        };
        // SAFETY: a default pool is never destroyed, and both attributes have 64 bits.
        let bytes = |attribute| output(|value| unsafe { self.cuda.cuMemPoolGetAttribute(pool, attribute, value) });
        bytes(RESERVED_MEM_CURRENT).is_some_and(|reserved| reserved > 0 && Some(reserved) > bytes(RELEASE_THRESHOLD))
    }

    /// Runs calls that must not break a capture which some thread has under way.
    pub fn relaxed<T>(&self, run: impl FnOnce() -> T) -> T {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: no precondition.
        let mut exchange = || unsafe { self.cuda.cuThreadExchangeStreamCaptureMode(&mut mode) }.code == SUCCESS;
        let is_relaxed = exchange();
        let result = run();
        if is_relaxed {
            exchange();
        }
        result
    }

    /// `context` and `ordinal` are the thread's current ones.
    pub fn memory(&self, address: usize, bytes: usize, context: usize, ordinal: i32) -> Memory {
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_HOST_POINTER,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        const HOST: usize = CUmemorytype::CU_MEMORYTYPE_HOST as usize;
        const DEVICE: usize = CUmemorytype::CU_MEMORYTYPE_DEVICE as usize;
        let mut values = attributes.map(|_| 0usize);
        let mut outputs = values.each_mut().map(|value| ptr::from_mut(value).cast());
        let count = attributes.len() as u32;
        // SAFETY: each output is at least as wide as its attribute, and little-endian.
        let code = unsafe {
            self.cuda.cuPointerGetAttributes(count, attributes.as_mut_ptr(), outputs.as_mut_ptr(), address as u64).code
        };
        let [owner, kind, for_host, managed, device, start, size] = values;
        match kind {
            _ if code != SUCCESS || address == 0 => Memory::Other,
            0 => Memory::Pageable,
            _ if managed != 0 => Memory::Managed,
            _ if address.saturating_add(bytes) > start.saturating_add(size) => Memory::Other,
            HOST if for_host == address => Memory::Pinned,
            // Memory from a pool or from the virtual memory API has no context.
            DEVICE if device as i32 == ordinal && [0, context].contains(&owner) => Memory::Device,
            _ => Memory::Other,
        }
    }

    /// `None` if the stream cannot be used now, as the legacy stream cannot while a blocking one captures.
    pub fn is_capturing(&self, stream: Stream) -> Option<bool> {
        // SAFETY: see the top of the file.
        output(|status| unsafe { self.cuda.cuStreamIsCapturing(stream as _, status) }).map(|status| status != 0)
    }

    pub fn query_stream(&self, stream: Stream) -> Code {
        // SAFETY: see the top of the file.
        unsafe { self.cuda.cuStreamQuery(stream as _) }.code
    }

    /// Makes what is enqueued on `stream` from now on wait for `event`, and says whether that worked.
    pub fn order_behind(&self, stream: Stream, event: Event) -> bool {
        // SAFETY: see the top of the file.
        unsafe { self.cuda.cuStreamWaitEvent(stream as _, event as _, 0) }.code == SUCCESS
    }

    pub fn new_event(&self) -> Option<Event> {
        // SAFETY: no precondition.
        output(|event| unsafe { self.cuda.cuEventCreate(event, EVENT_DISABLE_TIMING) }).map(|event| event as Event)
    }

    pub fn destroy_event(&self, event: Event) {
        // SAFETY: see the top of the file.
        let _ = unsafe { self.cuda.cuEventDestroy_v2(event as _) };
    }

    pub fn record(&self, event: Event, stream: Stream) -> bool {
        // SAFETY: see the top of the file.
        unsafe { self.cuda.cuEventRecord(event as _, stream as _) }.code == SUCCESS
    }

    /// Records all the work of a context in `event`, and says whether that worked. It needs driver 12.5.
    pub fn record_context(&self, event: Event, context: usize) -> bool {
        // SAFETY: see the top of the file.
        unsafe { self.cuda.cuCtxRecordEvent(context as _, event as _) }.is_some_and(|outcome| outcome.code == SUCCESS)
    }

    pub fn query_event(&self, event: Event) -> Code {
        // SAFETY: see the top of the file.
        unsafe { self.cuda.cuEventQuery(event as _) }.code
    }

    pub fn synchronize_event(&self, event: Event) -> Code {
        // SAFETY: see the top of the file.
        unsafe { self.cuda.cuEventSynchronize(event as _) }.code
    }
}
