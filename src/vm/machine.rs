//! The VM itself: its settings, its one lock, and its end.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::graveyard::Graveyard;
use super::op;
use super::stream::Stream;
use super::worker::Exits;
use crate::config::{Policy, Settings};
use crate::error::Result;
use crate::process::{self, Origin};
use crate::sync::lock;
use crate::wait::{InHook, Waiter, in_hook};

const DEFAULT_ONLINE: Duration = Duration::from_micros(200);

pub struct Vm {
    pub settings: Settings,
    pub(super) worker_online: Duration,
    pub(super) origin: Origin,
    pub(super) graveyard: Graveyard,
    pub(super) exits: Exits,
    /// Set if destroying gave up. The host may then free what queued ops would use, so they are skipped.
    pub(super) abandoned: AtomicBool,
    next_stream: AtomicU64,
    state: CachePadded<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    closed: bool,
    /// By id, from their creation until they have been released and have finished.
    pub streams: BTreeMap<u64, Arc<Stream>>,
}

/// The VM's lock, which makes scheduling one atomic step. No wait, driver call or foreign code runs under it.
pub(super) type Step<'a> = MutexGuard<'a, State>;

/// Scheduling state that lives in a stream or a storage, under its VM's lock.
#[derive(Default)]
pub(super) struct Guarded<T>(CachePadded<UnsafeCell<T>>);

// SAFETY: the value is only reached through `get`, under one lock.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self(CachePadded::new(value.into()))
    }

    /// `step` is of the owner's VM: every call that takes several handles checks that they share one.
    #[inline]
    pub fn get<'a>(&'a self, _step: &'a mut Step) -> &'a mut T {
        // SAFETY: the lock keeps other threads out, and borrowing it keeps out a second reference on this one.
        unsafe { &mut *self.0.get() }
    }
}

impl Vm {
    pub fn new(settings: Settings, worker_online: Option<Duration>) -> Arc<Self> {
        let default_online = if settings.policy == Policy::Block { Duration::ZERO } else { DEFAULT_ONLINE };
        Arc::new(Self {
            settings,
            worker_online: worker_online.unwrap_or(default_online),
            origin: Origin::here(),
            graveyard: Graveyard::default(),
            exits: Exits::default(),
            abandoned: AtomicBool::new(false),
            next_stream: AtomicU64::new(0),
            state: CachePadded::default(),
        })
    }

    /// Call before anything else of the VM's is touched.
    #[inline]
    pub(super) fn check_origin(&self) -> Result<()> {
        self.origin.check("this VM")
    }

    /// The lock, for starting something new.
    #[inline]
    pub(super) fn step(&self) -> Result<Step<'_>> {
        let step = self.step_even_if_closed();
        ensure!(!step.closed, FVM_ERR_CLOSED, "this handle's VM has been destroyed: only releasing it still works");
        Ok(step)
    }

    #[inline]
    pub(super) fn step_even_if_closed(&self) -> Step<'_> {
        lock(&self.state)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.check_origin()?;
        self.step().map(drop)
    }

    pub(super) fn new_stream_id(&self) -> u64 {
        self.next_stream.fetch_add(1, Relaxed)
    }

    /// Refuses `call` in one of this VM's callbacks: what it waits for may be queued behind that very callback.
    #[inline(always)]
    pub fn may_wait(&self, call: &str) -> Result<()> {
        ensure!(
            !op::in_callback_of(self),
            FVM_ERR_WOULD_DEADLOCK,
            "{call} would wait for the VM inside one of its own callbacks: do it outside the op"
        );
        ensure!(
            in_hook() != InHook::HoldingTurn,
            FVM_ERR_WOULD_DEADLOCK,
            "{call} would wait inside a hook of a call that is holding up its stream: do it after that call"
        );
        process::resume_workers_for_exit();
        Ok(())
    }

    pub fn destroy(self: Arc<Self>) -> Result<()> {
        if let Err(forked) = self.check_origin() {
            std::mem::forget(self);
            return Err(forked);
        }
        let streams: Vec<_> = {
            let mut step = self.step_even_if_closed();
            step.closed = true;
            step.streams.values().cloned().collect()
        };
        let mut waiter = Waiter::new(&self.settings);
        let finished =
            streams.iter().try_for_each(|stream| stream.wait_finished(stream.submitted(), &mut waiter).map(drop));
        self.abandoned.store(finished.is_err(), Relaxed);
        streams.iter().for_each(|stream| stream.stop_worker());
        let joined = finished.and_then(|()| self.exits.wait(&mut waiter));
        drop(waiter);
        self.graveyard.sweep_all();
        joined.and_then(|()| streams.iter().try_for_each(|stream| stream.fault()))
    }
}
