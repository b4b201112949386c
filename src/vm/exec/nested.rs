//! Orders a second VM behind the op whose callback is using it.
//!
//! That VM does not wait for the first one's tickets, since they may be waiting for the callback. So the callback's
//! thread waits here for those that cannot be, and refuses a use that it cannot order.

use std::sync::Arc;

use crate::error::Result;
use crate::vm::memory::view::View;
use crate::vm::order::aliases::{Use, intersection};
use crate::vm::order::callback::{self, Running};
use crate::wait::{Subject, Waiter, Watch};

/// Call this before reading `views`, or before writing them. It does nothing outside a callback of another VM.
#[inline]
pub fn wait_for_enclosing_ops(views: &[&View], is_write: bool, waiter: &mut Waiter) -> Result<()> {
    if callback::is_running() { views.iter().try_for_each(|view| wait(view, is_write, waiter)) } else { Ok(()) }
}

#[cold]
fn wait(view: &View, is_write: bool, waiter: &mut Waiter) -> Result<()> {
    let (core, addresses) = (&view.storage.home.core, view.storage.addresses());
    let conflicts = view.storage.uses.shared_conflicts(&core.step_even_if_closed(), is_write);
    // The op follows the earlier uses of its operands. On CUDA they may still be running, but its stream waits for them.
    let failure = callback::find_op(|op| {
        let is_involved =
            || op.lists_some_of(&addresses) || conflicts.iter().any(|other| op.lists_some_of(&other.bytes));
        let target = op.stream.filter(|_| op.vm != core.id() && is_involved())?;
        target.stream.enter().and_then(|_current| target.barrier(waiter)).err()
    });
    failure.map_or(Ok(()), Err)?;

    let is_unordered = |Use { ticket, bytes, .. }: &Use| {
        let (vm, in_both) = (ticket.on.core.id(), intersection(bytes, &addresses));
        // The op's own use may have been merged with the gaps between its operands.
        let is_its_own = |op: &Running| {
            op.timeline == Arc::as_ptr(&ticket.on).addr() && ticket.number == ticket.on.launched.get() + 1
        };
        let orders_it = |op: &Running| op.vm == vm && (is_its_own(op) || op.lists_all_of(&in_both));
        vm != core.id() && callback::is_running_for(vm) && callback::find_op(|op| orders_it(op).then_some(())).is_none()
    };
    for Use { ticket, .. } in conflicts.into_iter().filter(is_unordered) {
        let (on, stream) = (&*ticket.on, &ticket.on.name);
        ensure!(
            ticket.is_known_launched(),
            FVM_ERR_WOULD_DEADLOCK,
            "stream '{stream}' of this callback's own VM has yet to use this memory, and may be waiting for the callback: list the tensor in the callback's op"
        );
        let ended = waiter.until(Watch { subject: Some(on), ..Watch::device() }, |_| on.poll(ticket.number));
        ended.map_err(|stop| stop.error(&on.describe()))??;
    }
    Ok(())
}
