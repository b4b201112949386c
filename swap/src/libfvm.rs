//! The part of `fvm.h` that the swap uses.
//!
//! The library is opened at first use. A preload is inherited by every child process, and one that could not find a
//! library that it was linked to would stop them all from starting.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use crate::function::Stream;
use crate::{lookup, settings};

const OK: i32 = 0;
const CPU: Device = Device { kind: 1, id: 0 };
const CUDA: i32 = 2;
const ID_CURRENT: i32 = -1;
const DURATION_FOREVER: i64 = i64::MAX;
const ROUTE_SYNC: u32 = 2;
const WAIT_SPIN: u32 = 2;
const PREPARE_KERNEL_READS: u64 = 1;

#[repr(C)]
struct Device {
    kind: i32,
    id: i32,
}

/// `fvm_read_options` as of ABI 1.
#[repr(C)]
struct Options {
    struct_size: usize,
    route: u32,
    policy: u32,
    timeout_ns: i64,
    callbacks_and_context: [usize; 4],
}

/// What a read does otherwise than `libfvm`'s defaults say.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub spins: bool,
    /// Waits for the event behind the value too, so that the stream is idle afterwards.
    pub drains: bool,
}

pub struct Libfvm {
    read_with: unsafe extern "C" fn(Device, Stream, usize, usize, &Options, usize) -> i32,
    prepare_with: extern "C" fn(Device, u64) -> i32,
    last_error: extern "C" fn() -> *const c_char,
}

impl Libfvm {
    /// `None`, after one warning, if the library is missing or refuses its settings.
    pub fn get() -> Option<&'static Self> {
        static LIBFVM: OnceLock<Option<Libfvm>> = OnceLock::new();
        let warn = |reason: &String| settings::say(format_args!("{reason}. Every call goes to the CUDA runtime."));
        // Opened outside the cell: a library's constructor may come here while it holds the loader's lock.
        let known = LIBFVM.get().unwrap_or_else(|| {
            let opened = Self::open();
            LIBFVM.get_or_init(|| opened.inspect_err(warn).ok())
        });
        known.as_ref()
    }

    fn open() -> Result<Self, String> {
        // SAFETY: the name is a C string.
        let open = |name: &CStr| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        // In cargo's output folder it has only the second name.
        let library: Option<*mut c_void> = [c"libfvm.so.1", c"libfvm.so"].into_iter().map(open).find(|l| !l.is_null());
        let library = library.ok_or("libfvm.so.1 cannot be loaded: keep it beside libfvm_cudart.so")?;
        // SAFETY: the library is open, and the types are the header's.
        let resolve = || unsafe {
            Some(Self {
                read_with: lookup::function(library, c"fvm_read_with")?,
                prepare_with: lookup::function(library, c"fvm_prepare_with")?,
                last_error: lookup::function(library, c"fvm_last_error")?,
            })
        };
        let libfvm = resolve().ok_or("libfvm.so.1 is older than libfvm_cudart.so: use the two of one release")?;
        // SAFETY: a read of nothing, which fails only for a bad variable. The message is a C string.
        unsafe {
            if libfvm.read_on(CPU, 0, 0, 0, 0, Manner::default()) {
                Ok(libfvm)
            } else {
                Err(CStr::from_ptr((libfvm.last_error)()).to_string_lossy().into_owned())
            }
        }
    }

    /// Whether it worked. It is refused unless `stream` is on the device `ordinal`.
    ///
    /// # Safety
    /// `out` has room for `bytes`, and the program vouches for `stream`.
    pub unsafe fn read(&self, ordinal: i32, stream: Stream, src: usize, bytes: usize, out: usize, how: Manner) -> bool {
        // SAFETY: by the contract above.
        unsafe { self.read_on(Device { kind: CUDA, id: ordinal }, stream, src, bytes, out, how) }
    }

    /// Waits for all that is on `stream`, and says whether that worked.
    pub fn barrier(&self, stream: Stream) -> bool {
        // SAFETY: it writes nothing, and the stream is one that the program is handing to the runtime.
        unsafe { self.read(ID_CURRENT, stream, 0, 0, 0, Manner::default()) }
    }

    /// Lets the current context's reads use a kernel. After a failure they copy.
    pub fn prepare(&self) {
        (self.prepare_with)(Device { kind: CUDA, id: ID_CURRENT }, PREPARE_KERNEL_READS);
    }

    unsafe fn read_on(&self, on: Device, stream: Stream, src: usize, bytes: usize, out: usize, how: Manner) -> bool {
        let options = Options {
            struct_size: size_of::<Options>(),
            route: if how.drains { ROUTE_SYNC } else { 0 },
            policy: if how.spins { WAIT_SPIN } else { 0 },
            timeout_ns: DURATION_FOREVER,
            callbacks_and_context: [0; 4],
        };
        // SAFETY: by the contract of `read`.
        unsafe { (self.read_with)(on, stream, src, bytes, &options, out) == OK }
    }
}
