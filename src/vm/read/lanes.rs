//! A stream's lanes, and booking a read on a lane or on the stream itself.
//!
//! A *lane* is a side stream that carries only reads, and the stream that it belongs to is its *home*. A lane is an
//! ordinary executor, so a read there is ordered after the last write, and later writes are ordered after the read.

use std::mem;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::placement::{Facts, Lane, Placement, ReadKind, Writes, place};
use crate::counters::Count;
use crate::device::cuda;
use crate::error::Result;
use crate::read::Access;
use crate::vm::exec::executor::{Executor, Runner};
use crate::vm::exec::nested::wait_for_enclosing_ops;
use crate::vm::exec::op::Operands;
use crate::vm::exec::registry::Registry;
use crate::vm::exec::request::{Booking, Request, obstacle_to_caller};
use crate::vm::exec::turn::wait_for_turn;
use crate::vm::memory::view::View;
use crate::vm::order::callback;
use crate::vm::order::core::Step;
use crate::vm::order::name::Name;
use crate::vm::order::timeline::{Ticket, Timeline};
use crate::wait::Waiter;

/// How many pending reads may be queued behind writes that have not been launched. Starting a further read waits.
const QUEUED_READS: usize = 256;

pub struct Lanes {
    pub home: Arc<Executor>,
    registry: Arc<Registry>,
    /// Each is made when it is first needed.
    lanes: [OnceCell<Arc<Executor>>; 3],
}

impl Lanes {
    pub fn new(home: Arc<Executor>, registry: Arc<Registry>) -> Self {
        Self { home, registry, lanes: Default::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Executor>> {
        self.lanes.iter().filter_map(OnceCell::get)
    }

    #[inline]
    fn waiting(&self) -> Option<&Timeline> {
        self.lanes[Lane::Waiting as usize].get().map(|lane| &*lane.timeline)
    }

    /// Books a read of views that were made on the home stream, and returns the stream that it was booked on.
    #[inline]
    pub fn book(&self, views: &[&View], kind: ReadKind, waiter: &mut Waiter) -> Result<(&Arc<Timeline>, Booking<'_>)> {
        wait_for_enclosing_ops(views, false, waiter)?;
        let mut request = Request::new(Operands { reads: views, writes: &[] });
        // Two rounds are enough to wait for a write's launch and then for its end. More would let a busy writer starve
        // the read.
        let mut patience = if kind == ReadKind::Pending { 1 } else { 2 };
        let mut has_waited = callback::is_running();
        loop {
            let mut step = self.registry.core.step()?;
            let (facts, is_ahead) = self.facts(&step, views, kind, patience > 0);
            let (executor, runner) = match place(&facts) {
                // A graph capture may have begun during the wait.
                Placement::Home(_) if mem::take(&mut has_waited) => {
                    drop(step);
                    drop(self.home.timeline.enter()?);
                    continue;
                }
                Placement::Home(runner) => (&self.home, runner),
                Placement::Lane(lane, runner) => match self.lanes[lane as usize].get() {
                    Some(lane) if runner == Runner::Caller || lane.tail.ro(&step.key).has_worker => (lane, runner),
                    _ => {
                        drop(step);
                        self.open(lane, runner)?;
                        continue;
                    }
                },
                Placement::Undecided => {
                    let unfinished = request.dependencies(&step, |_| true);
                    drop(step);
                    patience -= 1;
                    request.drop_reservation();
                    self.watch(&unfinished, kind, waiter)?;
                    has_waited = true;
                    continue;
                }
            };
            let booking = request.try_book(executor, &mut step, runner);
            drop(step);
            match booking {
                Ok(booking) => {
                    Count::ReadsAhead.add((is_ahead && !Arc::ptr_eq(executor, &self.home)).into());
                    return Ok((&executor.timeline, booking));
                }
                Err(obstacle) => {
                    request.wait_out(obstacle, executor, waiter)?;
                    has_waited = true;
                }
            }
        }
    }

    /// Gathers what the choice of a stream depends on. The second result is whether the home stream has unfinished ops
    /// behind the writes.
    #[inline]
    fn facts(&self, step: &Step, views: &[&View], kind: ReadKind, patient: bool) -> (Facts, bool) {
        let home = &*self.home.timeline;
        let (mut writes, mut last_at_home, mut unfinished_elsewhere) = (Writes::Finished, 0, false);
        let mut note = |write: &Ticket| {
            if !write.is_known_finished() {
                writes = writes.min(if write.is_ready_for(home) { Writes::Ready } else { Writes::Unready });
                unfinished_elsewhere |= !write.is_on(home);
            }
            last_at_home = last_at_home.max(if write.is_on(home) { write.number } else { 0 });
        };
        views.iter().for_each(|view| view.storage.uses.before_read(step, &mut note));
        let ops_behind = self.home.tail.ro(&step.key).last_op > last_at_home.max(home.finished());
        let facts = Facts {
            kind,
            exposed: home.is_exposed(),
            home_runner: self.home.runner,
            writes,
            nothing_between: !ops_behind && !unfinished_elsewhere,
            home_is_free: obstacle_to_caller(home, step).is_none(),
            lane_is_free: self.waiting().is_none_or(|lane| obstacle_to_caller(lane, step).is_none()),
            lane_is_empty: self.waiting().is_none_or(|lane| lane.finished() >= lane.submitted()),
            patient,
        };
        (facts, ops_behind)
    }

    /// Waits until each write has been launched, or until it has finished if it was launched already. A pending read
    /// must not wait, so for one of those this only refreshes what is known about the writes.
    fn watch(&self, writes: &[Ticket], kind: ReadKind, waiter: &mut Waiter) -> Result<()> {
        self.waiting().map(|lane| lane.poll(lane.submitted()));
        writes.iter().try_for_each(|write| match kind {
            ReadKind::Pending => {
                write.has_ended();
                Ok(())
            }
            _ if !write.is_known_launched() => write.on.wait_launched(write.number, waiter),
            _ => write.on.wait_finished(write.number, waiter),
        })
    }

    /// Puts whatever is launched on the home stream from now on behind the reads that were started on lanes.
    pub fn put_home_behind(&self, waiter: &mut Waiter) -> Result<()> {
        for lane in self.iter().map(|lane| &lane.timeline) {
            let last = lane.submitted();
            wait_for_turn(lane, last, waiter)?;
            if let (Some(home), Some(events), true) =
                (self.home.timeline.native(), &lane.events, lane.finished() < last)
            {
                let _current = home.enter()?;
                lane.mark_launched(last);
                // The read has an event behind it unless the device has faulted.
                events.marks.hold(last, home)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn open(&self, lane: Lane, runner: Runner) -> Result<()> {
        let home = &self.home.timeline;
        let make = || {
            let native = home.native().map(|native| cuda::Stream::create(native.context)).transpose()?;
            let name = Name::new(format!("reads of {}", home.name).as_bytes());
            let timeline = self.registry.timeline(name, native, Access::Beside);
            // SAFETY: the native stream was made for it.
            unsafe {
                self.registry.open(timeline, Runner::Caller, if lane == Lane::Waiting { QUEUED_READS } else { 1 })
            }
        };
        let executor = self.lanes[lane as usize].get_or_try_init(make)?;
        if runner == Runner::Worker { executor.start_worker() } else { Ok(()) }
    }
}
