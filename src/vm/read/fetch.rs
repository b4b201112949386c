//! Running a read of views that were made on the same stream.
//!
//! A read takes a ticket like an op, so it sees every earlier write and no later one. The exception is a finished value
//! in host memory, which is loaded under the VM's lock.

use std::borrow::Cow;
use std::slice;
use std::sync::Arc;

use super::lanes::Lanes;
use super::placement::ReadKind;
use crate::counters::Count;
use crate::device::Memory;
use crate::error::{Error, Result};
use crate::read::{self, Read, Reading, SLOT_BYTES, Timing};
use crate::scalar::Scalar;
use crate::vm::exec::nested::wait_for_enclosing_ops;
use crate::vm::exec::op::Views;
use crate::vm::exec::request::Booking;
use crate::vm::exec::turn::launch_read;
use crate::vm::exec::worker::Work;
use crate::vm::memory::view::View;
use crate::vm::order::timeline::{Ticket, Timeline};
use crate::wait::Waiter;

/// The read of some contiguous views, with its ticket.
pub struct Fetch<'a> {
    pub read: Read,
    /// This is borrowed where possible, because changing a reference count takes an atomic instruction.
    pub timeline: Cow<'a, Arc<Timeline>>,
    ticket: u64,
}

impl<'a> Fetch<'a> {
    /// Launches the read if the writes that it depends on have been launched, and queues it otherwise.
    ///
    /// # Safety
    /// The views belong to tensors, which the graveyard keeps alive, and those tensors were made on the stream of
    /// `lanes`.
    #[inline]
    pub unsafe fn start(lanes: &'a Lanes, views: &[&View], timing: Timing, waiter: &mut Waiter) -> Result<Self> {
        let home = &lanes.home.timeline;
        // If the host may be capturing the stream, check now so that the read is refused. Any other stream is entered
        // only if this thread launches the read, because a driver call here would slow a worker that is launching the
        // previous op.
        let mut current = if home.is_exposed() { home.enter()? } else { None };
        let mut read = Read::new(home.native());
        let instruction = read.instruction();
        views.iter().for_each(|view| instruction.push(view.source(), view.storage.memory));
        instruction.stage(waiter.settings, timing)?;
        let (timeline, booking) =
            lanes.book(views, if timing == Timing::Now { ReadKind::Blocking } else { ReadKind::Pending }, waiter)?;
        let ticket = match booking {
            Booking::Worker(enqueuing) => {
                let mut booked = Views::default();
                booked.add(views);
                // SAFETY: the read was staged with the views that were booked.
                unsafe { enqueuing.fill(|| Work::Read(Some(read.lend()), booked), |_| ()) }
            }
            Booking::Caller(mut turn) => {
                let ticket = turn.ticket;
                let entered =
                    if current.is_none() { timeline.enter().map(|entered| current = entered) } else { Ok(()) };
                turn.begin(None);
                // SAFETY: as above, and it is this read's turn. A lane has the context of its home, which is entered.
                let launched = turn.take(waiter, |inputs, waiter| unsafe {
                    launch_read(timeline, instruction, views, entered.and(inputs), waiter)
                })?;
                // Any other failure has been stored as the read's outcome, and is reported when the read is waited for.
                launched.err().filter(Error::ended_a_wait).map_or(Ok(ticket), Err)?
            }
        };
        Ok(Self { read, timeline: Cow::Borrowed(timeline), ticket })
    }

    pub fn into_owned(self) -> Fetch<'static> {
        Fetch { timeline: Cow::Owned(self.timeline.into_owned()), read: self.read, ticket: self.ticket }
    }

    /// A stream runs in order, so once the values have arrived, this ticket and every earlier one have finished.
    #[inline]
    fn note_arrival(&self) {
        self.timeline.events.iter().for_each(|events| events.marks.pass(self.ticket));
    }
}

impl Reading for Fetch<'_> {
    fn test(&mut self) -> Result<bool> {
        self.timeline.demand.note_wait(|| self.ticket);
        let arrived = self.timeline.has_launched(self.ticket) && self.read.test()?;
        if arrived {
            self.note_arrival();
        }
        Ok(arrived)
    }

    /// The calling thread polls the pinned slot itself, so the worker is free to go on.
    #[inline]
    fn wait(&mut self, waiter: &mut Waiter) -> Result<()> {
        if let Err(deadlock) = self.timeline.core.may_wait("fvm_pending_wait") {
            return if self.test()? { Ok(()) } else { Err(deadlock) };
        }
        self.timeline.wait_launched(self.ticket, waiter)?;
        self.read.arrival(waiter, Some(&**self.timeline))?;
        self.note_arrival();
        Ok(())
    }
}

/// The value of a view, in its own type.
///
/// # Safety
/// As for [`Fetch::start`], and the view has one element.
#[inline]
pub unsafe fn value(lanes: &Lanes, view: &View, waiter: &mut Waiter) -> Result<Scalar> {
    let size = view.dtype().size();
    // If the host has the native stream, it may have launched a write that has no ticket, so a plain load could be
    // stale.
    if view.is_on_host() && !lanes.home.timeline.is_exposed() {
        wait_for_enclosing_ops(&[view], false, waiter)?;
        // SAFETY: by the contract above.
        let mut loaded = unsafe { load(view)? };
        // Wait only once, since a busy writer could keep the value unfinished for ever. After that the read takes a
        // ticket, which later writes cannot overtake.
        if let (Err(write), Memory::Pinned) = (&loaded, view.storage.memory) {
            write.on.wait_finished(write.number, waiter)?;
            // SAFETY: as above.
            loaded = unsafe { load(view)? };
        }
        if let Ok(value) = loaded {
            return Ok(value);
        }
    }
    let mut value = [0; 16];
    // SAFETY: no element is larger than the array.
    unsafe { bytes(lanes, view, value.as_mut_ptr(), waiter)? };
    Ok(Scalar::new(&value[..size]))
}

/// Loads a value from host memory. If its last write is not known to have finished, this returns that write's ticket
/// instead. The load needs no ticket of its own, because no other write can be submitted while the VM's lock is held.
///
/// # Safety
/// The view is a tensor's, and has one element in host memory.
#[inline]
unsafe fn load(view: &View) -> Result<std::result::Result<Scalar, Ticket>> {
    let home = &view.storage.home;
    // A reset of the context frees its pinned memory.
    home.native().map(|native| home.fault().and_then(|()| native.context.check_alive())).transpose()?;
    let step = home.core.step()?;
    if let Some(write) = view.storage.uses.unfinished_write(&step) {
        return Ok(Err(write.clone()));
    }
    view.storage.check_poison()?;
    Count::ReadsHost.add(1);
    // SAFETY: by the contract above, and nothing is writing the element.
    Ok(Ok(Scalar::new(unsafe { slice::from_raw_parts(view.data(), view.dtype().size()) })))
}

/// # Safety
/// As for [`Fetch::start`]. The view is contiguous, and `out` has room for it.
#[inline]
pub unsafe fn bytes(lanes: &Lanes, view: &View, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
    let (source, memory) = (view.source(), view.storage.memory);
    if source.bytes <= SLOT_BYTES && memory != Memory::Pinned {
        // SAFETY: by the contract above.
        let mut fetch = unsafe { Fetch::start(lanes, &[view], Timing::Now, waiter)? };
        fetch.wait(waiter)?;
        // SAFETY: by the contract above.
        unsafe { out.copy_from_nonoverlapping(fetch.read.bytes().as_ptr(), source.bytes) };
        return Ok(());
    }
    // These bytes go straight into the caller's memory. The caller keeps the stream's turn meanwhile, so that no later
    // write can tear them.
    let _current = lanes.home.timeline.enter()?;
    let (timeline, Booking::Caller(mut turn)) = lanes.book(&[view], ReadKind::Large, waiter)? else {
        unreachable!("a large read is never queued")
    };
    turn.begin(None);
    turn.take(waiter, |inputs, waiter| {
        inputs.and_then(|()| view.storage.check_poison())?;
        // SAFETY: by the contract above, and it is this read's turn.
        unsafe {
            if let Some(target) = timeline.target() {
                return read::download(target, source, memory, out, waiter);
            }
            out.copy_from(view.data(), source.bytes);
        }
        Count::ReadsHost.add(1);
        Ok(())
    })?
}
