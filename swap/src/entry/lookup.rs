//! Answers a look-up of one of the driver's functions with a stub.

use std::ffi::{CStr, c_char};

use fvm_common::threads::without_cancellation;

use super::gate;
use super::stubs::{entry_at, stub_for};
use crate::call::{Call, Entry};
use crate::driver::{Code, Driver, SUCCESS};
use crate::elf::Object;
use crate::loader::{self, LibraryHandle};
use crate::role::{Function, KNOWN_VERSION, Role};
use crate::{process, settings, thread, unseen};

/// The answer to a call of `dlsym`, or `None` if the next `dlsym` must give it.
///
/// # Safety
/// `handle` is one that `dlsym` takes.
pub unsafe fn dlsym(handle: LibraryHandle, name: &CStr, return_address: usize) -> Option<usize> {
    let answer = || match name.to_bytes() {
        _ if process::is_retired() => None,
        // SAFETY: by the contract above.
        [b'c', b'u', b'A'..=b'Z', ..] => unsafe { drivers_function(handle, name, return_address) },
        symbol => {
            unseen::note(symbol);
            None
        }
    };
    // The look-ups of the swap's own `libfvm` come from inside the swap.
    thread::enter(|_| without_cancellation(answer)).flatten()
}

unsafe fn drivers_function(handle: LibraryHandle, name: &CStr, return_address: usize) -> Option<usize> {
    let driver = Driver::get()?;
    // SAFETY: the driver is open.
    let own = unsafe { loader::function::<usize>(driver.library(), name) }?;
    // The PyTorch adapter's waits only flush what its reads have left, and are not the program's.
    let is_no_program =
        |caller: Object| caller.is_fvms() || caller.is_the_drivers() || caller.is_named(&["libfvm_torch"]);
    if Object::at(return_address).is_some_and(is_no_program) {
        return None;
    }
    // What `RTLD_NEXT` finds depends on who asks, and so does what `RTLD_DEFAULT` finds outside the global scope.
    // SAFETY: by the contract of `dlsym`.
    match (handle != libc::RTLD_NEXT).then(|| unsafe { loader::function(handle, name) }).flatten() {
        Some(found) if found == own => {
            let name = name.to_str().ok()?;
            Some(stand_in(name, Function::exported_as(name), found))
        }
        None if [libc::RTLD_NEXT, libc::RTLD_DEFAULT].contains(&handle) => {
            unseen::note(name.to_bytes());
            None
        }
        _ => None,
    }
}

/// Makes a call of `cuGetProcAddress`, and replaces the function that it gives.
fn get_proc_address(call: &Call) -> Code {
    const PER_THREAD_DEFAULT_STREAM: usize = 2;
    let [name, output, version, flags, ..] = *call.arguments;
    let code = call.forward();
    if code != SUCCESS {
        return code;
    }
    // SAFETY: the driver has just read this name and written this output.
    let (name, output) =
        unsafe { (CStr::from_ptr(name as *const c_char).to_string_lossy(), &mut *(output as *mut usize)) };
    if *output == 0 || entry_at(*output).is_some() {
        return code;
    }
    // One name has several signatures. A newer caller's is known only if the driver gives an older one the same function.
    let is_known = version as i32 <= KNOWN_VERSION || {
        let (mut older, mut arguments) = (0usize, *call.arguments);
        (arguments[1], arguments[2], arguments[4]) = (&raw mut older as usize, KNOWN_VERSION as usize, 0);
        // SAFETY: the output is a local, and the status, which only the newer signature has, may be null.
        unsafe { call.entry.call(&arguments) };
        // If it gives none, the name itself is newer, and is known only if the table lists it.
        [0, *output].contains(&older)
    };
    let function = match is_known {
        true => Function::looked_up(&name, version as i32, flags & PER_THREAD_DEFAULT_STREAM != 0),
        false => Function::unknown(&name),
    };
    *output = stand_in(&name, function, *output);
    code
}

/// The address that the program gets for the driver's function at `original`.
fn stand_in(name: &str, function: Function, original: usize) -> usize {
    let settings = settings::get();
    let needs_a_stub = match function.role {
        Role::Untouched => false,
        Role::Question => settings.lazy_syncs,
        _ => settings.swap || settings.report,
    };
    if !needs_a_stub {
        return original;
    }
    let handler: fn(Call) -> Option<Code> = match function.role {
        Role::Lookup => |call| Some(get_proc_address(&call)),
        _ => gate::driver_call,
    };
    stub_for(Entry { name: name.into(), function, original, handler }).unwrap_or_else(|| {
        unseen::note_everything();
        original
    })
}
