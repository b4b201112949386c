//! What has been released but may still be in use, and the only place where a foreign deleter runs.
//!
//! A deleter may need the host's lock, which a reader may hold while it waits for a worker. So no worker, read or
//! callback ever runs one, and none runs under a lock. Nobody waits here either: later calls sweep up what is due.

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

/// How many other rows a sweep looks at, in rotation, so that its cost does not grow with their number.
const ROWS_PER_SWEEP: usize = 4;

/// What must happen to a ticket before some remains can go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Finished,
    /// A free in stream order only has to come after the launch.
    Launched,
    /// Nothing, but its stream must not be capturing, or that free would join the graph.
    Uncaptured,
}

/// They are met from the last to the first.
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

/// What dropping some remains may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dropping {
    RunsDeleter,
    FreesDeviceMemory,
    Other,
}

/// A graveyard that is dropped itself leaks these, since they may be in use.
type Remains = ManuallyDrop<Box<dyn Send>>;

struct Grave {
    /// It is filed under the last of these.
    needs: Needs,
    dropping: Dropping,
    remains: Remains,
}

/// A row, a ticket, and a serial number. A stream has two rows, so that graves which wait for a capture to end hold up
/// no others. If a row's first grave must wait, so must the rest.
type Key = (u64, u64, u64);

#[derive(Default)]
struct Graves {
    waiting: BTreeMap<Key, Grave>,
    /// Nothing uses these, but their deleters could not run yet.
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
    /// Whether it holds anything, so that a submit can skip it with one load.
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

    /// Files a grave whose last need is not met. Returns whether it waits for a capture to end.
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

    /// A hint, which costs one load.
    #[inline]
    pub fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    /// The end of a submit or a release on the stream whose timeline has the id `own`. Runs deleters.
    pub fn sweep_some(&self, own: u64) {
        self.free_some(own);
        self.run_deleters();
    }

    /// The same for a read, which frees fvm's own memory and leaves deleters for a later call.
    pub fn free_some(&self, own: u64) {
        let others = self.change(Graves::rotate).into_iter().filter(|&row| row != 2 * own);
        iter::once(2 * own).chain(others).for_each(|row| _ = self.sweep_row(row));
    }

    /// The end of a synchronise. It goes on through the other streams' rows for as long as that frees something, so
    /// that synchronising each of many busy streams does not ask about all of them each time. Runs deleters.
    pub fn sweep_finished<'a>(&self, finished: impl Iterator<Item = &'a Timeline>) {
        if self.is_occupied() {
            finished.flat_map(|own| [2 * own.id, 2 * own.id + 1]).for_each(|row| _ = self.sweep_row(row));
            while self.change(Graves::rotate).into_iter().filter(|&row| self.sweep_row(row)).count() != 0 {}
            self.run_deleters();
        }
    }

    /// The end of a destroy. Runs deleters.
    pub fn sweep_all(&self) {
        let mut from = 0;
        while let Some(row) = self.change(|graves| graves.row_from(from)) {
            self.sweep_row(row);
            from = row + 1;
        }
        self.run_deleters();
    }

    /// Returns whether a grave has left the row.
    ///
    /// A grave stays filed while the driver is asked about it, so that another thread's sweep cannot miss it.
    /// But a stream lives only as long as its graves, so to ask about a capture, one must be in hand.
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

    fn exhume(&self, key: Key) -> bool {
        self.change(|graves| graves.waiting.remove(&key)).is_some_and(|mut grave| {
            drop_met(&mut grave.needs);
            self.file(grave)
        })
    }

    /// A deleter may release a tensor, and so make another deleter due. That one waits its turn in a list, or a queue
    /// of ops could overflow the stack.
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

    /// Waits for one thing that keeps released device memory from being freed. False if there is none.
    pub fn wait_for_device_memory(&self, waiter: &mut Waiter) -> Result<bool> {
        let holding = |(key, grave): (&Key, &Grave)| {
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
