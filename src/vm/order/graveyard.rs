//! The graveyard keeps what the host has released until the device has finished with it. It is the only place where a
//! deleter of the host's runs.
//!
//! A deleter may need a lock of the host's, such as Python's GIL, and a reader may hold that lock while it waits for a
//! worker. So a deleter never runs on a worker, in a read, in a callback, or under one of fvm's locks. A release does
//! not wait for the device either. Later calls *sweep* the graveyard, which means that they drop whatever is no longer
//! in use.
//!
//! Each kept object is a *grave*. The graves that wait for one stream form a *row*, in the order of their tickets.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::iter;
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayvec::ArrayVec;
use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::callback;
use super::timeline::{Ticket, Timeline};
use crate::error::Result;
use crate::sync::lock;
use crate::wait::{InHook, Waiter, in_hook};

/// How many rows of other streams one sweep looks at. They take turns, so the cost of a sweep does not grow with the
/// number of streams.
const ROWS_PER_SWEEP: usize = 4;

/// What must happen to a ticket before a released object can be dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Finished,
    /// The ticket must have been launched. That is enough for a free in stream order.
    Launched,
    /// The ticket's stream must not be capturing a graph, or the free would become part of the graph.
    Uncaptured,
}

/// The needs of one grave. They are checked from the last to the first.
pub type Needs = SmallVec<[(Need, Ticket); 2]>;

fn is_met((need, ticket): &(Need, Ticket)) -> bool {
    match need {
        Need::Finished => ticket.has_ended(),
        Need::Launched => ticket.on.has_launched(ticket.number),
        Need::Uncaptured => !ticket.on.is_capturing(),
    }
}

fn drop_met(needs: &mut Needs) {
    while needs.last().is_some_and(is_met) {
        needs.pop();
    }
}

/// What may happen when a released object is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dropping {
    RunsDeleter,
    FreesDeviceMemory,
    Other,
}

/// A released object. If the graveyard itself is dropped these are leaked, because they may still be in use.
type Remains = ManuallyDrop<Box<dyn Send>>;

struct Grave {
    /// The grave is in the row of the last of these.
    needs: Needs,
    dropping: Dropping,
    remains: Remains,
}

/// A row, a ticket, and a serial number. If the first grave of a row must wait, so must the rest. Each stream has two
/// rows, so that graves which wait for a capture to end do not hold up the others.
type GraveKey = (u64, u64, u64);

#[derive(Default)]
struct Graves {
    waiting: BTreeMap<GraveKey, Grave>,
    /// Objects that are no longer in use, but whose deleters have had no chance to run yet.
    due: Vec<Remains>,
    serial: u64,
    /// The row that the rotation comes to next.
    cursor: u64,
}

impl Graves {
    /// The first row with a grave, from this one on.
    fn row_from(&self, row: u64) -> Option<u64> {
        self.waiting.range((row, 0, 0)..).next().map(|(key, _)| key.0)
    }

    fn rotate(&mut self) -> ArrayVec<u64, ROWS_PER_SWEEP> {
        let mut rows = ArrayVec::new();
        while let Some(row) = self.row_from(self.cursor).or_else(|| self.row_from(0)) {
            if rows.contains(&row) || rows.try_push(row).is_err() {
                break;
            }
            self.cursor = row + 1;
        }
        rows
    }
}

#[derive(Default)]
pub struct Graveyard {
    /// Whether the graveyard holds anything, so that a submit can skip it with one load.
    occupied: CachePadded<AtomicBool>,
    graves: Mutex<Graves>,
}

impl Graveyard {
    /// Keeps `remains` until the needs are met, and then drops them. This call runs no deleter.
    #[inline]
    pub fn bury(&self, mut needs: Needs, dropping: Dropping, remains: impl Send + 'static) {
        drop_met(&mut needs);
        if needs.is_empty() && dropping != Dropping::RunsDeleter {
            return drop(remains);
        }
        self.file(Grave { needs, dropping, remains: ManuallyDrop::new(Box::new(remains)) });
    }

    /// Puts a grave in the row of its last need, or disposes of it if it has no needs. Returns whether it waits for a
    /// capture to end.
    fn file(&self, grave: Grave) -> bool {
        let is_captured = matches!(grave.needs.last(), Some((Need::Uncaptured, _)));
        match grave.needs.last() {
            Some((_, ticket)) => {
                let (row, number) = (2 * ticket.on.id + u64::from(is_captured), ticket.number);
                self.change(|graves| {
                    graves.serial += 1;
                    graves.waiting.insert((row, number, graves.serial), grave);
                });
            }
            None if grave.dropping == Dropping::RunsDeleter => self.change(|graves| graves.due.push(grave.remains)),
            None => drop(ManuallyDrop::into_inner(grave.remains)),
        }
        is_captured
    }

    fn change<T>(&self, change: impl FnOnce(&mut Graves) -> T) -> T {
        let mut graves = lock(&self.graves);
        let result = change(&mut graves);
        self.occupied.store(!graves.waiting.is_empty() || !graves.due.is_empty(), Relaxed);
        result
    }

    pub fn is_empty(&self) -> bool {
        self.change(|graves| graves.waiting.is_empty() && graves.due.is_empty())
    }

    /// Whether the graveyard holds anything. This costs one load, and may be out of date.
    #[inline]
    pub fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    /// Sweeps the row of the stream whose timeline has the id `own`, and a few other rows, at the end of a submit or a
    /// release. This may run the host's deleters.
    pub fn sweep_some(&self, own: u64) {
        self.free_some(own);
        self.run_deleters();
    }

    /// The same sweep for a read. It frees fvm's own memory, and leaves the deleters to a later call.
    pub fn free_some(&self, own: u64) {
        let others = self.change(Graves::rotate).into_iter().filter(|&row| row != 2 * own);
        iter::once(2 * own).chain(others).for_each(|row| _ = self.sweep_row(row));
    }

    /// Sweeps after these streams have been synchronised. This may run the host's deleters.
    ///
    /// It continues through the rows of other streams only for as long as that frees something. Otherwise,
    /// synchronising each of many busy streams would query all of them each time.
    pub fn sweep_finished<'a>(&self, finished: impl Iterator<Item = &'a Timeline>) {
        if self.is_occupied() {
            finished.flat_map(|own| [2 * own.id, 2 * own.id + 1]).for_each(|row| _ = self.sweep_row(row));
            while self.change(Graves::rotate).into_iter().filter(|&row| self.sweep_row(row)).count() != 0 {}
            self.run_deleters();
        }
    }

    /// Sweeps every row, at the end of a destroy. This may run the host's deleters.
    pub fn sweep_all(&self) {
        let mut from = 0;
        while let Some(row) = self.change(|graves| graves.row_from(from)) {
            self.sweep_row(row);
            from = row + 1;
        }
        self.run_deleters();
    }

    /// Drops or refiles the graves of a row whose need is met, and returns whether there were any.
    ///
    /// A grave stays in its row while its event is queried, so that another thread's sweep cannot miss it. A question
    /// about a capture goes to the stream itself, which lives only as long as its graves. So for that question the
    /// grave is taken out first.
    fn sweep_row(&self, row: u64) -> bool {
        let oldest = |graves: &mut Graves| {
            let (key, grave) = graves.waiting.range((row, 0, 0)..(row + 1, 0, 0)).next()?;
            Some((*key, grave.needs.last()?.clone()))
        };
        let mut has_moved = false;
        while let Some((key, need)) = self.change(oldest) {
            let asks_the_stream = need.0 == Need::Uncaptured;
            if !(asks_the_stream || is_met(&need)) || (self.exhume(key) && asks_the_stream) {
                break;
            }
            has_moved = true;
        }
        has_moved
    }

    fn exhume(&self, key: GraveKey) -> bool {
        self.change(|graves| graves.waiting.remove(&key)).is_some_and(|mut grave| {
            drop_met(&mut grave.needs);
            self.file(grave)
        })
    }

    /// Runs the deleters that are due. A deleter may release a tensor, and so make another deleter due. That one is
    /// added to a list instead of being called recursively, or a long chain of ops could overflow the stack.
    fn run_deleters(&self) {
        scoped_tls::scoped_thread_local!(static NEXT: RefCell<VecDeque<Remains>>);
        if callback::is_running() || in_hook() != InHook::No {
            return;
        }
        let due = self.change(|graves| std::mem::take(&mut graves.due));
        if NEXT.is_set() {
            return NEXT.with(|next| next.borrow_mut().extend(due));
        }
        let next = RefCell::new(VecDeque::from(due));
        NEXT.set(&next, || {
            iter::from_fn(|| next.borrow_mut().pop_front()).map(ManuallyDrop::into_inner).for_each(drop)
        });
    }

    /// Waits for one ticket that keeps released device memory from being freed. Returns false if there is no such
    /// ticket.
    pub fn wait_for_device_memory(&self, waiter: &mut Waiter) -> Result<bool> {
        let holding = |(key, grave): (&GraveKey, &Grave)| {
            let frees = |need: &&(Need, _)| grave.dropping == Dropping::FreesDeviceMemory && need.0 != Need::Uncaptured;
            Some((*key, grave.needs.last().filter(frees)?.clone()))
        };
        let Some((key, (need, ticket))) = self.change(|graves| graves.waiting.iter().find_map(holding)) else {
            return Ok(false);
        };
        let wait = if need == Need::Launched { Timeline::wait_launched } else { Timeline::wait_finished };
        wait(&ticket.on, ticket.number, waiter)?;
        self.exhume(key);
        Ok(true)
    }
}
