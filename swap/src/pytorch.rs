//! Whether the process has loaded PyTorch, under which the swap does as little as it can.
//!
//! PyTorch follows each blocking copy with a sync, and a read with a sync behind it is slower than the driver's copy. So
//! a call that reaches the swap through the driver can gain only by freeing its core in a long wait. Without reads,
//! launches need not be noted either, which would cost an eager program about 3% of its time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::elf::Object;

/// How the names of PyTorch's own libraries start.
pub const LIBRARIES: [&str; 2] = ["libtorch_", "libc10_"];

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// Call this when a thread begins to use CUDA. It returns whether PyTorch is loaded.
pub fn look_for_it() -> bool {
    if !is_loaded() && Object::all().iter().any(|object| object.is_named(&LIBRARIES)) {
        IS_LOADED.store(true, Relaxed);
    }
    is_loaded()
}

pub fn is_loaded() -> bool {
    IS_LOADED.load(Relaxed)
}
