//! Orders a second VM behind the op whose callback is using it.
//!
//! That VM does not wait for the first one's tickets, since they may be waiting for the callback. So the callback's
//! thread waits here for those that cannot be, and refuses a use that it cannot order.

use crate::error::Result;
use crate::read::TargetStream;
use crate::vm::memory::view::View;
use crate::vm::order::callback;
use crate::vm::order::timeline::Ticket;
use crate::wait::{Waiter, Watch};

/// Call this before reading `views`, or before writing them. It does nothing outside a callback of another VM.
#[inline]
pub fn wait_for_enclosing_ops(views: &[&View], is_write: bool, waiter: &mut Waiter) -> Result<()> {
    if callback::is_running() { views.iter().try_for_each(|view| wait(view, is_write, waiter)) } else { Ok(()) }
}

#[cold]
fn wait(view: &View, is_write: bool, waiter: &mut Waiter) -> Result<()> {
    let core = &view.storage.home.core;
    let listing = callback::ops_that_list(&view.storage.addresses());
    // The op follows the earlier uses of its operands. On CUDA they may still be running, but its stream waits for them.
    for native in listing.iter().filter(|(vm, _)| *vm != core.id()).flat_map(|(_, native)| native) {
        let _current = native.enter()?;
        TargetStream::of_host(native).barrier(waiter)?;
    }

    let is_unordered = |other: &Ticket| {
        let vm = other.on.core.id();
        vm != core.id() && callback::is_running_for(vm) && !listing.iter().any(|&(listed_in, _)| listed_in == vm)
    };
    let conflicts = view.storage.uses.shared_conflicts(&core.step_even_if_closed(), is_write);
    for other in conflicts.into_iter().filter(is_unordered) {
        let stream = &other.on.name;
        ensure!(
            other.is_known_launched(),
            FVM_ERR_WOULD_DEADLOCK,
            "stream '{stream}' of this callback's own VM has yet to use this memory, and may be waiting for the callback: list the tensor in the callback's op"
        );
        let ended = waiter.until(Watch::device(), |_| other.on.poll(other.number));
        ended.map_err(|stop| stop.error(&format!("stream '{stream}'")))??;
    }
    Ok(())
}
