//! Loading and launching fvm's only kernel, which copies values from device memory into a pinned slot.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
use cudarc::driver::sys::{CUfunction, CUlaunchAttribute, CUlaunchAttributeValue, CUlaunchConfig, CUresult, CUstream};

use super::driver::{Check, Driver};
use crate::device::enqueued;
use crate::device::memory::Source;
use crate::error::Result;

/// The most bytes that one thread of the kernel copies.
pub(crate) const GATHER_PIECE_BYTES: usize = 64;
pub(crate) const GATHER_PIECES: usize = 64;

const PTX: &str = concat!(include_str!("gather.ptx"), "\0");
/// The same kernel for compute capability 9.0 and later. It waits on the device for the previous kernel, so it may be a
/// programmatic dependent launch.
const PTX_FOR_DEPENDENT_LAUNCH: &str = concat!(include_str!("gather_sm90.ptx"), "\0");

/// What loading gives if the driver's compiler is turned off, is not installed, or cannot compile for this device.
const CANNOT_COMPILE: [i32; 4] = [
    CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED as i32,
    CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND as i32,
    CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION as i32,
    CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU as i32,
];

/// `Batch` in `gather.cu`.
#[repr(C)]
struct Batch {
    source: [*const c_void; GATHER_PIECES],
    offset: [u16; GATHER_PIECES + 1],
}

/// How a kernel follows the one before it on its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    /// The kernel starts once the previous kernel has ended.
    Plain,
    /// The kernel starts while the previous kernel is ending, and waits for it on the device. Before compute capability
    /// 9.0 this is a plain launch.
    Dependent,
}

pub struct Gather {
    driver: &'static Driver,
    function: CUfunction,
    can_be_dependent: bool,
}

impl Gather {
    /// Loads the kernel into the current context, which waits for the whole device. Returns `None` if the driver cannot
    /// compile PTX.
    pub(super) fn load(driver: &'static Driver, major_capability: i32) -> Result<Option<Self>> {
        let can_be_dependent = major_capability >= 9;
        let ptx = if can_be_dependent { PTX_FOR_DEPENDENT_LAUNCH } else { PTX };
        let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the outputs are locals, and both texts end in a NUL.
        unsafe {
            let loaded = driver.cuModuleLoadData(&mut module, ptx.as_ptr().cast());
            if CANNOT_COMPILE.contains(&loaded.code) {
                return Ok(None);
            }
            loaded.check()?;
            driver.cuModuleGetFunction(&mut function, module, c"fvm_gather".as_ptr()).check()?;
        }
        Ok(Some(Self { driver, function, can_be_dependent }))
    }

    /// Enqueues a kernel that copies `sources` into `pinned`, back to back. Unless `mirror` is 0, it also writes the
    /// complement of each byte `mirror` bytes further on. Panics if the sources make more than [`GATHER_PIECES`]
    /// pieces.
    ///
    /// # Safety
    /// `stream` has the kernel's context, which is current. Kernels can reach every source, and `pinned` has room.
    pub unsafe fn launch(
        &self,
        stream: *mut c_void,
        launch: Launch,
        sources: &[Source],
        mut pinned: *mut u8,
        mirror: usize,
    ) -> Result<()> {
        let mut batch = Batch { source: [ptr::null(); GATHER_PIECES], offset: [0; GATHER_PIECES + 1] };
        let mut threads = 0;
        for piece in sources.iter().flat_map(|source| source.pieces(GATHER_PIECE_BYTES)) {
            batch.source[threads] = piece.data;
            batch.offset[threads + 1] = batch.offset[threads] + piece.bytes as u16;
            threads += 1;
        }
        let mut mirror = mirror as u32;
        let mut parameters = [(&raw mut batch).cast(), (&raw mut pinned).cast(), (&raw mut mirror).cast()];
        let mut dependent = CUlaunchAttribute {
            id: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: CUlaunchAttributeValue { pad: [0; 64] },
        };
        dependent.value.programmaticStreamSerializationAllowed = 1;
        let config = CUlaunchConfig {
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            // A launch needs at least one thread. With no pieces, that thread copies nothing.
            blockDimX: threads.max(1) as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream as CUstream,
            attrs: &mut dependent,
            numAttrs: (launch == Launch::Dependent && self.can_be_dependent).into(),
        };
        // SAFETY: the parameters are the kernel's, and the rest is by the contract above.
        unsafe { self.driver.cuLaunchKernelEx(&config, self.function, parameters.as_mut_ptr(), ptr::null_mut()) }
            .check()
            .map(|()| enqueued::note())
    }
}
