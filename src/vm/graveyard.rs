//! What has been released but may still be in use, and the only place where a foreign deleter runs.
//!
//! A deleter may need the host's lock, which a reader may hold while it waits for a worker. So no worker, read or
//! callback ever runs one, and none runs under a lock. Nobody waits here either: later calls sweep up what is due.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{iter, ptr};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::op;
use super::storage::Deleter;
use super::stream::{Stream, Ticket};
use super::tensor::Tensor;
use crate::device::cpu::Buffer;
use crate::error::Result;
use crate::sync::lock;
use crate::wait::{InHook, Waiter, in_hook};

/// How many other streams a submit or a release sweeps, in rotation, so that its cost does not grow with their number.
const STREAMS_PER_SWEEP: usize = 4;

/// Something that must happen before some remains can go.
#[derive(Clone)]
pub struct Need {
    pub ticket: Ticket,
    /// A free in stream order only has to come after the launch.
    pub launch_is_enough: bool,
}

pub type Needs = SmallVec<[Need; 2]>;

impl Need {
    pub fn finished(ticket: Ticket) -> Self {
        Self { ticket, launch_is_enough: false }
    }

    fn is_met(&self) -> bool {
        if self.launch_is_enough {
            self.ticket.is_launched()
        } else {
            self.ticket.stream.poll(self.ticket.number).is_some()
        }
    }

    fn wait(&self, waiter: &mut Waiter) -> Result<()> {
        let Ticket { stream, number } = &self.ticket;
        if self.launch_is_enough {
            stream.wait_launched(*number, waiter)
        } else {
            stream.wait_finished(*number, waiter).map(drop)
        }
    }
}

/// An op's copy of its arguments, with their `release_args`. Just dropping it does not run that.
pub struct KeptArgs(Buffer, Deleter);

impl KeptArgs {
    pub fn new(args: &[u8], run: unsafe extern "C" fn(*mut c_void)) -> Result<Self> {
        let buffer = Buffer::copy_of(args)?;
        let context = buffer.data().cast();
        Ok(Self(buffer, Deleter { run, context }))
    }

    pub fn data(&self) -> *mut c_void {
        self.0.data().cast()
    }
}

pub enum Remains {
    /// A storage goes with the last of its tensors.
    Tensor(Box<Tensor>),
    Args(KeptArgs),
    Stream(Arc<Stream>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Deleters {
    Run,
    /// Free only what is fvm's own.
    Defer,
}

impl Deleters {
    fn here() -> Self {
        if op::in_callback() || in_hook() != InHook::No { Self::Defer } else { Self::Run }
    }
}

impl Remains {
    fn has_deleter(&self) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.storage.has_deleter(),
            Self::Args(_) => true,
            Self::Stream(_) => false,
        }
    }

    fn may_go(&self, deleters: Deleters) -> bool {
        match self {
            _ if self.has_deleter() => deleters == Deleters::Run,
            Self::Tensor(tensor) => !tensor.storage.free_would_be_captured(),
            _ => true,
        }
    }

    /// A deleter may release a tensor, and so make another one due. That one waits its turn in a list, or a queue of
    /// ops could overflow the stack.
    fn dispose(self) {
        thread_local!(static NEXT: Cell<*const RefCell<VecDeque<Remains>>> = const { Cell::new(ptr::null()) });
        if !self.has_deleter() {
            return self.free();
        }
        // SAFETY: the list is on this thread's stack, below the caller, until it is unlinked.
        if let Some(next) = unsafe { NEXT.get().as_ref() } {
            return next.borrow_mut().push_back(self);
        }
        let next = RefCell::default();
        NEXT.set(&next);
        iter::once(self).chain(iter::from_fn(|| next.borrow_mut().pop_front())).for_each(Self::free);
        NEXT.set(ptr::null());
    }

    fn free(self) {
        match self {
            Self::Tensor(tensor) => drop(tensor),
            Self::Args(args) => args.1.call(),
            Self::Stream(stream) => stream.retire(),
        }
    }
}

struct Grave {
    /// It is filed under the last of these.
    needs: Needs,
    remains: Remains,
}

/// A stream's id, a ticket on it, and a serial number.
type Key = (u64, u64, u64);

#[derive(Default)]
struct Graves {
    waiting: BTreeMap<Key, Grave>,
    /// Nothing uses these, but they could not go yet.
    due: Vec<Remains>,
    serial: u64,
    /// The stream that the rotation comes to next.
    cursor: u64,
}

impl Graves {
    /// The first stream with a grave, from this id on.
    fn stream_from(&self, id: u64) -> Option<u64> {
        self.waiting.range((id, 0, 0)..).next().map(|(key, _)| key.0)
    }

    fn rotate(&mut self) -> SmallVec<[u64; STREAMS_PER_SWEEP]> {
        let mut ids = SmallVec::new();
        while let Some(id) = self.stream_from(self.cursor).or_else(|| self.stream_from(0)) {
            if ids.len() == STREAMS_PER_SWEEP || ids.contains(&id) {
                break;
            }
            ids.push(id);
            self.cursor = id + 1;
        }
        ids
    }
}

#[derive(Default)]
pub struct Graveyard {
    /// Whether it holds anything, so that a submit can skip it with one load.
    occupied: CachePadded<AtomicBool>,
    graves: Mutex<Graves>,
}

impl Graveyard {
    /// Keeps `remains` until the needs are met. Runs no deleter.
    pub fn bury(&self, needs: Needs, remains: Remains) {
        self.settle(Grave { needs, remains }, Deleters::Defer);
    }

    fn settle(&self, mut grave: Grave, deleters: Deleters) {
        while grave.needs.last().is_some_and(Need::is_met) {
            grave.needs.pop();
        }
        let Some(Need { ticket, .. }) = grave.needs.last() else {
            return if grave.remains.may_go(deleters) {
                grave.remains.dispose()
            } else {
                self.change(|graves| graves.due.push(grave.remains))
            };
        };
        let (stream, number) = (ticket.stream.id, ticket.number);
        self.change(|graves| {
            graves.serial += 1;
            graves.waiting.insert((stream, number, graves.serial), grave);
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Graves) -> T) -> T {
        let mut graves = lock(&self.graves);
        let result = change(&mut graves);
        self.occupied.store(!graves.waiting.is_empty() || !graves.due.is_empty(), Relaxed);
        result
    }

    /// The end of a submit or a release on `stream`. Runs deleters.
    #[inline(always)]
    pub fn sweep_some(&self, stream: &Stream) {
        if self.occupied.load(Relaxed) && Deleters::here() == Deleters::Run {
            self.sweep_in_rotation(stream.id);
        }
    }

    #[inline(never)]
    fn sweep_in_rotation(&self, own: u64) {
        self.sweep_stream(own, Deleters::Run);
        for id in self.change(Graves::rotate).into_iter().filter(|&id| id != own) {
            self.sweep_stream(id, Deleters::Run);
        }
        self.sweep_due(Deleters::Run);
    }

    /// The end of a synchronise or a destroy. Runs deleters.
    pub fn sweep_all(&self) {
        let deleters = Deleters::here();
        let mut from = 0;
        while let Some(id) = self.change(|graves| graves.stream_from(from)) {
            self.sweep_stream(id, deleters);
            from = id + 1;
        }
        self.sweep_due(deleters);
    }

    /// A grave stays filed while the driver is asked about it, so that another thread's sweep cannot miss it.
    fn sweep_stream(&self, id: u64, deleters: Deleters) {
        let oldest = |graves: &mut Graves| {
            let (key, grave) = graves.waiting.range((id, 0, 0)..(id + 1, 0, 0)).next()?;
            Some((*key, grave.needs.last()?.clone()))
        };
        while let Some((key, _)) = self.change(oldest).filter(|(_, need)| need.is_met()) {
            self.exhume(key, deleters);
        }
    }

    fn exhume(&self, key: Key, deleters: Deleters) {
        if let Some(grave) = self.change(|graves| graves.waiting.remove(&key)) {
            self.settle(grave, deleters);
        }
    }

    fn sweep_due(&self, deleters: Deleters) {
        for remains in self.change(|graves| std::mem::take(&mut graves.due)) {
            self.settle(Grave { needs: Needs::new(), remains }, deleters);
        }
    }

    /// Waits for one thing that keeps released device memory from being freed. False if there is none.
    pub fn wait_for_device_memory(&self, waiter: &mut Waiter) -> Result<bool> {
        let holding = |(key, grave): (&Key, &Grave)| match &grave.remains {
            Remains::Tensor(tensor) if tensor.storage.is_device_allocation() => {
                Some((*key, grave.needs.last()?.clone()))
            }
            _ => None,
        };
        let Some((key, need)) = self.change(|graves| graves.waiting.iter().find_map(holding)) else { return Ok(false) };
        need.wait(waiter)?;
        self.exhume(key, Deleters::Defer);
        Ok(true)
    }
}
