//! Notices that a library is being loaded, since its constructor may call the driver unseen.
//!
//! The swap cannot override `dlopen` for this. Nsight Compute does so too, and finds its own file by that function's
//! address. But before a library's constructors run, glibc's start files call `__gmon_start__` if anybody defines it.

use std::sync::atomic::Ordering::SeqCst;

use super::debt::IS_OWED;
use super::watch::{self, Occasion};
use crate::elf::Object;
use crate::loader;

#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    // The driver may hold its own locks while it loads a helper.
    if IS_OWED.load(SeqCst) && !Object::all().last().is_some_and(Object::is_the_drivers) {
        watch::before(Occasion::NewCode, 0);
    }
}

/// This is false in a program that was built for `gprof`, which has a `__gmon_start__` of its own.
pub fn are_seen() -> bool {
    // SAFETY: the scope is a constant of `dlsym`'s.
    let first = unsafe { loader::function(libc::RTLD_DEFAULT, c"__gmon_start__") };
    first.and_then(Object::at).is_some_and(|owner| owner.is_fvms())
}
