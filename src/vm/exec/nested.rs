//! Orders a second VM behind the op whose callback is using it.
//!
//! That VM does not wait for the first one's tickets, since they may be waiting for the callback. So the callback's
//! thread waits here for those that cannot be, and refuses a use that it cannot order.

use crate::error::Result;
use crate::vm::memory::view::View;
use crate::vm::order::aliases::{Use, intersection};
use crate::vm::order::callback;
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
        let is_involved = || (op.lists)(&addresses) || conflicts.iter().any(|other| (op.lists)(&other.bytes));
        let target = op.stream.filter(|_| op.vm != core.id() && is_involved())?;
        target.stream.enter().and_then(|_current| target.barrier(waiter)).err()
    });
    failure.map_or(Ok(()), Err)?;

    let is_unordered = |other: &Use| {
        let vm = other.ticket.on.core.id();
        let in_both = intersection(&other.bytes, &addresses);
        // A use that is not launched may be the op's own, merged with the gaps between its operands.
        let bytes = if other.ticket.is_known_launched() { &in_both } else { &other.bytes };
        let is_listed = || callback::find_op(|op| (op.vm == vm && (op.lists)(bytes)).then_some(())).is_some();
        vm != core.id() && callback::is_running_for(vm) && !is_listed()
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
