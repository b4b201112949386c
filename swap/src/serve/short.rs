//! The short way through the swap, for a copy or sync that fvm cannot speed up.
//!
//! Between PyTorch's ops the swap's code is cold, and its usual way costs a blocking copy one or two microseconds. Such
//! a call is therefore only timed. After a long wait, calls take the usual way again, which frees the core.

use std::time::Instant;

use fvm_common::threads::without_cancellation;

use super::{copy, sync};
use crate::call::Call;
use crate::driver::Code;
use crate::role::{Direction, Role};
use crate::thread::Thread;
use crate::{lazy, ledger, observe};

/// Whether neither reads by a kernel nor lazy syncs need to know of the program's work any more.
#[inline]
pub fn is_nothing_tracked() -> bool {
    ledger::is_closed() && !lazy::is_on()
}

/// Makes a call of the driver's and returns its code, or returns `None` if it must take the usual way.
#[inline]
pub fn driver_call(call: &Call, thread: &Thread) -> Option<Code> {
    if is_nothing_tracked() { run(call, thread, false, true) } else { None }
}

/// The same for a redirected library's call. A redirect has ended lazy syncs, and has stopped all reads by a kernel.
#[inline]
pub fn redirected_call(call: &Call, thread: &Thread, uploads_wait: bool) -> Option<Code> {
    if sync::expects_a_pair() { None } else { run(call, thread, true, uploads_wait) }
}

#[inline]
fn run(call: &Call, thread: &Thread, is_redirected: bool, uploads_wait: bool) -> Option<Code> {
    // A thread's first call takes the usual way, which starts the report.
    let context = thread.context.get()?;
    let gains_nothing = match call.role() {
        Role::Copy(direction) => match copy::resolve(call, direction) {
            Direction::Up => uploads_wait,
            Direction::Across => true,
            _ => copy::a_read_is_slower(call, is_redirected, context),
        },
        Role::Sync(_) => true,
        _ => false,
    };
    if !gains_nothing || observe::is_on() {
        return None;
    }
    let start = Some(Instant::now()).filter(|&now| !thread.waits_long(now))?;
    let code = without_cancellation(|| call.forward());
    thread.note_a_wait(start, start.elapsed());
    Some(code)
}
