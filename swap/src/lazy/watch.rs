//! Pays the debt before the program could tell it from outside CUDA: by a clock, by new code or a new
//! thread, or by ending.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{debt, signals};
use crate::elf::Object;
use crate::thread::{self, Thread};
use crate::{company, process};

/// They read clocks while they hold locks that the driver's wait could need.
const ALLOCATORS: [&str; 3] = ["libjemalloc", "libtcmalloc", "libmimalloc"];

/// What the program is about to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Clock,
    /// A library's constructors, `dlsym` or `fork`, which may lead to the driver by a way that the swap does not see.
    NewCode,
    /// The program calls `dlopen` or `dlmopen`.
    Load,
    /// The program starts a thread of its own, which could read a clock.
    NewThread,
    /// The program changes which signals the thread blocks, installs a hidden handler, or sets a target for a jump.
    Signals,
    /// The process ends with this status, or is replaced by `exec`, which counts as 0.
    Exit(c_int),
    /// `exit` is running its handlers, and those of CUDA come next.
    Teardown,
}

/// What `lazy/mod.rs` does for this file.
pub struct Account {
    pub pay: fn(&Thread) -> bool,
    /// Pays, and puts no later sync off.
    pub stop: fn(&Thread),
}

struct LibcWatch {
    account: Account,
    /// The id of the thread whose syncs are put off.
    debtor: u64,
    /// A child of `vfork` shares this memory, but owes nothing.
    process: u32,
    /// The code of the driver and of the allocator, whose own calls of libc must not pay.
    exempt: Vec<Range<usize>>,
    /// The process is exiting without having paid, so the clocks of its exit handlers do not pay either.
    has_given_up: AtomicBool,
}

static WATCH: OnceLock<LibcWatch> = OnceLock::new();
/// The driver's code, which a runtime may also call through private tables, outside the swap.
static DRIVER: OnceLock<Range<usize>> = OnceLock::new();

/// Call this as the driver starts, with the address of one of its functions.
pub fn note_the_driver(function: usize) {
    DRIVER.get_or_init(|| Object::at(function).and_then(|driver| driver.segment_at(function)).unwrap_or_default());
}

/// Call this on the debtor, whenever a debt has been added.
pub fn start(debtor: &Thread, account: Account) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_fork() {
        before(Occasion::NewCode, 0);
    }
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        before(Occasion::Exit(status), 0);
        before(Occasion::Teardown, 0);
    }
    WATCH.get_or_init(|| {
        // SAFETY: `-z nodelete` keeps the handlers mapped. CUDA has registered its own by now, so they run later.
        unsafe {
            libc::pthread_atfork(Some(at_fork), None, None);
            on_exit(at_exit, ptr::null_mut());
        }
        let objects = Object::all();
        let exempt = objects.iter().filter(|object| object.is_the_drivers() || object.is_named(&ALLOCATORS));
        let exempt = exempt.flat_map(Object::code_and_data).collect();
        LibcWatch { account, debtor: debtor.id(), process: std::process::id(), exempt, has_given_up: false.into() }
    });
}

/// Call this before the function of libc's that was called from `return_address`. It returns true if the debt stays
/// unpaid because the debtor is in a signal's handler.
pub fn before(occasion: Occasion, return_address: usize) -> bool {
    let Some(watch) = WATCH.get().filter(|_| !process::is_retired()) else { return false };
    if watch.exempt.iter().any(|code| code.contains(&return_address)) {
        return false;
    }
    // SAFETY: the location is this thread's own, and only this thread uses it.
    let errno = unsafe { *libc::__errno_location() };
    let is_in_a_handler = thread::enter(|thread| watch.settle(thread, occasion)) == Some(true);
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
    is_in_a_handler
}

/// Call this before `setjmp` or `getcontext`. It may run in any process, and in a signal's handler.
pub fn before_a_jump_target(return_address: usize) {
    // SAFETY: no precondition.
    let is_the_main_thread = || unsafe { libc::syscall(libc::SYS_gettid) } == i64::from(std::process::id());
    let is_the_drivers =
        || DRIVER.get().is_some_and(|code| code.contains(&return_address)) || thread::enter(|_| ()).is_none();
    if company::is_alone() && (is_the_drivers() || !is_the_main_thread()) {
        return; // The driver jumps only within itself, and so does a library's own thread.
    }
    before(Occasion::Signals, return_address);
    // If the debt is still there, the target is the driver's or lies in a handler, and no jump to it leaves a handler.
    if !debt::IS_OWED.load(Relaxed) {
        signals::note_a_jump_target();
    }
}

impl LibcWatch {
    /// Returns as [`before`] does.
    fn settle(&self, thread: &Thread, occasion: Occasion) -> bool {
        match (occasion, thread.id() == self.debtor) {
            // The program is alone, so this is a library's thread, or a signal's handler that runs on one.
            (Occasion::Clock | Occasion::Signals, false) => {}
            _ if self.process != std::process::id() || self.has_given_up.load(Relaxed) => {}
            // The process fails in any case, and may be giving up on a kernel that never ends.
            (Occasion::Exit(status), _) if status & 0xff != 0 => self.has_given_up.store(true, Relaxed),
            // A debt outlasts `Exit` on the debtor only in a signal's handler.
            (Occasion::Exit(_), false) | (Occasion::Teardown, _) => self.has_given_up.store(!debt::glance(), Relaxed),

            // No handler may start a thread or load a library.
            (Occasion::NewThread | Occasion::Load, _) => _ = (self.account.pay)(thread),
            (_, true) if debt::IS_OWED.load(Relaxed) && signals::is_in_a_handler() => return true,
            (Occasion::Exit(_), true) => (self.account.stop)(thread),
            _ => _ = (self.account.pay)(thread),
        }
        false
    }
}
