//! A stream: how far its tickets have come, and waiting for them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::events::Events;
use super::journal::Journal;
use super::machine::{Guarded, Vm};
use super::name::Name;
use super::queue::Queue;
use super::runner::Instruction;
use super::scheduler::Tail;
use super::worker::Worker;
use crate::device::cuda;
use crate::error::{Error, Result};
use crate::read::{Access, Site};
use crate::sync::{self, lock};
use crate::wait::{Counter, Effort, Expect, Subject, Waiter, Watch};

/// With this many instructions ahead, a waiter blocks until its own is about to run.
const BACKLOG: u64 = 3;

/// Whose the native stream is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    Owned,
    Adopted,
    Lane,
}

pub struct Stream {
    pub id: u64,
    pub name: Name,
    pub vm: Arc<Vm>,
    /// `None` on the CPU, where launched is finished.
    pub events: Option<Events>,
    pub ownership: Ownership,
    pub scalars: cuda::Scalars,
    pub tail: Guarded<Tail>,
    /// Set while the next ticket is kept for a submitter that others keep overtaking.
    pub reserved: AtomicBool,
    /// The last ticket given out. Stored under the VM's lock.
    pub submitted: CachePadded<AtomicU64>,
    /// Tickets launch in order. Advancing this ends one's turn and starts the next one's.
    pub launched: CachePadded<Counter>,
    pub queue: sync::Arc<Queue<Instruction>>,
    pub worker: Mutex<Worker>,
    pub journal: CachePadded<Journal>,
    /// The first failure that no synchronise has reported.
    pub failure: Mutex<Option<Error>>,
    /// A recent read whose value has arrived. It and every earlier ticket are done with what they read, but its event may
    /// lag, and a free waits for that.
    delivered: CachePadded<AtomicU64>,
}

/// An instruction's place on its stream.
#[derive(Clone)]
pub struct Ticket {
    pub stream: Arc<Stream>,
    pub number: u64,
}

impl Ticket {
    #[inline]
    pub fn is_on(&self, stream: &Stream) -> bool {
        std::ptr::eq(&*self.stream, stream)
    }

    #[inline]
    pub fn is_launched(&self) -> bool {
        self.number <= self.stream.launched.get()
    }

    /// Whether `consumer` can go on without a wait on the host. A device can wait for a launched ticket itself.
    #[inline]
    pub fn is_ready_for(&self, consumer: &Stream) -> bool {
        if consumer.events.is_some() { self.is_launched() } else { self.is_known_finished() }
    }

    /// Whether it is known to be done with what it reads.
    #[inline]
    pub fn is_delivered(&self) -> bool {
        self.number <= self.stream.delivered()
    }

    /// Without asking the driver.
    #[inline]
    pub fn is_known_finished(&self) -> bool {
        self.number <= self.stream.finished()
    }
}

impl Stream {
    /// Makes a stream, without its worker yet. If that fails, an owned native stream is destroyed.
    pub fn new(
        vm: &Arc<Vm>,
        name: Name,
        native: Option<cuda::Stream>,
        ownership: Ownership,
        capacity: usize,
    ) -> Result<Arc<Self>> {
        let make = || {
            let (id, (queue, producer, consumer)) = (vm.new_stream_id(), Queue::new(capacity)?);
            let stream = Arc::new(Self {
                id,
                name: if name.is_empty() { Name::new(format!("#{id}").as_bytes()) } else { name },
                vm: vm.clone(),
                events: native.map(Events::new),
                ownership,
                scalars: cuda::Scalars::default(),
                tail: Guarded::new(Tail { producer, last_op: 0 }),
                reserved: AtomicBool::new(false),
                submitted: CachePadded::default(),
                launched: CachePadded::new(Counter::new()),
                queue,
                worker: Mutex::new(Worker::NotStarted(consumer)),
                journal: CachePadded::new(Journal::new(native.is_some())),
                failure: Mutex::default(),
                delivered: CachePadded::default(),
            });
            vm.step()?.streams.insert(id, stream.clone());
            Ok(stream)
        };
        // SAFETY: the native stream was made for this one, which does not exist.
        make().inspect_err(|_| unsafe { destroy_native(native, ownership) })
    }

    /// Call once, when nothing can be submitted any more and every ticket has ended.
    pub fn retire(&self) {
        self.stop_worker();
        self.vm.step_even_if_closed().streams.remove(&self.id);
        self.events.iter().for_each(Events::close);
        // Nobody is left to tell of an error.
        let _ = self.native().map(|native| self.scalars.close(native));
        // SAFETY: no handle is left to launch or free on it, and its events are closed.
        unsafe { destroy_native(self.native().copied(), self.ownership) };
    }

    #[inline]
    pub fn native(&self) -> Option<&cuda::Stream> {
        self.events.as_ref().map(|events| &events.native)
    }

    /// For the instruction whose turn it is, with the stream entered. `None` on the CPU.
    #[inline]
    pub fn site(&self) -> Option<Site<'_>> {
        let access = match self.ownership {
            Ownership::Adopted => Access::Shared,
            Ownership::Owned => Access::Own,
            Ownership::Lane => Access::Beside,
        };
        self.native().map(|stream| Site { stream, access, subject: Some(self) })
    }

    /// On CUDA, makes the context current and refuses a capturing stream.
    #[inline]
    pub fn enter(&self) -> Result<Option<cuda::Current>> {
        self.native().map(cuda::Stream::enter).transpose()
    }

    #[inline]
    pub fn submitted(&self) -> u64 {
        self.submitted.load(Relaxed)
    }

    /// The last ticket known to have finished.
    #[inline]
    pub fn finished(&self) -> u64 {
        self.events.as_ref().map_or_else(|| self.launched.get(), Events::finished)
    }

    /// `Some` once the ticket has ended: it has finished, or the device has faulted and stopped.
    pub fn poll(&self, ticket: u64) -> Option<Result<()>> {
        if ticket > self.launched.get() {
            return None;
        }
        self.events.as_ref().map_or(Some(Ok(())), |events| events.poll(ticket))
    }

    #[inline]
    pub fn delivered(&self) -> u64 {
        // Pairs with the store in `note_delivery`.
        self.delivered.load(Acquire)
    }

    /// A race may leave an earlier read's ticket, which is true too. That spares a read a locked instruction.
    #[inline]
    pub fn note_delivery(&self, ticket: u64) {
        if ticket > self.delivered.load(Relaxed) {
            self.delivered.store(ticket, Release);
        }
    }

    pub fn note_failure(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
    }

    pub fn wait_launched(&self, ticket: u64, waiter: &mut Waiter) -> Result<()> {
        self.wait_for_turn_of(ticket, waiter, |_| (self.launched.get() >= ticket).then_some(Ok(())))
    }

    /// Waits for something that happens by the time that `ticket` is launched, or that fails.
    #[inline]
    pub fn wait_for_turn_of(
        &self,
        ticket: u64,
        waiter: &mut Waiter,
        mut poll: impl FnMut(Effort) -> Option<Result<()>>,
    ) -> Result<()> {
        if let Some(outcome) = poll(Effort::Quick) {
            return outcome;
        }
        let launched = &*self.launched;
        let near = ticket.saturating_sub(BACKLOG);
        let is_near = |effort| if launched.get() >= near { Some(Ok(())) } else { poll(effort) };
        self.wait(waiter, Expect::Backlog, Some((launched, near)), is_near)??;
        self.wait(waiter, Expect::Thread, Some((launched, ticket)), poll)?
    }

    /// The outer error is the wait's, and the inner one is the device's fault.
    pub fn wait_finished(&self, ticket: u64, waiter: &mut Waiter) -> Result<Result<()>> {
        self.wait_launched(ticket, waiter)?;
        self.poll(ticket).map_or_else(|| self.wait(waiter, Expect::Device, None, |_| self.poll(ticket)), Ok)
    }

    /// A finished ticket does not rule out a fault: one thread's query may have failed while another's succeeded.
    pub fn fault(&self) -> Result<()> {
        self.events.as_ref().map_or(Ok(()), Events::fault)
    }

    /// Waits with this stream's progress, and says where it is stuck if the wait fails.
    #[inline]
    pub fn wait<T>(
        &self,
        waiter: &mut Waiter,
        expect: Expect,
        wake: Option<(&Counter, u64)>,
        poll: impl FnMut(Effort) -> Option<T>,
    ) -> Result<T> {
        self.vm.may_wait("this call")?;
        let watch = Watch { expect, wake, subject: Some(self) };
        waiter.until(watch, poll).map_err(|stop| stop.error(&self.describe()))
    }
}

/// # Safety
/// Nothing uses the native stream again.
unsafe fn destroy_native(native: Option<cuda::Stream>, ownership: Ownership) {
    if let (Some(native), Ownership::Owned | Ownership::Lane) = (native, ownership) {
        // SAFETY: fvm made it, and the rest is by the contract above.
        unsafe { native.destroy() };
    }
}
