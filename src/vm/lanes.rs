//! Where a read runs: right behind its tensor's write on the home stream, or on a lane, ahead of unrelated work.
//!
//! A lane is a side stream that carries only reads. It is an ordinary stream, so the scheduler orders a read there
//! after the last write, and later writes after the read. Reads that may take long keep off the lane of those that
//! cannot.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::handle::StreamHandle;
use super::machine::Step;
use super::name::Name;
use super::scheduler::{Booking, Operands, Request, Runner};
use super::stream::{Ownership, Stream, Ticket};
use super::tensor::Tensor;
use crate::counters::Count;
use crate::device::cuda;
use crate::error::Result;
use crate::wait::Waiter;

/// How many pending reads may wait for unlaunched writes before starting another one waits.
const QUEUED_READS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    /// For reads whose writes have finished, so it is never held up.
    Ready,
    /// For reads that wait for their writes, one after another.
    Waiting,
    Large,
}

/// Each is made when it is first needed.
#[derive(Default)]
pub struct Lanes([OnceCell<Arc<Stream>>; 3]);

impl Lanes {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.0.iter().filter_map(OnceCell::get)
    }

    #[inline]
    fn get(&self, lane: Lane) -> Option<&Arc<Stream>> {
        self.0[lane as usize].get()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pending,
    Blocking,
    /// Its caller keeps the turn while it waits for the device, so it must not take one that ops are waiting for.
    Large,
}

enum Place {
    Home(Runner),
    Lane(Lane, Runner),
    /// It would get a better place if its writes were further on.
    Undecided,
}

/// The stream that a reader has entered. Each will do for those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Entry {
    /// A read that will be queued keeps out of the driver, where it would contend with the worker.
    None,
    ReadyLane,
    Home,
}

impl Place {
    #[inline]
    fn entry(&self) -> Entry {
        match self {
            Self::Home(Runner::Worker) => Entry::None,
            Self::Lane(Lane::Ready, _) => Entry::ReadyLane,
            _ => Entry::Home,
        }
    }
}

/// How far the last writes of a read's tensors have come.
struct Writes {
    /// The latest that is on the home stream.
    at_home: u64,
    unfinished_elsewhere: bool,
    finished: bool,
    /// Whether the read could be launched without a wait on the host.
    ready: bool,
}

impl Stream {
    /// Whether the ticket is known to be out of a read's way.
    #[inline]
    fn has_passed(&self, ticket: u64) -> bool {
        ticket <= self.delivered() || ticket <= self.finished()
    }
}

impl StreamHandle {
    /// Books a read of tensors that are at home here, and says on which stream. If the caller is to launch it, the
    /// context is current. On a lane, the caller has still to refuse a capture of the home stream.
    #[inline]
    pub(super) fn book_read(
        &self,
        tensors: &[&Tensor],
        kind: Kind,
        waiter: &mut Waiter,
    ) -> Result<(&Arc<Stream>, Booking, Option<cuda::Current>)> {
        let mut entry = self.likely_entry(kind);
        let mut current = self.enter(entry)?;
        let mut request = Request::new(Operands { reads: tensors, writes: &[] });
        // Enough to wait for a launch and then for its end. More would let a busy writer starve the read.
        let mut patience = if kind == Kind::Pending { 1 } else { 2 };
        loop {
            let mut step = self.vm.step()?;
            let writes = self.writes(&mut step, tensors);
            let last_op = self.stream.tail.get(&mut step).last_op;
            let in_the_way = last_op > writes.at_home && !self.stream.has_passed(last_op);
            let place = self.place(&step, &writes, in_the_way, kind, patience > 0);
            if entry < place.entry() && self.stream.events.is_some() {
                drop((step, current));
                entry = place.entry();
                current = self.enter(entry)?;
                continue;
            }
            let (stream, runner) = match place {
                Place::Home(runner) => (&self.stream, runner),
                Place::Lane(lane, runner) => {
                    let Some(stream) = self.lanes.get(lane) else {
                        drop(step);
                        self.open(lane)?;
                        continue;
                    };
                    (stream, runner)
                }
                Place::Undecided => {
                    let unfinished = request.dependencies(&mut step, |_| true);
                    drop(step);
                    patience -= 1;
                    request.drop_reservation();
                    self.watch(&unfinished, kind, waiter)?;
                    continue;
                }
            };
            let booking = request.try_book(stream, &mut step, runner);
            drop(step);
            match booking {
                Ok(booking) => {
                    if in_the_way && !Arc::ptr_eq(stream, &self.stream) {
                        Count::ReadsAhead.add(1);
                    }
                    return Ok((stream, booking, current));
                }
                Err(obstacle) => {
                    // No room will come while the stream is capturing.
                    drop(self.stream.enter()?);
                    request.wait_out(obstacle, stream, waiter)?;
                }
            }
        }
    }

    /// A guess, since no driver call may run under the lock that finds the read's place.
    #[inline]
    fn likely_entry(&self, kind: Kind) -> Entry {
        let last = self.stream.submitted();
        if self.prefers_ready_lane(kind) && self.stream.finished() >= last {
            Entry::ReadyLane
        } else if self.runner == Runner::Worker && self.stream.launched.get() < last {
            Entry::None
        } else {
            Entry::Home
        }
    }

    #[inline]
    fn enter(&self, entry: Entry) -> Result<Option<cuda::Current>> {
        match entry {
            Entry::None => Ok(None),
            Entry::ReadyLane => self.lanes.get(Lane::Ready).unwrap_or(&self.stream).enter(),
            Entry::Home => self.stream.enter(),
        }
    }

    /// The driver's state for a worker's stream is in the cache of the worker's core, which slows a copy from here.
    /// A pending read gains nothing by a lane, for which the next write would have to wait.
    #[inline]
    fn prefers_ready_lane(&self, kind: Kind) -> bool {
        kind == Kind::Blocking && self.runner == Runner::Worker && self.stream.events.is_some()
    }

    #[inline]
    fn writes(&self, step: &mut Step, tensors: &[&Tensor]) -> Writes {
        let mut writes = Writes { at_home: 0, unfinished_elsewhere: false, finished: true, ready: true };
        for tensor in tensors {
            let Some(write) = &tensor.storage.uses.get(step).write else { continue };
            let finished = write.is_known_finished();
            if write.is_on(&self.stream) {
                writes.at_home = writes.at_home.max(write.number);
            } else {
                writes.unfinished_elsewhere |= !finished;
            }
            writes.finished &= finished;
            writes.ready &= finished || write.is_ready_for(&self.stream);
        }
        writes
    }

    /// `in_the_way` says that the home stream has unfinished ops behind the writes.
    #[inline]
    fn place(&self, step: &Step, writes: &Writes, in_the_way: bool, kind: Kind, patient: bool) -> Place {
        if self.stream.ownership == Ownership::Adopted {
            // The scheduler cannot see what the host has put there.
            return Place::Home(Runner::Caller);
        }
        if kind == Kind::Large {
            return if patient && !writes.finished {
                Place::Undecided
            } else {
                Place::Lane(Lane::Large, Runner::Caller)
            };
        }
        if writes.finished && self.prefers_ready_lane(kind) {
            return Place::Lane(Lane::Ready, Runner::Caller);
        }
        if !in_the_way && !writes.unfinished_elsewhere {
            if self.stream.obstacle_to_caller(step).is_none() {
                return Place::Home(Runner::Caller);
            }
            if !writes.ready && self.runner == Runner::Worker {
                return Place::Home(Runner::Worker);
            }
        }
        if writes.finished {
            return Place::Lane(Lane::Ready, Runner::Caller);
        }
        let lane = self.lanes.get(Lane::Waiting);
        let launchable = writes.ready && lane.is_none_or(|lane| lane.obstacle_to_caller(step).is_none());
        let alone = lane.is_none_or(|lane| lane.has_passed(lane.submitted()));
        if patient && !(launchable && alone) {
            return Place::Undecided;
        }
        Place::Lane(Lane::Waiting, if launchable { Runner::Caller } else { Runner::Worker })
    }

    /// Lets the writes get a stage further. For a pending read, which must not wait, only finds out how far they are.
    fn watch(&self, writes: &[Ticket], kind: Kind, waiter: &mut Waiter) -> Result<()> {
        self.lanes.get(Lane::Waiting).map(|lane| lane.poll(lane.submitted()));
        writes.iter().try_for_each(|write| match kind {
            Kind::Pending => {
                write.stream.poll(write.number);
                Ok(())
            }
            _ if !write.is_launched() => write.stream.wait_launched(write.number, waiter),
            _ => write.stream.wait_finished(write.number, waiter).map(drop),
        })
    }

    /// Puts whatever is launched on the home stream from now on behind the reads that were started on lanes.
    pub(super) fn order_behind_lanes(&self, waiter: &mut Waiter) -> Result<()> {
        for lane in self.lanes.iter() {
            let last = lane.submitted();
            lane.wait_launched(last, waiter)?;
            if let (Some(home), Some(events), false) = (self.stream.native(), &lane.events, lane.has_passed(last)) {
                let _current = home.enter()?;
                // A read has its event unless the device has faulted.
                events.hold(last, home)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn open(&self, lane: Lane) -> Result<()> {
        let make = || {
            let native = self.stream.native().map(|native| cuda::Stream::create(native.context)).transpose()?;
            let name = Name::new(format!("reads of {}", self.stream.name).as_bytes());
            Stream::new(&self.vm, name, native, Ownership::Lane, if lane == Lane::Waiting { QUEUED_READS } else { 1 })
        };
        self.lanes.0[lane as usize].get_or_try_init(make).map(drop)
    }
}
