//! A timeline says how far a stream's tickets have come, and lets threads wait for them.
//!
//! A ticket is *submitted*, then *launched*, and then *finished*. Tickets reach each stage in order. A ticket has
//! *ended* if it has finished, or if its device has faulted and stopped.

use std::fmt::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::core::Core;
use super::events::Events;
use super::journal::{Journal, Started};
use super::name::Name;
use crate::device::cuda;
use crate::error::{Error, FVM_ERR_CAPTURING, Result};
use crate::exit::Demand;
use crate::read::{Access, TargetStream};
use crate::sync::{self, lock, try_lock};
use crate::wait::{Counter, Effort, Expect, Subject, Waiter, Watch};

/// The most unfinished instructions on a CUDA stream. A usual op makes one or two launches, so this keeps the driver's
/// launch queue from filling. The wait for the device is then fvm's own, which a timeout can end.
const IN_FLIGHT: u64 = 256;
/// A waiter that has this many instructions ahead of its own sleeps until its own is about to run.
const BACKLOG: u64 = 3;
/// If a graph capture holds up a worker for this long, fvm assumes that the waiting thread began the capture. The wait
/// would then never end, so it fails.
const CAPTURE_GRACE: Duration = Duration::from_secs(1);

pub struct Timeline {
    pub id: u64,
    pub name: Name,
    pub core: Arc<Core>,
    /// `None` on the CPU, where an instruction has finished as soon as it is launched.
    pub events: Option<Events>,
    pub access: Access,
    /// The counter that the worker sleeps on. It is set if the worker should be woken early, so that it is spinning
    /// when a wait for this stream's ops ends.
    pub bell: Option<sync::Arc<Counter>>,
    /// How far the worker may go once the process is exiting.
    pub demand: Demand,
    /// The last ticket given out. Stored under the VM's lock.
    pub submitted: CachePadded<AtomicU64>,
    /// The last ticket that has been launched. Advancing this counter ends one ticket's turn and starts the next.
    pub launched: Counter,
    /// The first failure that no synchronise has reported.
    pub failure: Mutex<Option<Error>>,
    /// See [`Self::is_exposed`].
    exposed: AtomicBool,
    /// The timeline of [`Self::mark_the_hosts_work`], and a lock that keeps its events in the order of their tickets.
    hosts_work: OnceLock<(Arc<Timeline>, Mutex<()>)>,
    /// Whether this is such a second timeline. Any submit can add a ticket to it, which brings no wait nearer its end.
    has_only_marks: bool,
    /// The last ticket that was submitted during a capture which the host began after a flush, as it should. The worker
    /// waits for such a capture without a limit.
    pub awaits_capture: AtomicU64,
    /// When the worker began to wait for any other capture to end.
    pub captured_since: Mutex<Option<Instant>>,
    /// Set if the ticket whose turn it is was given up, by a timeout or a cancellation, while it waited for these
    /// dependencies. Such a ticket is an *orphan*. Later instructions and frees assume that waiting for a ticket covers
    /// its dependencies, so the next thread that waits for the orphan must complete its turn.
    orphan: Mutex<Option<Tickets>>,
    journal: CachePadded<Journal<Timeline>>,
}

/// Identifies an instruction by its stream and its number on that stream.
#[derive(Clone)]
pub struct Ticket {
    pub on: Arc<Timeline>,
    pub number: u64,
}

/// A set of tickets, with at most one for each stream.
pub type Tickets = SmallVec<[Ticket; 2]>;

impl Ticket {
    #[inline]
    pub fn is_on(&self, timeline: &Timeline) -> bool {
        std::ptr::eq(&*self.on, timeline)
    }

    #[inline]
    pub fn is_known_launched(&self) -> bool {
        self.number <= self.on.launched.get()
    }

    #[inline]
    pub fn is_known_finished(&self) -> bool {
        self.number <= self.on.finished()
    }

    /// Whether `consumer` can go on without a wait on the host. A CUDA stream can wait for a launched ticket on the
    /// device.
    #[inline]
    pub fn is_ready_for(&self, consumer: &Timeline) -> bool {
        if consumer.events.is_some() { self.is_known_launched() } else { self.is_known_finished() }
    }

    pub fn wait_until_ready_for(&self, consumer: &Timeline, waiter: &mut Waiter) -> Result<()> {
        let wait = if consumer.events.is_some() { Timeline::wait_launched } else { Timeline::wait_finished };
        wait(&self.on, self.number, waiter)
    }

    pub fn has_ended(&self) -> bool {
        self.on.poll(self.number).is_some()
    }
}

impl Timeline {
    pub fn new(core: &Arc<Core>, name: Name, native: Option<cuda::Stream>, access: Access) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (submitted, failure, awaits_capture, captured_since, orphan) = Default::default();
        let journal = Journal::new(if native.is_some() { IN_FLIGHT } else { 1 }).into();
        let (id, core, events) = (NEXT_ID.fetch_add(1, Relaxed), core.clone(), native.map(Events::new));
        let launched = Counter::new();
        Self {
            id,
            name,
            core,
            events,
            access,
            bell: None,
            demand: Demand::default(),
            submitted,
            launched,
            failure,
            exposed: (access == Access::Shared).into(),
            hosts_work: OnceLock::new(),
            has_only_marks: false,
            awaits_capture,
            captured_since,
            orphan,
            journal,
        }
    }

    #[inline]
    pub fn native(&self) -> Option<&cuda::Stream> {
        self.events.as_ref().map(|events| &events.native)
    }

    /// The native stream, for the instruction whose turn it is. The stream must have been entered. `None` on the CPU.
    #[inline]
    pub fn target(&self) -> Option<TargetStream<'_>> {
        let access = if self.is_exposed() { Access::Shared } else { self.access };
        self.native().map(|stream| TargetStream { stream, access, subject: Some(self) })
    }

    /// Whether the host has the native stream, because the stream was adopted or its handle was taken. The host may
    /// then put work there that has no ticket, or capture a graph there.
    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.exposed.load(Relaxed)
    }

    /// Call before the host gets the native stream's handle.
    pub fn expose(&self) {
        if self.events.is_some() {
            self.exposed.store(true, Relaxed);
            self.mark_launched(self.launched.get());
        }
    }

    /// Records an event behind all that is on an exposed stream now, and returns a launched ticket for it. The ticket is
    /// on a second timeline of the same native stream, so it needs no turn here and no room in the queue. There is none
    /// during a graph capture, where the event would become part of the graph.
    ///
    /// The caller must hold a tensor of this stream, which keeps the host from destroying an adopted one.
    #[cold]
    pub fn mark_the_hosts_work(&self) -> Result<Option<Ticket>> {
        let _current = match self.enter() {
            Err(error) if error.status() == FVM_ERR_CAPTURING => return Ok(None),
            entered => entered?,
        };
        let second = || Self {
            has_only_marks: true,
            ..Self::new(&self.core, self.name, self.native().copied(), Access::Shared)
        };
        let (on, marking) = self.hosts_work.get_or_init(|| (second().into(), Mutex::default()));
        let _alone = lock(marking);
        let number = on.submitted.fetch_add(1, Relaxed) + 1;
        on.note_start(number, Some(&Name::new(b"the host's own work")), 0..0, &[]);
        on.events.iter().try_for_each(|events| events.marks.record(&events.native, number))?;
        on.launched.advance(number);
        Ok(Some(Ticket { on: on.clone(), number }))
    }

    /// Makes sure that a launched ticket has an event behind it. On an adopted stream, every ticket got its event
    /// during its own turn.
    #[inline]
    pub fn mark_launched(&self, ticket: u64) {
        self.events
            .iter()
            .filter(|_| self.access != Access::Shared)
            .for_each(|events| events.mark_from_outside(ticket));
    }

    /// On CUDA, makes the context current and refuses a capturing stream.
    #[inline]
    pub fn enter(&self) -> Result<Option<cuda::Current>> {
        self.native().map(cuda::Stream::enter).transpose()
    }

    pub fn is_capturing(&self) -> bool {
        self.enter().is_err_and(|error| error.status() == FVM_ERR_CAPTURING)
    }

    #[inline]
    pub fn submitted(&self) -> u64 {
        self.submitted.load(Relaxed)
    }

    /// The last ticket known to have finished.
    #[inline]
    pub fn finished(&self) -> u64 {
        self.events.as_ref().map_or_else(|| self.launched.get(), |events| events.marks.passed())
    }

    /// The ticket that must finish before `ticket` can be launched, if it is not known to have.
    #[inline]
    pub fn blocker(&self, ticket: u64) -> Option<u64> {
        let earlier = ticket.saturating_sub(IN_FLIGHT);
        (self.events.is_some() && earlier > self.finished() && self.fault().is_ok()).then_some(earlier)
    }

    /// The stream's fault, if it has one. A finished ticket does not rule out a fault, because one thread's query may
    /// have failed while another thread's succeeded.
    #[inline]
    pub fn fault(&self) -> Result<()> {
        self.events.as_ref().map_or(Ok(()), Events::fault)
    }

    /// Like [`Self::fault`], but it includes a fault that was met in asking about the host's work.
    pub fn any_fault(&self) -> Result<()> {
        self.fault().and(self.hosts_work.get().map_or(Ok(()), |(hosts_work, _)| hosts_work.fault()))
    }

    pub fn note_failure(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
    }

    #[inline]
    pub fn note_start(&self, ticket: u64, op: Option<&Name>, addresses: Range<usize>, dependencies: &[Ticket]) {
        if op.is_some() || !dependencies.is_empty() {
            self.journal.note(ticket, op, addresses, dependencies.iter().map(|on| (Arc::downgrade(&on.on), on.number)));
        }
    }

    /// The memory of the ops that have started, and are not known to have finished.
    pub fn addresses_in_use(&self) -> Vec<Range<usize>> {
        self.journal.addresses_after(self.finished())
    }

    #[cold]
    pub fn orphan(&self, dependencies: Tickets) {
        *lock(&self.orphan) = Some(dependencies);
        self.launched.rouse();
    }

    /// Takes the orphan's dependencies, if there is an orphan. The caller then has the turn after the last launched
    /// ticket.
    pub fn adopt_orphan(&self) -> Option<Tickets> {
        lock(&self.orphan).take()
    }

    fn has_orphan(&self) -> bool {
        lock(&self.orphan).is_some()
    }

    pub fn has_launched(&self, ticket: u64) -> bool {
        ticket <= self.launched.get() || (self.end_orphan() && ticket <= self.launched.get())
    }

    /// Completes the orphan's turn if its dependencies have ended. This is for a thread that may not touch the native
    /// stream, and so cannot make the device wait for them.
    fn end_orphan(&self) -> bool {
        let Some(mut orphan) = try_lock(&self.orphan) else { return false };
        let Some(dependencies) = &*orphan else { return false };
        let ticket = self.launched.get() + 1;
        let Some(earlier) = self.poll(ticket - 1).filter(|_| dependencies.iter().all(Ticket::has_ended)) else {
            return false;
        };
        // The orphan has no event of its own. If the ticket before it ended in a fault, so does the orphan.
        self.events.iter().filter(|_| earlier.is_ok()).for_each(|events| events.marks.pass(ticket));
        self.launched.advance(ticket);
        orphan.take().is_some()
    }

    /// `Some` once the ticket has ended: it has finished, or the device has faulted and stopped.
    pub fn poll(&self, ticket: u64) -> Option<Result<()>> {
        self.has_launched(ticket).then(|| self.mark_launched(ticket))?;
        self.events.as_ref().map_or(Some(Ok(())), |events| events.poll(ticket))
    }

    /// Waits until the ticket has been launched. Returns false, without waiting further, if an orphan is in the way.
    #[inline]
    pub fn wait_unless_orphaned(&self, ticket: u64, waiter: &mut Waiter) -> Result<bool> {
        for (expect, target) in [(Expect::Backlog, ticket.saturating_sub(BACKLOG)), (Expect::Thread, ticket)] {
            if self.launched.get() < target && !self.has_orphan() {
                self.wait(waiter, expect, Some((&self.launched, target)), |effort| {
                    (target <= self.launched.get() || (effort != Effort::Quick && self.has_orphan())).then_some(())
                })?;
            }
        }
        Ok(ticket <= self.launched.get())
    }

    #[inline]
    pub fn wait_launched(&self, ticket: u64, waiter: &mut Waiter) -> Result<()> {
        while !self.wait_unless_orphaned(ticket, waiter)? {
            if !self.end_orphan() {
                self.wait(waiter, Expect::Thread, None, |_| (self.end_orphan() || !self.has_orphan()).then_some(()))?;
            }
        }
        Ok(())
    }

    /// Waits until the ticket has ended. [`Self::fault`] says whether it ended in a fault.
    pub fn wait_finished(&self, ticket: u64, waiter: &mut Waiter) -> Result<()> {
        self.wait_launched(ticket, waiter)?;
        if self.poll(ticket).is_some() {
            Ok(())
        } else {
            self.wait(waiter, Expect::Device, None, |_| self.poll(ticket).map(drop))
        }
    }

    /// Waits until `poll` gives a value. The timeout restarts whenever this stream makes progress, and an error says
    /// where the stream is stuck.
    #[inline]
    pub fn wait<T>(
        &self,
        waiter: &mut Waiter,
        expect: Expect,
        wake: Option<(&Counter, u64)>,
        mut poll: impl FnMut(Effort) -> Option<T>,
    ) -> Result<T> {
        self.core.may_wait("this call")?;
        let awaited = || match wake {
            Some((counter, ticket)) if std::ptr::eq(counter, &self.launched) => ticket,
            // This is a wait for room in the queue, which comes when the worker has launched one more instruction.
            Some(_) => self.launched.get() + 1,
            None => 0,
        };
        let poll = |effort| {
            self.demand.note_wait(awaited);
            poll(effort)
        };
        waiter.until(Watch { expect, wake, subject: Some(self) }, poll).map_err(|stop| stop.error(&self.describe()))
    }

    /// Visits the oldest unfinished ticket of this stream, then that of the stream which it waits for, and so on.
    /// Dependencies point at earlier instructions, so the chain ends.
    fn follow_heads(&self, visit: &mut dyn FnMut(&Self, u64, Option<&Started>)) {
        let mut head = self.finished() + 1;
        while matches!(self.poll(head), Some(Ok(()))) {
            head += 1;
        }
        let entry = self.journal.find(head);
        visit(self, head, entry.as_ref().and_then(|entry| entry.op.as_ref()));
        let mut dependencies = entry.iter().flat_map(|entry| &entry.dependencies);
        if let Some(next) = dependencies.find_map(|(on, ticket)| on.upgrade().filter(|on| on.poll(*ticket).is_none())) {
            next.follow_heads(visit);
        }
    }
}

impl Subject for Timeline {
    /// Changes when this stream advances, or when a stream that its oldest instruction waits for does.
    fn progress(&self) -> u64 {
        let mut progress = 0;
        self.follow_heads(&mut |timeline, head, _| {
            progress += head + if timeline.has_only_marks { 0 } else { timeline.launched.get() };
        });
        progress
    }

    fn describe(&self) -> String {
        let mut text = String::new();
        self.follow_heads(&mut |timeline, head, op| {
            let joint = if text.is_empty() { "" } else { "; it waits for " };
            let what = op.map_or("a read, or an op that has not started, is at its head".into(), |(name, started)| {
                let ran = started.elapsed();
                format!("op '{name}' has run for {}.{:03} s", ran.as_secs(), ran.subsec_millis())
            });
            let _ = match timeline.submitted().checked_sub(head) {
                Some(behind) => {
                    write!(text, "{joint}stream '{}': {what}, with {behind} waiting behind it", timeline.name)
                }
                None => write!(
                    text,
                    "{joint}stream '{}': its ops have finished, but the host's own work on it has not",
                    timeline.name
                ),
            };
        });
        text
    }

    fn is_held_by_capture(&self) -> bool {
        let mut held = false;
        self.follow_heads(&mut |timeline, head, _| {
            let since = *lock(&timeline.captured_since);
            held |= head > timeline.launched.get() && since.is_some_and(|since| since.elapsed() >= CAPTURE_GRACE);
        });
        held
    }

    fn has_worker_online(&self) -> bool {
        self.bell.is_some()
    }

    fn bell(&self) -> Option<&Counter> {
        let runs_an_op = self.journal.find(self.finished() + 1).is_some_and(|entry| entry.op.is_some());
        self.bell.as_deref().filter(|_| runs_an_op)
    }
}
