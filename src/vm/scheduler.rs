//! Turns an instruction's operands into a ticket, and the tickets of other streams that it must wait for.
//!
//! This runs on the submitting thread. It waits for room first, and then takes its ticket, updates every operand and
//! claims its place in one step, under the VM's lock. So dependencies point only at earlier instructions, and cannot
//! form a cycle.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::machine::Step;
use super::queue::{Claim, Producer};
use super::runner::Instruction;
use super::stream::{Stream, Ticket};
use super::tensor::Tensor;
use crate::error::Result;
use crate::wait::{Expect, Waiter};

/// At most one for each stream.
pub type Dependencies = SmallVec<[Ticket; 2]>;

#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub reads: &'a [&'a Tensor],
    pub writes: &'a [&'a Tensor],
}

/// The scheduler's part of a storage.
#[derive(Default)]
pub struct Uses {
    pub write: Option<Ticket>,
    /// The last read on each stream.
    pub reads: SmallVec<[Ticket; 2]>,
}

/// The scheduler's part of a stream.
pub struct Tail {
    pub producer: Producer<Instruction>,
    /// The last ticket that was not a read.
    pub last_op: u64,
}

/// Which thread launches an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    Caller,
    Worker,
}

/// A ticket that its holder must launch or queue: every later one on the stream waits for it.
#[must_use]
pub struct Booking {
    pub ticket: u64,
    pub dependencies: Dependencies,
    /// For [`Runner::Worker`].
    pub claim: Option<Claim>,
}

/// Why an instruction cannot be booked yet, with what to wait for.
pub enum Obstacle {
    Popped(u64),
    Launched(u64),
    Finished(u64),
    Dependencies(Dependencies),
    Reserved,
}

/// One instruction's attempts at a booking.
pub struct Request<'a> {
    operands: Operands<'a>,
    /// A caller waits for its dependencies before it takes a ticket, so that giving up leaves nothing behind. It does
    /// so only once, or a busy writer could starve it: any that are added meanwhile, it waits for in its turn.
    has_waited: bool,
    rounds_lost: u32,
    reservation: Option<Reservation>,
}

/// A thread that has just had a turn is awake, and so wins the next one against any sleeper. That is fast, but after
/// losing this often, the sleeper reserves one.
const ROUNDS_BEFORE_RESERVING: u32 = 4;

struct Reservation(Arc<Stream>);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.reserved.store(false, Relaxed);
    }
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(operands: Operands<'a>) -> Self {
        Self { operands, has_waited: false, rounds_lost: 0, reservation: None }
    }

    /// The atomic step. With an obstacle, nothing has changed.
    #[inline(always)]
    pub fn try_book(
        &self,
        stream: &Arc<Stream>,
        step: &mut Step,
        runner: Runner,
    ) -> std::result::Result<Booking, Obstacle> {
        if stream.reserved.load(Relaxed) && !self.has_reserved(stream) {
            return Err(Obstacle::Reserved);
        }
        let claim = match runner {
            Runner::Worker => Some(stream.tail.get(step).producer.claim().map_err(Obstacle::Popped)?),
            Runner::Caller => {
                stream.obstacle_to_caller(step).or_else(|| self.unready(stream, step)).map_or(Ok(None), Err)?
            }
        };
        let ticket = stream.submitted() + 1;
        stream.submitted.store(ticket, Relaxed);
        let mut dependencies = Dependencies::new();
        for tensor in self.operands.reads {
            tensor.storage.uses.get(step).read(stream, ticket, &mut dependencies);
        }
        for tensor in self.operands.writes {
            tensor.storage.uses.get(step).write(stream, ticket, &mut dependencies);
        }
        Ok(Booking { ticket, dependencies, claim })
    }

    /// Those of the unfinished tickets that it would depend on for which `wanted` holds.
    #[inline(always)]
    pub fn dependencies(&self, step: &mut Step, wanted: impl Fn(&Ticket) -> bool) -> Dependencies {
        let mut dependencies = Dependencies::new();
        let mut consider = |ticket: &Ticket| {
            if wanted(ticket) {
                depend(&mut dependencies, ticket)
            }
        };
        for tensor in self.operands.reads {
            tensor.storage.uses.get(step).write.iter().for_each(&mut consider);
        }
        for tensor in self.operands.writes {
            let Uses { write, reads } = tensor.storage.uses.get(step);
            write.iter().chain(&*reads).for_each(&mut consider);
        }
        dependencies
    }

    #[inline]
    fn unready(&self, stream: &Stream, step: &mut Step) -> Option<Obstacle> {
        let unready =
            self.dependencies(step, |ticket| !ticket.is_on(stream) && !self.has_waited && !ticket.is_ready_for(stream));
        (!unready.is_empty()).then_some(Obstacle::Dependencies(unready))
    }

    fn has_reserved(&self, stream: &Arc<Stream>) -> bool {
        self.reservation.as_ref().is_some_and(|reservation| Arc::ptr_eq(&reservation.0, stream))
    }

    /// Call before waiting for anything but room, so as to hold up nobody meanwhile.
    pub fn drop_reservation(&mut self) {
        self.reservation = None;
    }

    #[cold]
    pub fn wait_out(&mut self, obstacle: Obstacle, stream: &Arc<Stream>, waiter: &mut Waiter) -> Result<()> {
        self.rounds_lost = self.rounds_lost.saturating_add(1);
        if self.rounds_lost > ROUNDS_BEFORE_RESERVING && !self.has_reserved(stream) {
            self.reservation = (!stream.reserved.swap(true, Relaxed)).then(|| Reservation(stream.clone()));
        }
        // A hook that submitted here would wait for this very reservation.
        waiter.hooks.holding_turn = self.reservation.is_some();
        // A fault clears an obstacle too, and the instruction will report it.
        let waited = match obstacle {
            Obstacle::Popped(count) => {
                let popped = stream.queue.popped();
                stream.wait(waiter, Expect::Thread, Some((popped, count)), |_| (popped.get() >= count).then_some(()))
            }
            Obstacle::Reserved if self.has_reserved(stream) => Ok(()),
            Obstacle::Reserved => {
                stream.wait(waiter, Expect::Thread, None, |_| (!stream.reserved.load(Relaxed)).then_some(()))
            }
            Obstacle::Launched(ticket) => stream.wait_launched(ticket, waiter),
            Obstacle::Finished(ticket) => stream.wait_finished(ticket, waiter).map(drop),
            Obstacle::Dependencies(tickets) => {
                self.has_waited = true;
                self.drop_reservation();
                tickets.iter().try_for_each(|Ticket { stream: other, number }| match stream.events {
                    Some(_) => other.wait_launched(*number, waiter),
                    None => other.wait_finished(*number, waiter).map(drop),
                })
            }
        };
        waiter.hooks.holding_turn = false;
        waited
    }
}

impl Stream {
    /// What keeps the caller from taking the next turn, right now.
    #[inline]
    pub fn obstacle_to_caller(&self, _step: &Step) -> Option<Obstacle> {
        let last = self.submitted();
        if self.launched.get() < last {
            return Some(Obstacle::Launched(last));
        }
        self.events.as_ref()?.blocker(last + 1).map(Obstacle::Finished)
    }

    /// Books an op, waiting for room.
    #[inline(always)]
    pub fn book_op(self: &Arc<Self>, operands: Operands, runner: Runner, waiter: &mut Waiter) -> Result<Booking> {
        let mut request = Request::new(operands);
        loop {
            let mut step = self.vm.step()?;
            match request.try_book(self, &mut step, runner) {
                Ok(booking) => {
                    self.tail.get(&mut step).last_op = booking.ticket;
                    return Ok(booking);
                }
                Err(obstacle) => {
                    drop(step);
                    request.wait_out(obstacle, self, waiter)?;
                }
            }
        }
    }
}

// A stream is in order, so its own tickets are never dependencies. Updating them in place also spares their count.
impl Uses {
    #[inline(always)]
    fn read(&mut self, stream: &Arc<Stream>, ticket: u64, dependencies: &mut Dependencies) {
        if let Some(write) = self.write.as_ref().filter(|write| !write.is_on(stream)) {
            depend(dependencies, write);
        }
        match self.reads.iter_mut().find(|read| read.is_on(stream)) {
            Some(read) => read.number = ticket,
            None => self.add_reader(stream, ticket),
        }
    }

    fn add_reader(&mut self, stream: &Arc<Stream>, ticket: u64) {
        // Else a weight would remember every stream that ever read it.
        self.reads.retain(|read| !read.is_known_finished());
        self.reads.push(Ticket { stream: stream.clone(), number: ticket });
    }

    #[inline(always)]
    fn write(&mut self, stream: &Arc<Stream>, ticket: u64, dependencies: &mut Dependencies) {
        // A delivered read stays listed for the graveyard. Waiting for it would have the worker touch its lane.
        let is_out_of_the_way = |read: &Ticket| read.is_on(stream) || read.is_delivered();
        match &mut self.write {
            Some(write) if write.is_on(stream) && self.reads.iter().all(is_out_of_the_way) => write.number = ticket,
            _ => self.write_after_others(stream, ticket, dependencies),
        }
    }

    fn write_after_others(&mut self, stream: &Arc<Stream>, ticket: u64, dependencies: &mut Dependencies) {
        let earlier = self.write.replace(Ticket { stream: stream.clone(), number: ticket });
        for other in earlier.iter().chain(&self.reads).filter(|earlier| !earlier.is_on(stream)) {
            depend(dependencies, other);
        }
        self.reads.clear();
    }
}

fn depend(dependencies: &mut Dependencies, on: &Ticket) {
    match dependencies.iter_mut().find(|known| known.is_on(&on.stream)) {
        Some(known) => known.number = known.number.max(on.number),
        None if on.is_known_finished() => {}
        None => dependencies.push(on.clone()),
    }
}
