//! Whether the program has *company*: a second thread that runs code of the program's own.
//!
//! Such a thread can make its first CUDA call at any moment. It could fill the device in front of a read's kernel, read
//! a clock behind a sync that was put off, or be the thread that a synced kernel is waiting for. By then it would be
//! too late to do anything about it. So reads use a kernel, and syncs are put off, only while the program is alone.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::elf::Object;
use crate::{process, thread};

/// The threads of these libraries never run the program's code, so they are no company. The libraries are OpenBLAS,
/// jemalloc, and the parts of MPI that watch the network.
const KEEP_TO_THEMSELVES: [&str; 8] =
    ["libopenblas", "libscipy_openblas", "libjemalloc", "libmpi", "libopen-pal", "libpmix", "libucs", "libfabric"];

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
    let is_harmless = |owner: Object| owner.is_the_drivers() || owner.is_named(&KEEP_TO_THEMSELVES);
    // A forked child must not take the loader's lock.
    process::is_retired() || thread::enter(|_| !Object::at(function).is_some_and(is_harmless)).unwrap_or(false)
}
