//! The thread that launches a stream's queued instructions, and so takes the cost of launching off the caller.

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
    /// The loan ends at its launch, before its turn does.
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
    // So that no instruction has to push it. Each one still checks that it is there.
    let _current = timeline.native().map(|native| native.context.enter());
    loop {
        while !queue.is_ready() {
            // Somebody who is about to submit rouses the worker, which starts its time online again.
            let (bell, next) = queue.wake_on();
            let (mut rung, expect) = (None, Expect::NextInstruction(timeline.core.worker_online));
            let _never_stops =
                Waiter::new(&settings).until(Watch { expect, wake: Some((bell, next)), subject: None }, |effort| {
                    // Not at every poll, which would take the bell's cache line from the submitter.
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

/// A worker's waits have no timeout, so only a bug makes this fail.
#[inline]
unsafe fn run(
    timeline: &Timeline,
    instruction: &mut Instruction,
    queue: &mut Consumer<Instruction>,
    waiter: &mut Waiter,
) -> Result<()> {
    let Instruction { ticket, ref mut dependencies, ref mut work } = *instruction;
    // A read that its caller launches may have the turn before this one.
    timeline.wait_launched(ticket - 1, waiter)?;
    let _current;
    let mut turn = Turn::new(timeline, ticket, mem::take(dependencies));
    if let Some(earlier) = timeline.blocker(ticket) {
        timeline.wait_finished(earlier, waiter)?;
    }
    turn.begin(if let Work::Op(op) = work { Some(op) } else { None });
    // Before the look for a capture, which may begin meanwhile.
    turn.dependencies().iter().try_for_each(|dependency| dependency.wait_until_ready_for(timeline, waiter))?;
    _current = enter_after_capture(timeline, waiter)?;
    // SAFETY: it is this instruction's turn, and the rest is by the contract of `work`.
    turn.take(waiter, |inputs, waiter| unsafe { work.launch(timeline, inputs, waiter) })??;
    if timeline.is_exposed() {
        // A capture that began during the callback would swallow the event.
        drop(enter_after_capture(timeline, waiter)?);
    }
    // The read of an op's result joins the op's turn, so that it follows at once and no event comes between the two.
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

/// If the host is capturing the native stream, waits until it has done.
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
