//! Finds the function that a call would have reached without the swap.
//!
//! `RTLD_NEXT` alone is not enough. It misses a runtime that came with a plugin or a Python extension, and in a
//! process with runtimes 12 and 13 it gives one of them to the callers of both.

use std::ffi::{CStr, c_void};
use std::mem;

use crate::elf::Object;

/// A handle to a library that is loaded already, which keeps it loaded.
pub fn loaded(library: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string, and no code is loaded.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

/// # Safety
/// `scope` is one that `dlsym` takes, and `F` is `usize` or the function's type.
pub unsafe fn function<F>(scope: *mut c_void, name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: by the contract above.
    unsafe {
        let address = libc::dlsym(scope, name.as_ptr());
        (!address.is_null()).then(|| mem::transmute_copy(&address))
    }
}

/// How much of the global scope to search.
pub enum Scope {
    Whole,
    /// For a call that has been through whatever was preloaded before the swap.
    AfterTheSwap,
}

/// The address that `caller`'s import `name` stands for. Its library is kept loaded.
///
/// The loader takes the first definition in the global scope that has the caller's version, and else looks among the
/// caller's own dependencies. After a tail call the true caller is not known, and any runtime has to do.
pub fn original(name: &CStr, caller: Option<&Object>, scope: Scope) -> Option<usize> {
    // SAFETY: the scopes are constants of `dlsym`'s.
    let first_in = |scope| unsafe { function(scope, name) }.and_then(Definition::at);
    let global = match scope {
        Scope::Whole => first_in(libc::RTLD_DEFAULT).or_else(|| first_in(libc::RTLD_NEXT)),
        Scope::AfterTheSwap => first_in(libc::RTLD_NEXT),
    };
    let found = match (global, caller.and_then(|caller| Definition::below(caller, name))) {
        (Some(global), Some(own)) if global.version().zip(own.version()).is_some_and(|(a, b)| a != b) => own,
        (Some(found), _) | (None, Some(found)) => found,
        (None, None) => Object::all().iter().find_map(|object| Definition::below(object, name))?,
    };
    loaded(&found.object.path);
    Some(found.address)
}

struct Definition {
    address: usize,
    object: Object,
}

impl Definition {
    /// `None` for the swap's own.
    fn at(address: usize) -> Option<Self> {
        Object::at(address).filter(|object| !object.is_the_swap()).map(|object| Self { address, object })
    }

    /// In a library or its dependencies.
    fn below(library: &Object, name: &CStr) -> Option<Self> {
        // The program's own handle stands for the global scope, where what comes before the swap leads back to it.
        let handle = Some(&library.path).filter(|path| !path.is_empty()).and_then(|path| loaded(path))?;
        // SAFETY: the handle is open until it is closed here.
        unsafe {
            let found = function(handle, name).and_then(Self::at);
            libc::dlclose(handle);
            found
        }
    }

    /// 12 for `libcudart.so.12.4.127` or a wheel's `libcudart-1a2b3c4d.so.12`. `None` for another preloaded tool.
    fn version(&self) -> Option<u32> {
        let name = self.object.file_name();
        name.strip_prefix("libcudart")?.split_once(".so.")?.1.split('.').next()?.parse().ok()
    }
}
