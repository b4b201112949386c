//! Whether the program has *company*: a second thread that runs code of the program's own.
//!
//! Such a thread can make its first CUDA call at any moment. It could fill the device in front of a read's kernel, read
//! a clock behind a sync that was put off, or be the thread that a synced kernel is waiting for. By then it would be
//! too late to do anything about it. So reads use a kernel, and syncs are put off, only while the program is alone.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::elf::Object;
use crate::{loader, process, thread};

/// The threads of these libraries never run the program's code, so they are no company. The libraries are OpenBLAS,
/// jemalloc, and the parts of MPI that watch the network.
const KEEP_TO_THEMSELVES: &str =
    "libopenblas libscipy_openblas libjemalloc libmpi libopen-pal libpmix mca_pmix libucs libfabric";

/// Once it is false it stays so, even if the other threads end.
pub static IS_ALONE: AtomicBool = AtomicBool::new(true);

pub fn is_alone() -> bool {
    IS_ALONE.load(SeqCst)
}

/// Call this before code of the program's may run on another thread.
pub fn note() {
    IS_ALONE.store(false, SeqCst);
}

/// Whether a thread that is about to start in `function` will be company.
///
/// A thread that starts while its creator is inside the swap is the driver's or the swap's. A sanitizer hides the
/// function, so under one only those threads are known to be harmless.
pub fn comes_with(function: usize) -> bool {
    let is_harmless = |owner: Object| owner.is_the_drivers() || keeps_to_itself(&owner);
    // A forked child must not take the loader's lock.
    process::is_retired() || thread::enter(|_| !Object::at(function).is_some_and(is_harmless)).unwrap_or(false)
}

/// The link is followed, since a program often loads OpenBLAS by a name such as `libblas.so.3`.
fn keeps_to_itself(library: &Object) -> bool {
    let file = Path::new(OsStr::from_bytes(library.path.to_bytes())).canonicalize().unwrap_or_default();
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    KEEP_TO_THEMSELVES.split(' ').any(|prefix| name.starts_with(prefix))
}

/// Call this as the driver starts. Before glibc 2.34, a program can link `libpthread` ahead of the swap. The swap then
/// sees no thread start, and must assume that one has.
pub fn check_that_threads_are_seen() {
    // SAFETY: the scope is a constant of `dlsym`'s.
    let first = unsafe { loader::function(libc::RTLD_DEFAULT, c"pthread_create") };
    if first.and_then(Object::at).is_some_and(|owner| owner.is_named(&["libpthread"])) {
        note();
    }
}
