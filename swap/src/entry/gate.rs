//! Lets a call into the swap, unless its thread is inside already or the process is a forked child.
//!
//! Each function returns the call's code, or `None` if the call must still go to the original function.

use fvm_common::threads::without_cancellation;

use super::loads;
use crate::call::{Call, Redirect};
use crate::driver::Code;
use crate::role::Role;
use crate::thread::{self, Thread};
use crate::{lazy, observe, process, serve};

/// Takes a call of one of the driver's functions.
pub fn driver_call(call: Call) -> Option<Code> {
    enter(|thread| match call.role() {
        // These are most of a program's calls, and the swap adds no cancellation point to them.
        Role::Question | Role::Launch | Role::DeviceWork | Role::Record => serve::run_plain(&call, thread),
        Role::Sync(_) if lazy::is_possible() => {
            loads::watch(thread);
            run(&call, thread)
        }
        _ => serve::short::driver_call(&call, thread).or_else(|| run(&call, thread)),
    })
}

/// Takes a redirected library's call of the runtime. `ask_the_host` runs inside the swap.
pub fn redirected_call(call: Call, uploads_wait: bool, ask_the_host: fn() -> Redirect) -> Option<Code> {
    enter(|thread| {
        serve::short::redirected_call(&call, thread, uploads_wait)
            .or_else(|| run(&Call { redirect: Some(ask_the_host()), ..call }, thread))
    })
}

fn enter(run: impl FnOnce(&Thread) -> Option<Code>) -> Option<Code> {
    if process::is_retired() { None } else { thread::enter(run).flatten() }
}

fn run(call: &Call, thread: &Thread) -> Option<Code> {
    without_cancellation(|| observe::around(call, || serve::run(call, thread)))
}
