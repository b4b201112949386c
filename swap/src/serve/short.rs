//! The short way through the swap, for a redirected library's copy or sync that fvm cannot speed up.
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
use crate::{observe, printing};

/// Makes the call and returns its code, or returns `None` if it must take the usual way.
///
/// Nothing else needs to hear of the call: a redirect has ended lazy syncs, and has stopped all reads by a kernel.
#[inline]
pub fn run(call: &Call, thread: &Thread, uploads_wait: bool) -> Option<Code> {
    // A thread's first call takes the usual way, which starts the report.
    let context = thread.context.get()?;
    let gains_nothing = match call.role() {
        Role::Copy(direction) => match copy::resolve(call, direction) {
            Direction::Up => uploads_wait,
            Direction::Across => true,
            _ => printing::is_known_to_print(context),
        },
        Role::Sync(_) => true,
        _ => false,
    };
    if !gains_nothing || sync::expects_a_pair() || observe::is_on() {
        return None;
    }
    let start = Some(Instant::now()).filter(|&now| !thread.waits_long(now))?;
    let code = without_cancellation(|| call.forward());
    thread.note_a_wait(start, start.elapsed());
    Some(code)
}
