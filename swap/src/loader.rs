//! The swap's own use of the dynamic loader, which goes past the swap's override of `dlsym`.

use std::ffi::{CStr, c_char, c_void};
use std::mem;

use crate::arch::{self, Table};

pub type LibraryHandle = *mut c_void;

/// The address of the `dlsym` that comes after the swap's own.
fn next_dlsym() -> usize {
    static NEXT: Table<1> = Table::new(["dlsym\0"]);
    if NEXT.rows[0].address() == 0 {
        arch::fill_in(&NEXT);
    }
    NEXT.rows[0].address()
}

/// Opens a library with `flags`. A failure leaves no `dlerror` behind for the program to find.
pub fn open(library: &CStr, flags: i32) -> Option<LibraryHandle> {
    // SAFETY: the name is a C string. The swap opens only `libfvm`, and libraries that are loaded already.
    let handle = unsafe { libc::dlopen(library.as_ptr(), flags) };
    checked(handle)
}

/// A handle to a library that is loaded already, which keeps it loaded.
pub fn loaded(library: &CStr) -> Option<LibraryHandle> {
    open(library, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
}

/// # Safety
/// `scope` is one that `dlsym` takes, and `F` is `usize` or the function's type.
pub unsafe fn function<F>(scope: LibraryHandle, name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the address is that of a `dlsym`, and the rest is by the contract above.
    unsafe {
        let dlsym =
            mem::transmute::<usize, unsafe extern "C" fn(LibraryHandle, *const c_char) -> *mut c_void>(next_dlsym());
        checked(dlsym(scope, name.as_ptr())).map(|address| mem::transmute_copy(&address))
    }
}

fn checked(result: *mut c_void) -> Option<*mut c_void> {
    if result.is_null() {
        // SAFETY: no precondition.
        unsafe { libc::dlerror() };
    }
    (!result.is_null()).then_some(result)
}
