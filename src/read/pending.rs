//! A read that outlives the call that started it, and that any thread may test or wait for.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use crate::config::Settings;
use crate::error::Result;
use crate::process::{Origin, this_thread};
use crate::wait::{Subject, Waiter, Watch};

/// A read that has been started. Once it has an outcome, both methods keep returning that outcome.
pub trait Reading {
    /// Whether the values have arrived. Never waits.
    fn test(&mut self) -> Result<bool>;
    fn wait(&mut self, waiter: &mut Waiter) -> Result<()>;
}

/// The streams that a read of tensors waits for.
pub trait AwaitedStreams: Subject + Send + Sync {
    /// Refuses a wait that could never end.
    fn may_wait(&self) -> Result<()>;
}

pub struct Pending<R> {
    origin: Origin,
    settings: Settings,
    /// Lets a second waiting thread watch the streams' progress while the first holds `read`.
    streams: Option<Box<dyn AwaitedStreams>>,
    /// This lock is held for a whole wait, so other threads only ever try it, and never block on it.
    read: Mutex<R>,
    /// The thread that is waiting with `read` locked, or 0. Its cancel check may run a signal handler that asks for the
    /// same values, which must be refused.
    waiting: AtomicUsize,
    /// Remembers that the values have arrived, so that a test does not say "not ready" just because another thread has
    /// the lock.
    arrived: AtomicBool,
}

impl<R: Reading> Pending<R> {
    pub fn new(read: R, settings: Settings, streams: Option<Box<dyn AwaitedStreams>>) -> Self {
        Self {
            origin: Origin::here(),
            settings,
            streams,
            read: Mutex::new(read),
            waiting: AtomicUsize::new(0),
            arrived: AtomicBool::new(false),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn test(&self) -> Result<bool> {
        self.origin.check("this pending read")?;
        if self.read.try_lock().map_or(Ok(false), |mut read| read.test())? {
            self.arrived.store(true, Relaxed);
        }
        Ok(self.arrived.load(Relaxed))
    }

    /// Waits for the values, and lets `deliver` take them.
    pub fn wait(&self, settings: &Settings, deliver: impl FnOnce(&mut R) -> Result<()>) -> Result<()> {
        self.origin.check("this pending read")?;
        ensure!(
            self.waiting.load(Relaxed) != this_thread(),
            FVM_ERR_WOULD_DEADLOCK,
            "this thread is already waiting for this pending read, so a hook of that wait cannot wait for it again"
        );
        let mut waiter = Waiter::new(settings);
        let mut read = self.read.try_lock().map_or_else(|| self.wait_for_lock(&mut waiter), Ok)?;
        self.waiting.store(this_thread(), Relaxed);
        let outcome = read.wait(&mut waiter);
        self.waiting.store(0, Relaxed);
        outcome?;
        self.arrived.store(true, Relaxed);
        deliver(&mut read)
    }

    pub fn release(self) {
        if !self.origin.is_here() {
            std::mem::forget(self);
        }
    }

    #[cold]
    fn wait_for_lock(&self, waiter: &mut Waiter) -> Result<MutexGuard<'_, R>> {
        let streams = self.streams.as_deref().filter(|_| !self.arrived.load(Relaxed));
        streams.map_or(Ok(()), AwaitedStreams::may_wait)?;
        let subject = streams.map(|streams| streams as &dyn Subject);
        waiter.until(Watch { subject, ..Watch::condition() }, |_| self.read.try_lock()).map_err(|stop| {
            stop.error(
                &subject.map_or("a pending read, which another thread is waiting for too".into(), Subject::describe),
            )
        })
    }
}
