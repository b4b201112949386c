//! What the swap asks the CUDA driver. Asking the runtime could start it, or change its last error.

#![allow(non_snake_case)]

use std::ffi::CString;
use std::ptr;
use std::sync::OnceLock;

use crate::function::{Code, SUCCESS, Stream};
use crate::lookup;

const NOT_READY: Code = 600;
const STREAM_NON_BLOCKING: u32 = 1;

macro_rules! functions {
    ($($name:ident($($type:ty),*);)*) => {
        pub struct Driver {
            $($name: unsafe extern "C" fn($($type),*) -> Code,)*
        }

        impl Driver {
            fn resolve() -> Option<Self> {
                let library = lookup::loaded(c"libcuda.so.1")?;
                // SAFETY: the driver exports each name with the signature declared for it below.
                unsafe { Some(Self { $($name: lookup::function(library, &CString::new(stringify!($name)).ok()?)?,)* }) }
            }
        }
    };
}

functions! {
    cuCtxGetCurrent(&mut usize);
    cuCtxGetId(usize, &mut u64);
    cuCtxGetDevice(&mut i32);
    cuCtxGetFlags(&mut u32);
    cuCtxPushCurrent_v2(usize);
    cuCtxPopCurrent_v2(&mut usize);
    cuPointerGetAttributes(u32, *const u32, *const *mut usize, usize);
    cuStreamCreate(&mut Stream, u32);
    cuStreamDestroy_v2(Stream);
    cuStreamIsCapturing(Stream, &mut u32);
    cuStreamQuery(Stream);
    cuStreamSynchronize(Stream);
}

/// Where some bytes are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// Or at any other address that the driver does not know.
    Pageable,
    Pinned,
    /// `context` is 0 for memory from a pool or the virtual memory API.
    Device {
        ordinal: i32,
        context: usize,
    },
    /// Managed, null, or running past their allocation.
    Other,
}

/// How the program has asked a context's waits to wait.
#[derive(PartialEq, Eq)]
pub enum Scheduling {
    Auto,
    Spin,
    YieldOrBlock,
}

/// The output of a call that succeeded.
fn output<T: Default>(call: impl FnOnce(&mut T) -> Code) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == SUCCESS).then_some(value)
}

impl Driver {
    /// `None` until something else has loaded the driver.
    pub fn get() -> Option<&'static Self> {
        static DRIVER: OnceLock<Driver> = OnceLock::new();
        DRIVER.get().or_else(|| Self::resolve().map(|driver| DRIVER.get_or_init(|| driver)))
    }

    pub fn current_context(&self) -> Option<usize> {
        // SAFETY: no precondition.
        output(|context| unsafe { (self.cuCtxGetCurrent)(context) }).filter(|&context| context != 0)
    }

    /// A reset keeps a context's handle, and changes this.
    pub fn context_id(&self, context: usize) -> Option<u64> {
        // SAFETY: the driver checks the handle.
        output(|id| unsafe { (self.cuCtxGetId)(context, id) })
    }

    pub fn current_device(&self) -> Option<i32> {
        // SAFETY: no precondition.
        output(|ordinal| unsafe { (self.cuCtxGetDevice)(ordinal) })
    }

    pub fn scheduling(&self) -> Option<Scheduling> {
        // SAFETY: no precondition.
        output(|flags| unsafe { (self.cuCtxGetFlags)(flags) }).map(|flags| match flags & 7 {
            0 => Scheduling::Auto,
            1 => Scheduling::Spin,
            _ => Scheduling::YieldOrBlock,
        })
    }

    pub fn memory(&self, address: usize, bytes: usize) -> Memory {
        // `CU_POINTER_ATTRIBUTE_` CONTEXT, MEMORY_TYPE, HOST_POINTER, IS_MANAGED, DEVICE_ORDINAL, and the range's two.
        const ATTRIBUTES: [u32; 7] = [1, 2, 4, 8, 9, 11, 12];
        const HOST: usize = 1;
        const DEVICE: usize = 2;
        let mut values = [0usize; ATTRIBUTES.len()];
        let outputs = values.each_mut().map(|value| &raw mut *value);
        // SAFETY: each output is at least as wide as its attribute, and little-endian.
        let code = unsafe {
            (self.cuPointerGetAttributes)(ATTRIBUTES.len() as u32, ATTRIBUTES.as_ptr(), outputs.as_ptr(), address)
        };
        let [context, kind, for_host, managed, ordinal, start, size] = values;
        match kind {
            _ if code != SUCCESS || address == 0 => Memory::Other,
            0 => Memory::Pageable,
            _ if managed != 0 || address.saturating_add(bytes) > start.saturating_add(size) => Memory::Other,
            HOST if for_host == address => Memory::Pinned,
            DEVICE => Memory::Device { ordinal: ordinal as i32, context },
            _ => Memory::Other,
        }
    }

    /// Quicker than `memory`.
    pub fn is_pageable(&self, address: usize) -> bool {
        const MEMORY_TYPE: u32 = 2;
        // SAFETY: the output is wider than the attribute.
        let ask =
            |kind: &mut usize| unsafe { (self.cuPointerGetAttributes)(1, &MEMORY_TYPE, &ptr::from_mut(kind), address) };
        address != 0 && output(ask) == Some(0)
    }

    /// `None` if the stream cannot be used now, as the legacy stream cannot while a blocking one captures.
    pub fn is_capturing(&self, stream: Stream) -> Option<bool> {
        // SAFETY: the stream is one that the program is handing to the runtime.
        output(|status| unsafe { (self.cuStreamIsCapturing)(stream, status) }).map(|status| status != 0)
    }

    pub fn is_busy(&self, stream: Stream) -> bool {
        // SAFETY: the stream is one that the program is handing to the runtime.
        unsafe { (self.cuStreamQuery)(stream) == NOT_READY }
    }

    /// Has the driver print what kernels have. It syncs a new stream, since the program's may be stuck or destroyed.
    ///
    /// # Safety
    /// The context is alive.
    pub unsafe fn flush_output(&self, context: usize) {
        // SAFETY: by the contract above, and the stream is this function's own.
        unsafe {
            if (self.cuCtxPushCurrent_v2)(context) != SUCCESS {
                return;
            }
            if let Some(stream) = output(|stream| (self.cuStreamCreate)(stream, STREAM_NON_BLOCKING)) {
                (self.cuStreamSynchronize)(stream);
                (self.cuStreamDestroy_v2)(stream);
            }
            (self.cuCtxPopCurrent_v2)(&mut 0);
        }
    }
}
