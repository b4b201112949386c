//! NVTX ranges. Without a profiler a range costs one load and a branch.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static PROFILED: AtomicBool = AtomicBool::new(false);

/// Looks for a profiler, by the variable through which NVTX itself finds one.
pub fn set_up() {
    PROFILED.store(std::env::var_os("NVTX_INJECTION64_PATH").is_some(), Relaxed);
}

/// Ends when dropped.
pub struct NvtxRange(());

#[inline(always)]
pub fn range(label: &(impl Display + ?Sized)) -> Option<NvtxRange> {
    #[cold]
    fn push(label: &dyn Display) -> NvtxRange {
        nvtx::range_push!("fvm {label}");
        NvtxRange(())
    }
    PROFILED.load(Relaxed).then(|| push(&label))
}

impl Drop for NvtxRange {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
