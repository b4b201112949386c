//! An instruction's turn: wait for its dependencies, launch it, and mark it launched.
//!
//! The same steps run on a worker, and on the caller of an inline op or of a read that need not queue.

use std::sync::Arc;

use super::op::{Body, Op, Submission, Tensors};
use super::queue::Consumer;
use super::scheduler::{Booking, Dependencies, Operands};
use super::stream::{Ownership, Stream, Ticket};
use super::tensor::Tensor;
use crate::counters::Count;
use crate::device::cuda;
use crate::error::{FVM_ERR_CAPTURING, Result};
use crate::read::{Loan, SyncRead};
use crate::wait::{Expect, Waiter};

pub struct Instruction {
    ticket: u64,
    dependencies: Dependencies,
    work: Work,
}

#[allow(clippy::large_enum_variant, reason = "an op is built in its queue's cell, so that a submit allocates nothing")]
enum Work {
    Op(Op),
    Read(Loan<SyncRead>, Tensors),
    /// A ticket whose caller gave up. Later instructions count on it to wait for its dependencies.
    Nothing,
}

impl Stream {
    /// Hands an op that was booked for the worker to it.
    #[inline(always)]
    pub fn enqueue_op(&self, booking: Booking, submission: &Submission, body: Body) {
        self.enqueue(
            booking,
            || Work::Op(Op::blank(body)),
            |work| {
                if let Work::Op(op) = work {
                    op.fill_in(submission)
                }
            },
        );
    }

    pub fn enqueue_read(&self, booking: Booking, read: Loan<SyncRead>, tensors: &[&Tensor]) {
        self.enqueue(
            booking,
            || Work::Read(read, Tensors::default()),
            |work| {
                if let Work::Read(_, own) = work {
                    own.set(Operands { reads: tensors, writes: &[] })
                }
            },
        );
    }

    #[inline(always)]
    fn enqueue(&self, booking: Booking, blank: impl FnOnce() -> Work, fill_in: impl FnOnce(&mut Work)) {
        let Booking { ticket, dependencies, claim } = booking;
        let claim = claim.expect("it was booked for the worker");
        let make = || Instruction { ticket, dependencies, work: blank() };
        // SAFETY: the booking is of this stream.
        unsafe { self.queue.fill(claim, make, |instruction| fill_in(&mut instruction.work)) };
    }

    /// Takes the turn of a booking for [`super::scheduler::Runner::Caller`], who has entered the stream. An error
    /// means that the wait failed and `launch` did not run.
    #[inline]
    pub fn run_here<T>(
        self: &Arc<Self>,
        booking: Booking,
        op: Option<&[u8]>,
        waiter: &mut Waiter,
        launch: impl FnOnce(Result<()>, &mut Waiter) -> T,
    ) -> Result<T> {
        let Booking { ticket, dependencies, .. } = booking;
        self.journal.note(ticket, op, &dependencies);
        self.cover_earlier(ticket, op.is_some(), &dependencies);
        waiter.hooks.holding_turn = true;
        let launched = self.await_dependencies(&dependencies, waiter).map(|inputs| launch(inputs, waiter));
        waiter.hooks.holding_turn = false;
        match launched {
            // The host may put its own work behind an op on an adopted stream, without a word.
            Ok(_) => self.mark_launched(ticket, op.is_some() && self.ownership == Ownership::Owned),
            Err(_) => self.run_detached(Instruction { ticket, dependencies, work: Work::Nothing }),
        }
        launched
    }

    /// Takes an instruction's turn on the worker, whose waits cannot fail.
    pub fn run_on_worker(
        &self,
        Instruction { ticket, dependencies, mut work }: Instruction,
        queue: Option<&Consumer<Instruction>>,
        waiter: &mut Waiter,
    ) -> Result<()> {
        // A read that its caller launches may have the turn before this one.
        self.wait_launched(ticket - 1, waiter)?;
        if let Some(earlier) = self.events.as_ref().and_then(|events| events.blocker(ticket)) {
            self.wait_finished(earlier, waiter).map(drop)?;
        }
        self.journal.note(ticket, if let Work::Op(op) = &work { Some(op.name.bytes()) } else { None }, &dependencies);
        let _current = self.enter_after_capture(waiter)?;
        let is_op = matches!(work, Work::Op(_));
        self.cover_earlier(ticket, is_op, &dependencies);
        let inputs = self.await_dependencies(&dependencies, waiter)?;
        // The read of an op's result is often queued by now, and a launch hides the time to fetch it.
        queue.inspect(|queue| queue.prefetch());
        match work {
            Work::Op(ref mut op) => op.run(self, inputs, waiter)?,
            Work::Read(mut loan, tensors) => {
                Count::ReadsQueued.add(1);
                // SAFETY: the tensors live until this ticket has been launched.
                let _is_its_outcome = self.launch_read(loan.get(), unsafe { tensors.get() }, inputs, waiter);
            }
            Work::Nothing => {}
        }
        self.mark_launched(ticket, is_op && queue.is_some_and(Consumer::has_item));
        Ok(())
    }

    /// If the host is capturing the native stream, waits until it has done.
    fn enter_after_capture(&self, waiter: &mut Waiter) -> Result<Option<cuda::Current>> {
        let Some(events) = &self.events else { return Ok(None) };
        self.wait(waiter, Expect::Thread, None, |_| match events.native.enter() {
            Ok(current) => Some(Some(current)),
            Err(error) if error.status() == FVM_ERR_CAPTURING => None,
            Err(error) => {
                events.set_fault(error);
                Some(None)
            }
        })
    }

    /// The outer error is a wait's. The inner one is a device's fault, on this stream or on one that it depends on.
    ///
    /// Even then every dependency is waited for: later instructions, and frees, trust this ticket to stand for them.
    #[inline]
    fn await_dependencies(&self, dependencies: &[Ticket], waiter: &mut Waiter) -> Result<Result<()>> {
        let mut inputs = Ok(());
        for Ticket { stream, number } in dependencies {
            stream.wait_launched(*number, waiter)?;
            // A device that cannot be held now may be in a moment, once another thread has recorded the event.
            let ended = || stream.poll(*number).or_else(|| self.hold_for(stream, *number).then_some(Ok(())));
            let ended = ended().map_or_else(|| stream.wait(waiter, Expect::Device, None, |_| ended()), Ok)?;
            inputs = inputs.and(ended);
        }
        Ok(self.events.as_ref().map_or(Ok(()), |events| events.fault()).and(inputs))
    }

    /// Has the device wait for another stream's launched ticket. False if the host must.
    fn hold_for(&self, producer: &Stream, ticket: u64) -> bool {
        let (Some(ours), Some(theirs)) = (&self.events, &producer.events) else { return false };
        ours.fault().and_then(|()| theirs.hold(ticket, &ours.native)).unwrap_or_else(|error| {
            ours.set_fault(error);
            false
        })
    }

    /// An event that was put off must not end up behind an op, or behind a wait for another stream.
    #[inline]
    fn cover_earlier(&self, ticket: u64, is_op: bool, dependencies: &[Ticket]) {
        if let Some(events) = self.events.as_ref().filter(|_| is_op || !dependencies.is_empty()) {
            events.cover(ticket - 1);
        }
    }

    #[inline]
    fn mark_launched(&self, ticket: u64, put_off_event: bool) {
        let Some(events) = &self.events else { return self.launched.advance(ticket) };
        if !put_off_event {
            events.cover(ticket);
        }
        events.catch_up(ticket);
        self.launched.advance(ticket);
    }
}
