//! An instruction's turn on its stream: waiting for its dependencies, launching it, and marking it as launched.
//!
//! A stream has one turn at a time, in the order of the tickets. The same steps run on a worker, and on the calling
//! thread for an inline op or for a read that need not be queued.

use std::mem;

use super::op::Op;
use crate::error::{Result, catch_panic};
use crate::read::SyncRead;
use crate::vm::memory::view::View;
use crate::vm::order::timeline::{Ticket, Tickets, Timeline};
use crate::wait::{Expect, Waiter};

/// The right to launch one ticket. Every later ticket of the stream waits until this is dropped, which passes the turn
/// on however it ended.
pub struct Turn<'a> {
    timeline: &'a Timeline,
    pub ticket: u64,
    /// `None` once they have been waited for, by the host or by the device.
    dependencies: Option<Tickets>,
    /// Whether the host is likely to wait for this ticket's own event. For device memory it waits for a read behind the
    /// ticket instead.
    is_watched: bool,
    /// Whether an op is about to be launched, in front of which the previous ticket's event must still be recorded.
    launches_op: bool,
}

impl<'a> Turn<'a> {
    #[inline]
    pub fn new(timeline: &'a Timeline, ticket: u64, dependencies: Tickets) -> Self {
        Self { timeline, ticket, dependencies: Some(dependencies), is_watched: false, launches_op: false }
    }

    /// Call at the start of the turn. `op` is `None` for a read.
    #[inline]
    pub fn begin(&mut self, op: Option<&Op>) {
        // SAFETY: the op has its ticket, which this turn has not yet marked launched.
        let addresses = op.map_or(0..0, |op| unsafe { op.addresses() });
        self.timeline.note_start(self.ticket, op.map(|op| &op.name), addresses, self.dependencies());
        // The previous ticket's event must come first. Otherwise a wait for that ticket would also wait for this op, or
        // for the other streams that this read depends on. An op records it in `take`, where its stream is entered.
        self.launches_op = op.is_some();
        if op.is_none() && !self.dependencies().is_empty() {
            self.timeline.mark_launched(self.ticket - 1);
        }
        // SAFETY: the op has its ticket, which this turn has not yet marked launched.
        self.is_watched = op.is_some_and(|op| unsafe { op.writes_to_host() });
    }

    #[inline]
    pub fn dependencies(&self) -> &[Ticket] {
        self.dependencies.as_deref().unwrap_or_default()
    }

    /// Waits for the dependencies, and then calls `launch`. The previous ticket must have been launched, and the stream
    /// entered.
    ///
    /// If this stream or one that it depends on has faulted, `launch` is given that fault. If this function returns an
    /// error, `launch` did not run.
    #[inline]
    pub fn take<T>(&mut self, waiter: &mut Waiter, launch: impl FnOnce(Result<()>, &mut Waiter) -> T) -> Result<T> {
        if mem::take(&mut self.launches_op) {
            self.timeline.events.iter().for_each(|events| events.mark(self.ticket - 1));
        }
        let outer = mem::replace(&mut waiter.hooks.holding_turn, true);
        let launched = self.await_dependencies(waiter).map(|inputs| launch(inputs, waiter));
        waiter.hooks.holding_turn = outer;
        launched
    }

    /// Every dependency is waited for, even after a fault, because later instructions assume that waiting for this
    /// ticket covers its dependencies too.
    #[inline]
    fn await_dependencies(&mut self, waiter: &mut Waiter) -> Result<Result<()>> {
        let mut inputs = Ok(());
        for Ticket { on, number } in self.dependencies() {
            on.wait_launched(*number, waiter)?;
            let ended = on.poll(*number).or_else(|| self.hold_device_for(on, *number).then_some(Ok(())));
            inputs = inputs.and(ended.map_or_else(|| on.wait(waiter, Expect::Device, None, |_| on.poll(*number)), Ok)?);
        }
        self.dependencies = None;
        Ok(self.timeline.fault().and(inputs))
    }

    /// Makes the device wait for a launched ticket of another stream. Returns false if the host has to wait instead.
    fn hold_device_for(&self, producer: &Timeline, ticket: u64) -> bool {
        let (Some(ours), Some(theirs)) = (&self.timeline.events, &producer.events) else { return false };
        producer.mark_launched(ticket);
        let held = ours.fault().and_then(|()| theirs.marks.hold(ticket, &ours.native));
        held.map_err(|error| ours.set_fault(error)).unwrap_or(false)
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(dependencies) = self.dependencies.take() {
            return self.timeline.orphan(dependencies);
        }
        if self.is_watched || self.timeline.is_exposed() {
            self.timeline.events.iter().for_each(|events| events.mark(self.ticket));
        }
        self.timeline.launched.advance(self.ticket);
    }
}

/// Like [`Timeline::wait_launched`], for a thread that holds a handle to the stream. Such a thread may use the native
/// stream, so it can complete a turn that another thread gave up.
pub fn wait_for_turn(timeline: &Timeline, ticket: u64, waiter: &mut Waiter) -> Result<()> {
    while !timeline.wait_unless_orphaned(ticket, waiter)? {
        let _current = timeline.enter()?;
        if let Some(dependencies) = timeline.adopt_orphan() {
            Turn::new(timeline, timeline.launched.get() + 1, dependencies).take(waiter, |_, _| ())?;
        }
    }
    Ok(())
}

/// Launches a read of `views`. A failure is returned, and is also stored as the read's outcome.
///
/// # Safety
/// The read was staged with those views, and it is its turn on `timeline`, which is entered.
#[inline]
pub unsafe fn launch_read(
    timeline: &Timeline,
    read: &mut SyncRead,
    views: &[&View],
    inputs: Result<()>,
    waiter: &mut Waiter,
) -> Result<()> {
    // SAFETY: by the contract above, and the views' memory is kept until this ticket has finished.
    let launch = |()| catch_panic(|| unsafe { read.launch(timeline.target(), waiter) });
    inputs.and_then(|()| View::check_poison(views)).and_then(launch).inspect_err(|error| read.fail(error.clone()))
}
