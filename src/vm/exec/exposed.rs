//! Orders an op behind what the host has launched on the stream of one of its operands.
//!
//! Such launches have no tickets, and any of them may use the operand. So the op waits for a *marker*, an empty op on
//! that stream. The marker has no operands, so it never makes the host's stream wait for anything.

use std::sync::Arc;

use super::executor::Runner;
use super::op::{Body, Effect, Operands, Submission};
use super::registry::Registry;
use super::request;
use crate::error::{FVM_ERR_CAPTURING, Result};
use crate::vm::order::callback;
use crate::vm::order::timeline::{Ticket, Timeline};
use crate::wait::Waiter;

/// Adds a ticket whose event comes after all that is on `home` now, unless `markers` has one. The caller holds a tensor
/// of that stream, so the host has not destroyed it.
#[cold]
pub fn add_marker(
    registry: &Registry,
    home: &Arc<Timeline>,
    markers: &mut Vec<Ticket>,
    waiter: &mut Waiter,
) -> Result<()> {
    if markers.iter().any(|marker| marker.is_on(home)) {
        return Ok(());
    }
    let _current = match home.enter() {
        // An event that was recorded now would become part of the graph.
        Err(error) if error.status() == FVM_ERR_CAPTURING => return Ok(()),
        entered => entered?,
    };
    let number = if callback::is_running_on(home.id) {
        // This thread has the stream's turn, and records that ticket's event when its callback returns.
        home.launched.get() + 1
    } else {
        let operands = Operands { reads: &[], writes: &[] };
        let marker = Submission { name: b"marker", operands, args: &[], effect: Effect::Orders };
        // A stream that has been flushed must stay so, since the host may be about to begin a capture there.
        let executor = registry.executor_of(home)?;
        let runner = if home.launched.get() == home.submitted() { Runner::Caller } else { executor.runner };
        // SAFETY: a marker needs no operands.
        unsafe { request::submit(&executor, runner, &marker, Body::Marker, &[], waiter)? }
    };
    markers.push(Ticket { on: home.clone(), number });
    Ok(())
}
