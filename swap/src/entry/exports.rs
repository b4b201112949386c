//! The functions of libc that the swap overrides. It exports no name of CUDA's, since that would make a program find a
//! driver where there is none.
//!
//! Each jumps on to the next definition, which is another preloaded library's or libc's. `dlsym` first looks at the
//! name, and the two that start a thread note whose it is. The others are here only for lazy syncs. Until those have
//! started, they do nothing but note the program's first `setjmp`.

use std::ffi::{CStr, c_char, c_int};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::lookup;
use crate::arch::{self, CallFrame, Exit, Next, Table, dlsym_filter, libc_override, return_text};
use crate::company::{self, IS_ALONE};
use crate::lazy::{self, ARE_HANDLERS_CHECKED, CANNOT_JUMP, IS_OWED, Occasion};
use crate::loader::{self, LibraryHandle};
use crate::report;

extern "C" fn look_up(frame: &CallFrame, next: &Next) -> Exit {
    lazy::before_libc(Occasion::NewCode, frame.return_address);
    let [handle, name, ..] = frame.arguments;
    // SAFETY: these are the arguments of a call of `dlsym`.
    let stub =
        unsafe { lookup::dlsym(handle as LibraryHandle, CStr::from_ptr(name as *const c_char), frame.return_address) };
    stub.map_or(Exit::jump(next.address()), Exit::with)
}

fn pay(occasion: Occasion, frame: &CallFrame, next: &Next) -> Exit {
    lazy::before_libc(occasion, frame.return_address);
    Exit::jump(next.address())
}

extern "C" fn before_a_clock(frame: &CallFrame, next: &Next) -> Exit {
    pay(Occasion::Clock, frame, next)
}

extern "C" fn before_a_mask(frame: &CallFrame, next: &Next) -> Exit {
    if !lazy::before_libc(Occasion::Signals, frame.return_address) {
        return Exit::jump(next.address());
    }
    let [a, b, c, ..] = frame.arguments;
    // SAFETY: these are the program's arguments, and each such function takes at most three integers or pointers.
    let result =
        unsafe { mem::transmute::<usize, extern "C" fn(usize, usize, usize) -> usize>(next.address())(a, b, c) };
    lazy::stay_in_the_handler();
    Exit::with(result)
}

extern "C" fn before_a_jump_target(frame: &CallFrame, next: &Next) -> Exit {
    lazy::before_a_jump_target(frame.return_address);
    Exit::jump(next.address())
}

fn before_a_handler(signal: usize, handler: usize, flags: c_int, next: &Next) -> Exit {
    if lazy::is_hidden(signal as c_int, handler, flags) {
        ARE_HANDLERS_CHECKED.store(false, Relaxed);
        lazy::before_libc(Occasion::Signals, 0);
    }
    Exit::jump(next.address())
}

extern "C" fn before_an_action(frame: &CallFrame, next: &Next) -> Exit {
    // SAFETY: the second argument of `sigaction` is null, or the action that libc is about to read.
    let action = unsafe { (frame.arguments[1] as *const libc::sigaction).as_ref() };
    let (handler, flags) = action.map_or((libc::SIG_DFL, 0), |action| (action.sa_sigaction, action.sa_flags));
    before_a_handler(frame.arguments[0], handler, flags, next)
}

extern "C" fn before_a_sysv_handler(frame: &CallFrame, next: &Next) -> Exit {
    before_a_handler(frame.arguments[0], frame.arguments[1], libc::SA_NODEFER, next)
}

extern "C" fn before_an_exit(frame: &CallFrame, next: &Next) -> Exit {
    pay(Occasion::Exit(frame.arguments[0] as i32), frame, next)
}

extern "C" fn before_an_exec(frame: &CallFrame, next: &Next) -> Exit {
    pay(Occasion::Exit(0), frame, next)
}

fn before_a_thread(name: &'static str, function: usize, next: &Next) -> Exit {
    if company::comes_with(function) {
        company::note();
        lazy::before_libc(Occasion::NewThread, 0);
        report::note_a_new_thread(name);
    }
    Exit::jump(next.address())
}

extern "C" fn before_a_posix_thread(frame: &CallFrame, next: &Next) -> Exit {
    before_a_thread("pthread_create", frame.arguments[2], next)
}

extern "C" fn before_a_c11_thread(frame: &CallFrame, next: &Next) -> Exit {
    before_a_thread("thrd_create", frame.arguments[1], next)
}

macro_rules! overrides {
    ($($handler:ident if $flag:ident, $filter:expr => $($name:ident)*;)*) => {
        #[allow(non_camel_case_types)]
        enum Row {
            $($($name,)*)*
        }

        static NEXT: Table<{ [$($(Row::$name,)*)*].len() }> = Table::new([$($(concat!(stringify!($name), "\0"),)*)*]);

        $($(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            #[allow(non_snake_case)]
            unsafe extern "C" fn $name() {
                libc_override!(NEXT, Row::$name as usize, $flag, $handler, $filter)
            }
        )*)*
    };
}

static NEVER: bool = false;

// Each handler gets every call while its flag is set, and otherwise those that its filter picks.
overrides! {
    look_up if IS_OWED, dlsym_filter!() => dlsym;
    before_a_posix_thread if IS_ALONE, "" => pthread_create;
    before_a_c11_thread if IS_ALONE, "" => thrd_create;
    // A program's own timers stay true.
    before_a_clock if IS_OWED, "" => clock_gettime gettimeofday clock time timespec_get getrusage;
    // A signal that the program blocks must not look like a running handler.
    before_a_mask if IS_OWED, "" => sigprocmask pthread_sigmask sighold sigrelse sigblock sigsetmask;
    before_a_jump_target if CANNOT_JUMP, "" => setjmp _setjmp __sigsetjmp getcontext;
    // And a running handler must look like one.
    before_an_action if ARE_HANDLERS_CHECKED, "" => sigaction;
    before_a_sysv_handler if ARE_HANDLERS_CHECKED, "" => sysv_signal __sysv_signal;
    // A fault must not be lost with the process.
    before_an_exit if IS_OWED, "" => exit _exit _Exit quick_exit;
    before_an_exec if IS_OWED, "" => execl execle execlp execv execve execveat execvp execvpe fexecve;
    // This one only ever jumps on. `loads.rs` knows from a library's import of it whether the swap sees that library's calls.
    before_a_clock if NEVER, "" => __cxa_finalize;
}

/// Finding a definition clears `dlerror` and is not safe in a signal handler, so it is done at the start at the latest.
extern "C" fn find_every_next() {
    if NEXT.rows[0].address() == 0 {
        arch::fill_in(&NEXT);
    }
    // SAFETY: the scope is a constant of `dlsym`'s.
    if unsafe { loader::function::<usize>(libc::RTLD_NEXT, c"execveat") }.is_none() {
        NEXT.rows[Row::execveat as usize].set(not_implemented as *const () as usize);
    }
}

/// glibc has `execveat` from 2.34 on. Under an older one, a program that looks for that function still finds the swap's.
extern "C" fn not_implemented() -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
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
