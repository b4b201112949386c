//! The functions of libc that the swap overrides. It exports no name of CUDA's, since that would make a program find a
//! driver where there is none.
//!
//! Each jumps on to the next definition, which is another preloaded library's or libc's. `dlsym` first looks at the
//! name. The others are here only for lazy syncs, and do nothing but jump unless a sync is owed.

use std::ffi::{CStr, c_char};

use super::lookup;
use crate::arch::{Exit, Frame, Next, dlsym_filter, libc_override, return_text};
use crate::lazy::{self, IS_OWED, Occasion};
use crate::loader::{DLSYM, Handle};

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym() {
    libc_override!(DLSYM, IS_OWED, look_up, dlsym_filter!())
}

extern "C" fn look_up(frame: &Frame, next: &Next) -> Exit {
    lazy::before_libc(Occasion::NewCode, frame.return_address);
    let [handle, name, ..] = frame.arguments;
    // SAFETY: these are the arguments of a call of `dlsym`.
    let stub = unsafe { lookup::dlsym(handle as Handle, CStr::from_ptr(name as *const c_char), frame.return_address) };
    stub.map_or(Exit::jump(next.get()), Exit::with)
}

fn pay(occasion: Occasion, frame: &Frame, next: &Next) -> Exit {
    lazy::before_libc(occasion, frame.return_address);
    Exit::jump(next.get())
}

extern "C" fn before_a_clock(frame: &Frame, next: &Next) -> Exit {
    pay(Occasion::Clock, frame, next)
}

extern "C" fn before_a_load(frame: &Frame, next: &Next) -> Exit {
    pay(Occasion::NewCode, frame, next)
}

extern "C" fn before_an_exit(frame: &Frame, next: &Next) -> Exit {
    pay(Occasion::Exit(frame.arguments[0] as i32), frame, next)
}

extern "C" fn before_an_exec(frame: &Frame, next: &Next) -> Exit {
    pay(Occasion::Exit(0), frame, next)
}

macro_rules! overrides {
    ($($handler:ident: $($name:ident)*;)*) => {
        $($(
            #[allow(non_snake_case)]
            mod $name {
                use super::*;

                pub static NEXT: Next = match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => Next::new(name),
                    Err(_) => unreachable!(),
                };

                #[unsafe(naked)]
                #[unsafe(no_mangle)]
                unsafe extern "C" fn $name() {
                    libc_override!(NEXT, IS_OWED, $handler, "")
                }
            }
        )*)*

        /// Finding a definition clears `dlerror` and is not safe in a signal handler, so all are found at the start.
        extern "C" fn find_every_next() {
            DLSYM.get();
            $($($name::NEXT.get();)*)*
        }
    };
}

overrides! {
    // A program's own timers stay true.
    before_a_clock: clock_gettime gettimeofday clock time times timespec_get getrusage;
    // A new library's constructor may call the driver unseen.
    before_a_load: dlopen;
    // A fault must not be lost with the process.
    before_an_exit: exit _exit _Exit quick_exit;
    before_an_exec: execl execle execlp execv execve execvp execvpe fexecve;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = find_every_next;

/// AddressSanitizer refuses to start behind another library, unless this option is set.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    return_text!("verify_asan_link_order=0")
}
