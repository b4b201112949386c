//! The part of `fvm.h` that the swap uses.
//!
//! The library is opened when the program starts CUDA. A preload is inherited by every child process, and one that
//! could not find a library that it was linked to would stop them all from starting.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use fvm_common::settings::Transport;

use crate::driver::Stream;
use crate::loader::{self, LibraryHandle};
use crate::process::{self, Waiting};
use crate::{elf, settings};

/// The size of a slot of `libfvm`'s. A larger read is no faster than the driver's copy.
pub const MOST_READ: usize = 512;

const OK: i32 = 0;
const CPU: Device = Device { kind: 1, id: 0 };
const CUDA: i32 = 2;
const ID_CURRENT: i32 = -1;
const DURATION_FOREVER: i64 = i64::MAX;
const ROUTE_SYNC: u32 = 2;
const WAIT_SPIN: u32 = 2;
/// This loads the kernel, and leaves single reads to copy unless a call asks for the kernel.
const PREPARE_KERNEL_BATCHES: u64 = 2;

#[repr(C)]
struct Device {
    kind: i32,
    id: i32,
}

/// `fvm_read_options`.
#[repr(C)]
struct ReadOptions {
    struct_size: usize,
    route: u32,
    policy: u32,
    timeout_ns: i64,
    cancelled: extern "C" fn(usize) -> bool,
    lock_hooks_and_context: [usize; 3],
    transport: u64,
}

/// `fvm_counters`, up to the one that the swap reads.
#[derive(Default)]
#[repr(C)]
struct Counters {
    struct_size: usize,
    others: [u64; 14],
    kernels_starved: u64,
}

/// How a read is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manner {
    pub transport: Transport,
    pub spins: bool,
    /// Waits for the event behind the value too, so that the stream is idle afterwards.
    pub drains: bool,
}

impl Manner {
    const PLAIN: Self = Self { transport: Transport::Copy, spins: false, drains: false };

    fn options(self) -> ReadOptions {
        extern "C" fn cancelled(_: usize) -> bool {
            process::must_leave()
        }
        ReadOptions {
            struct_size: size_of::<ReadOptions>(),
            route: if self.drains { ROUTE_SYNC } else { 0 },
            policy: if self.spins { WAIT_SPIN } else { 0 },
            timeout_ns: DURATION_FOREVER,
            cancelled,
            lock_hooks_and_context: [0; 3],
            transport: match self.transport {
                Transport::Auto => 1,
                Transport::Copy => 2,
                Transport::Kernel => 3,
            },
        }
    }
}

pub struct Libfvm {
    read_with: unsafe extern "C" fn(Device, Stream, usize, usize, &ReadOptions, usize) -> i32,
    prepare_with: extern "C" fn(Device, u64) -> i32,
    wait_until: unsafe extern "C" fn(extern "C" fn(*mut c_void) -> bool, *mut c_void, &ReadOptions) -> i32,
    counters_get: extern "C" fn(&mut Counters) -> i32,
    last_error: extern "C" fn() -> *const c_char,
}

impl Libfvm {
    /// `None` if the swap is off, or, after one warning, if the library is missing or refuses its settings.
    pub fn get() -> Option<&'static Self> {
        static LIBFVM: OnceLock<Option<Libfvm>> = OnceLock::new();
        let warn = |reason: &String| settings::say(format_args!("{reason}. Every call goes to the CUDA driver."));
        // Opened outside the cell: a library's constructor may come here while it holds the loader's lock.
        let known = LIBFVM.get().unwrap_or_else(|| {
            let opened = settings::get().swap.then(Self::open);
            LIBFVM.get_or_init(|| opened?.inspect_err(warn).ok())
        });
        known.as_ref()
    }

    fn open() -> Result<Self, String> {
        let library = Self::find().ok_or("libfvm.so.1 cannot be loaded: keep it beside libfvm_cudart.so")?;
        // SAFETY: the library is open, and the types are the header's.
        let resolve = || unsafe {
            Some(Self {
                read_with: loader::function(library, c"fvm_read_with")?,
                prepare_with: loader::function(library, c"fvm_prepare_with")?,
                wait_until: loader::function(library, c"fvm_wait_until")?,
                counters_get: loader::function(library, c"fvm_counters_get")?,
                last_error: loader::function(library, c"fvm_last_error")?,
            })
        };
        let libfvm = resolve().ok_or("libfvm.so.1 is older than libfvm_cudart.so: use the two of one release")?;
        // SAFETY: a read of nothing, which fails only for a bad variable. The message is a C string.
        unsafe {
            match (libfvm.read_with)(CPU, 0, 0, 0, &Manner::PLAIN.options(), 0) {
                OK => Ok(libfvm),
                _ => Err(CStr::from_ptr((libfvm.last_error)()).to_string_lossy().into_owned()),
            }
        }
    }

    /// The copy that the program has loaded, or else the one beside the swap's own file, or else any.
    fn find() -> Option<LibraryHandle> {
        const SONAME: &CStr = c"libfvm.so.1";
        let open = |path: &CStr| loader::open(path, libc::RTLD_NOW | libc::RTLD_LOCAL);
        let beside =
            |name| open(&CString::new(elf::own_file()?.with_file_name(name).into_os_string().into_vec()).ok()?);
        // In cargo's output folder it has only the name without a version.
        loader::loaded(SONAME)
            .or_else(|| beside("libfvm.so.1"))
            .or_else(|| beside("libfvm.so"))
            .or_else(|| open(SONAME))
    }

    /// Has the library look up the driver's functions now, by preparing a device that does not exist. Doing so at the
    /// first read would clear a `dlerror` that the program has not collected yet.
    pub fn bind_the_driver(&self) {
        (self.prepare_with)(Device { kind: CUDA, id: i32::MAX }, 0);
    }

    /// Loads fvm's kernel into the current context, which waits for the whole device. After a failure reads copy.
    pub fn load_the_kernel(&self) {
        (self.prepare_with)(Device { kind: CUDA, id: ID_CURRENT }, PREPARE_KERNEL_BATCHES);
    }

    /// Whether it worked. It is refused unless `stream` is on the device `ordinal`.
    ///
    /// # Safety
    /// `out` has room for `bytes`, and the program vouches for `stream`.
    pub unsafe fn read(&self, ordinal: i32, stream: Stream, src: usize, bytes: usize, out: usize, how: Manner) -> bool {
        let device = Device { kind: CUDA, id: ordinal };
        // SAFETY: by the contract above.
        Waiting::begin()
            .is_some_and(|_| unsafe { (self.read_with)(device, stream, src, bytes, &how.options(), out) } == OK)
    }

    /// Waits until `is_done`, and sleeps through as much of that time as this thread's recent waits all lasted. It may
    /// also return early.
    pub fn wait_until<F: FnMut() -> bool>(&self, mut is_done: F) {
        extern "C" fn ask<F: FnMut() -> bool>(is_done: *mut c_void) -> bool {
            // SAFETY: it is the closure below.
            unsafe { (*is_done.cast::<F>())() }
        }
        if let Some(_waiting) = Waiting::begin() {
            // SAFETY: the condition takes this closure, which outlives the call.
            unsafe { (self.wait_until)(ask::<F>, (&raw mut is_done).cast(), &Manner::PLAIN.options()) };
        }
    }

    /// Whether fvm's kernel has ever had to wait for a multiprocessor.
    pub fn has_a_kernel_starved(&self) -> bool {
        let mut counters = Counters { struct_size: size_of::<Counters>(), ..Default::default() };
        (self.counters_get)(&mut counters) != OK || counters.kernels_starved != 0
    }
}
