//! The worker thread, which launches a stream's queued instructions so that the submitting thread does not pay for the
//! launches.
//!
//! A worker's waits have no timeout, and it never runs a deleter of the host's.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::op::{Op, Views};
use super::queue::Consumer;
use super::turn::{Turn, launch_read};
use crate::config::Settings;
use crate::counters::Count;
use crate::device::cuda;
use crate::error::{FVM_ERR_CAPTURING, Result, catch_panic};
use crate::read::{Loan, SyncRead};
use crate::sync::lock;
use crate::vm::order::timeline::{Tickets, Timeline};
use crate::wait::{Effort, Expect, Waiter, Watch};

pub struct Instruction {
    pub ticket: u64,
    pub dependencies: Tickets,
    pub work: Work,
}

#[allow(clippy::large_enum_variant, reason = "an op lies in its queue's cell, so that it needs no allocation")]
pub enum Work {
    Op(Op),
    /// The loan is returned as soon as the read has been launched, before its turn ends.
    Read(Option<Loan<SyncRead>>, Views),
}

impl Work {
    /// # Safety
    /// It is its turn on `timeline`, which is entered unless `inputs` is an error, and it suits its views.
    #[inline]
    unsafe fn launch(&mut self, timeline: &Timeline, inputs: Result<()>, waiter: &mut Waiter) -> Result<()> {
        // SAFETY: by the contract above.
        unsafe {
            match self {
                Self::Op(op) => op.run(timeline, inputs, waiter),
                Self::Read(loan, views) => {
                    let mut loan = loan.take().expect("it is launched once");
                    Count::ReadsQueued.add(1);
                    launch_read(timeline, loan.get(), views.get(), inputs, waiter).or(Ok(()))
                }
            }
        }
    }
}

/// Runs the queue's instructions until it is closed and empty.
///
/// # Safety
/// They were booked on `timeline`, and each one's work suits its views.
pub unsafe fn work(timeline: &Timeline, mut queue: Consumer<Instruction>) {
    let settings = Settings::unattended(timeline.core.settings.policy);
    // Keep the context current, so that no instruction has to push it. Each instruction still checks that it is
    // current.
    let _current = timeline.native().map(|native| native.context.enter());
    loop {
        while !queue.is_ready() {
            // A thread that expects to submit soon wakes the worker early, which restarts the time for which the worker
            // spins.
            let (bell, next) = queue.wake_on();
            let (mut rung, expect) = (None, Expect::NextInstruction(timeline.core.worker_online));
            let _never_stops =
                Waiter::new(&settings).until(Watch { expect, wake: Some((bell, next)), subject: None }, |effort| {
                    // Skip this check in quick polls, where it would take the counter's cache line away from the
                    // submitter.
                    let is_roused = effort != Effort::Quick && *rung.get_or_insert(bell.wake_ups()) != bell.wake_ups();
                    (queue.is_ready() || is_roused).then_some(())
                });
        }
        let Some(instruction) = &mut queue.pop() else { return };
        timeline.demand.run(instruction.ticket, || {
            // SAFETY: by the contract above.
            let outcome =
                catch_panic(|| unsafe { run(timeline, instruction, &mut queue, &mut Waiter::new(&settings)) });
            outcome.unwrap_or_else(|bug| timeline.note_failure(bug));
        });
    }
}

/// Runs one instruction, and the read behind it if there is one. A worker's waits have no timeout, so only a bug makes
/// this fail.
#[inline]
unsafe fn run(
    timeline: &Timeline,
    instruction: &mut Instruction,
    queue: &mut Consumer<Instruction>,
    waiter: &mut Waiter,
) -> Result<()> {
    let Instruction { ticket, ref mut dependencies, ref mut work } = *instruction;
    // The previous ticket may belong to a read that its caller is launching.
    timeline.wait_launched(ticket - 1, waiter)?;
    let _current;
    let mut turn = Turn::new(timeline, ticket, mem::take(dependencies));
    if let Some(earlier) = timeline.blocker(ticket) {
        timeline.wait_finished(earlier, waiter)?;
    }
    turn.begin(if let Work::Op(op) = work { Some(op) } else { None });
    // Wait for the dependencies before checking for a graph capture, because a capture may begin during that wait.
    turn.dependencies().iter().try_for_each(|dependency| dependency.wait_until_ready_for(timeline, waiter))?;
    _current = enter_after_capture(timeline, waiter)?;
    // SAFETY: it is this instruction's turn, and the rest is by the contract of `work`.
    turn.take(waiter, |inputs, waiter| unsafe { work.launch(timeline, inputs, waiter) })??;
    if timeline.is_exposed() {
        // If a graph capture began during the callback, the ticket's event would become part of the graph.
        drop(enter_after_capture(timeline, waiter)?);
    }
    // A read that is queued right behind the op shares the op's turn. It then follows at once, and no event comes
    // between the two.
    let joins = |next: &Instruction| {
        matches!(next.work, Work::Read(..))
            && next.ticket == ticket + 1
            && next.dependencies.is_empty()
            && timeline.blocker(next.ticket).is_none()
    };
    let Some(next) = &mut queue.pop_if(joins) else { return Ok(()) };
    turn.ticket = next.ticket;
    // The op's callback may have changed the context.
    let current = timeline.enter();
    let entered = current.as_ref().map(drop).map_err(Clone::clone);
    // SAFETY: as above.
    turn.take(waiter, |inputs, waiter| unsafe { next.work.launch(timeline, inputs.and(entered), waiter) })?
}

/// Enters the native stream. If the host is capturing a graph on it, this first waits for the capture to end.
#[inline]
fn enter_after_capture(timeline: &Timeline, waiter: &mut Waiter) -> Result<Option<cuda::Current>> {
    let Some(events) = &timeline.events else { return Ok(None) };
    let enter = || match events.native.enter() {
        Err(error) if error.status() == FVM_ERR_CAPTURING => None,
        entered => Some(entered.map_err(|error| events.set_fault(error)).ok()),
    };
    enter().map(Ok).unwrap_or_else(|| {
        *lock(&timeline.captured_since) =
            (timeline.awaits_capture.load(Relaxed) <= timeline.launched.get()).then(Instant::now);
        let entered = timeline.wait(waiter, Expect::Thread, None, |_| enter());
        *lock(&timeline.captured_since) = None;
        entered
    })
}
