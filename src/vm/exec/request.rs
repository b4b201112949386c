//! Gets an instruction its ticket, and the tickets of other streams that it must wait for.
//!
//! This runs on the submitting thread. It waits for room first, and then takes its ticket, updates every operand and
//! claims its place in one step, under the VM's lock. So dependencies point only at earlier instructions, and cannot
//! form a cycle.

use std::sync::atomic::Ordering::Relaxed;

use super::executor::{Executor, Runner};
use super::op::{Body, Op, Operands, Submission};
use super::queue::Claim;
use super::turn::{Turn, wait_for_turn};
use super::worker::{Instruction, Work};
use crate::error::Result;
use crate::vm::order::core::Step;
use crate::vm::order::hazards::depend;
use crate::vm::order::timeline::{Ticket, Tickets, Timeline};
use crate::wait::{Expect, Waiter};

/// A thread that has just had a turn is awake, and so wins the next one against any sleeper. That is fast, but after
/// losing this often, the sleeper reserves one.
const ROUNDS_BEFORE_RESERVING: u32 = 4;

#[must_use]
pub enum Booking<'a> {
    /// The ticket before it has been launched.
    Caller(Turn<'a>),
    Worker(Place<'a>),
}

/// A place in a worker's queue, which the worker waits for until it is filled.
pub struct Place<'a> {
    executor: &'a Executor,
    claim: Claim,
    ticket: u64,
    dependencies: Tickets,
}

impl Place<'_> {
    /// Returns the ticket.
    ///
    /// # Safety
    /// The work uses the views that were booked, and suits them.
    #[inline(always)]
    pub unsafe fn fill(self, work: impl FnOnce() -> Work, complete: impl FnOnce(&mut Work)) -> u64 {
        let Self { executor, claim, ticket, dependencies } = self;
        // SAFETY: the claim is of this queue.
        unsafe {
            executor.queue.fill(
                claim,
                || Instruction { ticket, dependencies, work: work() },
                |cell| complete(&mut cell.work),
            )
        };
        ticket
    }
}

/// Why an instruction cannot be booked yet, with what to wait for.
pub enum Obstacle {
    Popped(u64),
    Launched(u64),
    Finished(u64),
    Dependencies(Tickets),
    Reserved,
}

/// What keeps a caller from taking the next turn, right now.
#[inline]
pub fn obstacle_to_caller(timeline: &Timeline, _step: &Step) -> Option<Obstacle> {
    let last = timeline.submitted();
    if timeline.launched.get() < last {
        return Some(Obstacle::Launched(last));
    }
    timeline.blocker(last + 1).map(Obstacle::Finished)
}

/// One instruction's attempts at a booking.
pub struct Request<'a> {
    operands: Operands<'a>,
    /// A caller waits for its dependencies before it takes a ticket, so that giving up leaves nothing behind. It does
    /// so only once, or a busy writer could starve it: any that are added meanwhile, it waits for in its turn.
    has_waited: bool,
    rounds_lost: u32,
    reserved: Option<&'a Executor>,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(operands: Operands<'a>) -> Self {
        Self { operands, has_waited: false, rounds_lost: 0, reserved: None }
    }

    /// The atomic step. With an obstacle, nothing has changed.
    #[inline(always)]
    pub fn try_book<'e>(
        &self,
        executor: &'e Executor,
        step: &mut Step,
        runner: Runner,
    ) -> std::result::Result<Booking<'e>, Obstacle> {
        let timeline = &executor.timeline;
        if executor.reserved.load(Relaxed) && !self.has_reserved(executor) {
            return Err(Obstacle::Reserved);
        }
        let claim = match runner {
            Runner::Worker => Some(executor.tail.rw(&mut step.key).producer.claim().map_err(Obstacle::Popped)?),
            Runner::Caller => {
                obstacle_to_caller(timeline, step).or_else(|| self.unready(timeline, step)).map_or(Ok(None), Err)?
            }
        };
        let (ticket, mut dependencies) = (timeline.submitted() + 1, Tickets::new());
        timeline.submitted.store(ticket, Relaxed);
        for view in self.operands.reads {
            view.storage.uses.add_read(step, timeline, ticket, &mut dependencies);
        }
        for view in self.operands.writes {
            view.storage.uses.add_write(step, timeline, ticket, &mut dependencies);
        }
        Ok(match claim {
            Some(claim) => Booking::Worker(Place { executor, claim, ticket, dependencies }),
            None => Booking::Caller(Turn::new(timeline, ticket, dependencies)),
        })
    }

    /// Those of the unfinished tickets that it would depend on for which `wanted` holds.
    #[inline]
    pub fn dependencies(&self, step: &Step, wanted: impl Fn(&Ticket) -> bool) -> Tickets {
        let mut dependencies = Tickets::new();
        let mut note = |ticket: &Ticket| {
            if wanted(ticket) {
                depend(&mut dependencies, ticket);
            }
        };
        self.operands.reads.iter().for_each(|view| view.storage.uses.before_read(step, &mut note));
        self.operands.writes.iter().for_each(|view| view.storage.uses.before_write(step, &mut note));
        dependencies
    }

    #[inline]
    fn unready(&self, timeline: &Timeline, step: &Step) -> Option<Obstacle> {
        let unready = self
            .dependencies(step, |ticket| !ticket.is_on(timeline) && !self.has_waited && !ticket.is_ready_for(timeline));
        (!unready.is_empty()).then_some(Obstacle::Dependencies(unready))
    }

    fn has_reserved(&self, executor: &Executor) -> bool {
        self.reserved.is_some_and(|reserved| std::ptr::eq(reserved, executor))
    }

    /// Call before waiting for anything but room, so as to hold up nobody meanwhile.
    #[inline]
    pub fn drop_reservation(&mut self) {
        self.reserved.take().inspect(|executor| executor.reserved.store(false, Relaxed));
    }

    #[cold]
    pub fn wait_out(&mut self, obstacle: Obstacle, executor: &'a Executor, waiter: &mut Waiter) -> Result<()> {
        let (timeline, reserved, popped) = (&executor.timeline, &executor.reserved, &executor.queue.popped);
        self.rounds_lost = self.rounds_lost.saturating_add(1);
        if self.rounds_lost > ROUNDS_BEFORE_RESERVING && !self.has_reserved(executor) {
            self.drop_reservation();
            self.reserved = (!reserved.swap(true, Relaxed)).then_some(executor);
        }
        // A hook that submitted here would wait for this very reservation.
        waiter.hooks.holding_turn = self.reserved.is_some();
        // A fault clears an obstacle too, and the instruction will report it.
        let waited = match obstacle {
            Obstacle::Popped(count) => {
                timeline.wait(waiter, Expect::Thread, Some((popped, count)), |_| (popped.get() >= count).then_some(()))
            }
            Obstacle::Reserved if self.has_reserved(executor) => Ok(()),
            Obstacle::Reserved => {
                timeline.wait(waiter, Expect::Thread, None, |_| (!reserved.load(Relaxed)).then_some(()))
            }
            Obstacle::Launched(ticket) => wait_for_turn(timeline, ticket, waiter),
            Obstacle::Finished(ticket) => timeline.wait_finished(ticket, waiter),
            Obstacle::Dependencies(tickets) => {
                self.has_waited = true;
                self.drop_reservation();
                tickets.iter().try_for_each(|ticket| ticket.wait_until_ready_for(timeline, waiter))
            }
        };
        waiter.hooks.holding_turn = false;
        waited
    }
}

impl Drop for Request<'_> {
    #[inline]
    fn drop(&mut self) {
        self.drop_reservation();
    }
}

/// Books an op, waiting for room, and queues or runs it. Returns its ticket. An error means that it will never run.
///
/// # Safety
/// The body suits the operands.
#[inline]
pub unsafe fn submit(executor: &Executor, submission: &Submission, body: Body, waiter: &mut Waiter) -> Result<u64> {
    let (timeline, operands) = (&executor.timeline, submission.operands);
    operands.reads.iter().chain(operands.writes).try_for_each(|view| view.check_vm(&timeline.core))?;
    let enter = || if executor.runner == Runner::Caller { timeline.enter() } else { Ok(None) };
    let _current = enter()?;
    let mut request = Request::new(operands);
    let booking = loop {
        let mut step = timeline.core.step()?;
        match request.try_book(executor, &mut step, executor.runner) {
            Ok(booking) => {
                executor.tail.rw(&mut step.key).last_op = timeline.submitted();
                break booking;
            }
            Err(obstacle) => {
                drop(step);
                request.wait_out(obstacle, executor, waiter)?;
                drop(enter()?);
            }
        }
    };
    request.drop_reservation();
    match booking {
        Booking::Worker(place) => {
            let complete = |work: &mut Work| {
                if let Work::Op(op) = work {
                    op.take_from(submission);
                }
            };
            // SAFETY: by the contract above.
            Ok(unsafe { place.fill(|| Work::Op(Op::blank(body)), complete) })
        }
        Booking::Caller(mut turn) => {
            let (ticket, mut op) = (turn.ticket, Op::blank(body));
            op.take_from(submission);
            turn.begin(Some(&op));
            // SAFETY: by the contract above, and it is this op's turn, on a stream that is entered.
            turn.take(waiter, |inputs, waiter| unsafe { op.run(timeline, inputs, waiter) })?.map(|()| ticket)
        }
    }
}
