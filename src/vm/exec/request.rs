//! Booking an instruction: giving it a ticket, and finding the tickets of other streams that it must wait for.
//!
//! This runs on the submitting thread, which first waits until the stream has room. It then takes the ticket, records
//! the use of every operand and claims a queue cell in one step, under the VM's lock. So an instruction depends only on
//! instructions that were booked before it, and dependencies cannot form a cycle.

use std::sync::atomic::Ordering::Relaxed;

use super::executor::{Executor, Runner};
use super::nested::wait_for_enclosing_ops;
use super::op::{Body, Op, Operands, Submission};
use super::queue::Claim;
use super::turn::{Turn, wait_for_turn};
use super::worker::{Instruction, Work};
use crate::error::Result;
use crate::vm::memory::view::View;
use crate::vm::order::callback;
use crate::vm::order::core::Step;
use crate::vm::order::hazards::depend;
use crate::vm::order::timeline::{Ticket, Tickets, Timeline};
use crate::wait::{Expect, Waiter};

/// A thread that has just submitted is still awake, so it beats any sleeping thread to the next ticket. That is fast,
/// but could starve the sleeper. After losing this many times, a thread reserves the next ticket.
const ROUNDS_BEFORE_RESERVING: u32 = 4;

#[must_use]
pub enum Booking<'a> {
    /// The calling thread launches the instruction. The ticket before it has been launched already.
    Caller(Turn<'a>),
    Worker(Enqueuing<'a>),
}

/// An instruction that has a ticket and a cell in a worker's queue. The worker waits until the cell is filled.
pub struct Enqueuing<'a> {
    executor: &'a Executor,
    claim: Claim,
    ticket: u64,
    dependencies: Tickets,
}

impl Enqueuing<'_> {
    /// Puts the work in the cell, and returns its ticket.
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

/// The reason, if any, why the calling thread cannot take the stream's next turn now.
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
    /// Tickets that it depends on besides those of its operands. They have been launched.
    after: &'a [Ticket],
    /// A caller that launches its own instruction waits for the dependencies before it takes a ticket, so that a
    /// timeout leaves nothing behind. It does that only once, or a busy writer could starve it. It waits for any
    /// dependencies that were added meanwhile during its turn.
    has_waited: bool,
    rounds_lost: u32,
    reserved: Option<&'a Executor>,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(operands: Operands<'a>) -> Self {
        Self { operands, after: &[], has_waited: false, rounds_lost: 0, reserved: None }
    }

    /// Books the instruction in one atomic step. If that meets an obstacle, nothing has been changed.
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
        self.after.iter().for_each(|earlier| depend(&mut dependencies, earlier));
        for view in self.operands.reads {
            view.storage.uses.add_read(step, timeline, ticket, &mut dependencies);
        }
        for view in self.operands.writes {
            view.storage.uses.add_write(step, timeline, ticket, &mut dependencies);
        }
        Ok(match claim {
            Some(claim) => Booking::Worker(Enqueuing { executor, claim, ticket, dependencies }),
            None => Booking::Caller(Turn::new(timeline, ticket, dependencies)),
        })
    }

    /// The unfinished tickets that the instruction would depend on, filtered by `wanted`.
    #[inline]
    pub fn dependencies(&self, step: &Step, wanted: impl Fn(&Ticket) -> bool) -> Tickets {
        let mut dependencies = Tickets::new();
        let mut note = |ticket: &Ticket| {
            if wanted(ticket) {
                depend(&mut dependencies, ticket);
            }
        };
        self.after.iter().for_each(&mut note);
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

    /// Gives up a reserved ticket. Call this before waiting for anything other than room, so that no other thread is
    /// held up meanwhile.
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
        // If one of the host's hooks submitted to this stream during the wait, it would wait for this thread's own
        // reservation.
        waiter.hooks.holding_turn = self.reserved.is_some();
        // A device fault also ends these waits. The instruction reports the fault when its turn comes.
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

/// Whether the host may have launched work that uses `view`, on a stream other than `consumer`.
#[inline]
fn is_the_hosts_too(view: &View, consumer: &Timeline) -> bool {
    !std::ptr::eq(&*view.storage.home, consumer) && view.storage.home.is_exposed()
}

/// Waits for the ops whose callbacks are making this call, and returns tickets for the host's own work on the operands.
#[cold]
fn follow_unticketed_work(consumer: &Timeline, operands: Operands, waiter: &mut Waiter) -> Result<Tickets> {
    wait_for_enclosing_ops(operands.reads, false, waiter)?;
    wait_for_enclosing_ops(operands.writes, true, waiter)?;
    let (mut marks, mut last_marked) = (Tickets::new(), None);
    for view in operands.reads.iter().chain(operands.writes).filter(|view| is_the_hosts_too(view, consumer)) {
        let home = &view.storage.home;
        if last_marked.replace(home.id) != Some(home.id) {
            // The mark covers the stream's launched ops too. But only through their ticket can a wait see them advance.
            depend(&mut marks, &Ticket { on: home.clone(), number: home.launched.get() });
            home.mark_the_hosts_work()?.iter().for_each(|mark| depend(&mut marks, mark));
        }
    }
    Ok(marks)
}

/// Waits for room, books an op, and then queues it or runs it. Returns its ticket. After an error, the op will never
/// run.
///
/// # Safety
/// The body suits the operands, which are tensors' views.
#[inline]
pub unsafe fn submit(executor: &Executor, submission: &Submission, body: Body, waiter: &mut Waiter) -> Result<u64> {
    let (timeline, operands) = (&executor.timeline, submission.operands);
    let mut has_unticketed_work = callback::is_running();
    for views in [operands.reads, operands.writes] {
        for view in views {
            view.check_vm(&timeline.core)?;
            has_unticketed_work |= is_the_hosts_too(view, timeline);
        }
    }
    let hosts_work;
    let mut request = Request::new(operands);
    if has_unticketed_work {
        hosts_work = follow_unticketed_work(timeline, operands, waiter)?;
        request.after = &hosts_work;
    }
    let enter = || if executor.runner == Runner::Caller { timeline.enter() } else { Ok(None) };
    let _current = enter()?;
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
        Booking::Worker(enqueuing) => {
            let complete = |work: &mut Work| {
                if let Work::Op(op) = work {
                    op.take_from(submission);
                }
            };
            // SAFETY: by the contract above.
            Ok(unsafe { enqueuing.fill(|| Work::Op(Op::blank(body)), complete) })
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
