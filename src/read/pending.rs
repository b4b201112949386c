//! A read that outlives the call that started it, and that any thread may test or wait for.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use crate::config::Settings;
use crate::error::Result;
use crate::process::{Origin, this_thread};
use crate::wait::{Subject, Waiter, Watch};

/// A read that has been started. Once it has an outcome, both methods keep giving it.
pub trait Reading {
    /// Whether the values have arrived. Never waits.
    fn test(&mut self) -> Result<bool>;
    fn wait(&mut self, waiter: &mut Waiter) -> Result<()>;
}

/// The streams that a read of tensors waits for.
pub trait Producer: Subject + Send + Sync {
    /// Refuses a wait that could never end.
    fn may_wait(&self) -> Result<()>;
}

pub struct Pending<R> {
    origin: Origin,
    settings: Settings,
    /// For a thread that waits while another has the read.
    producer: Option<Box<dyn Producer>>,
    /// Held for a whole wait, so it is only ever tried, and no thread parks for it.
    read: Mutex<R>,
    /// The thread in that wait, or 0. Its cancel check may run a signal handler that asks for the same values.
    waiting: AtomicUsize,
    /// So that a read which was ready once never seems unready because another thread has the lock.
    arrived: AtomicBool,
}

impl<R: Reading> Pending<R> {
    pub fn new(read: R, settings: Settings, producer: Option<Box<dyn Producer>>) -> Self {
        Self {
            origin: Origin::here(),
            settings,
            producer,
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
            "a hook of this pending read's wait cannot wait for it again"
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
        let producer = self.producer.as_deref().filter(|_| !self.arrived.load(Relaxed));
        producer.map_or(Ok(()), Producer::may_wait)?;
        let subject = producer.map(|producer| producer as &dyn Subject);
        waiter.until(Watch { subject, ..Watch::condition() }, |_| self.read.try_lock()).map_err(|stop| {
            stop.error(
                &subject.map_or("a pending read, which another thread is waiting for too".into(), Subject::describe),
            )
        })
    }
}
