//! The thread that launches a stream's queued instructions, and so takes the cost of launching off the caller.
//!
//! A default stream's worker starts with it. A lane's starts if it is ever handed a read.

use std::os::unix::thread::JoinHandleExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use super::queue::Consumer;
use super::runner::Instruction;
use super::stream::Stream;
use crate::config::Settings;
use crate::error::Result;
use crate::process;
use crate::sync::lock;
use crate::wait::{Expect, Waiter, Watch};

/// What C threads get by default, since the host's callbacks run here.
const STACK_BYTES: usize = 8 << 20;
/// The CPU budget: after this many spells online in which nothing came, spells are cut short until something does.
const FRUITLESS_SPELLS: u32 = 4;

pub enum Worker {
    NotStarted(Consumer<Instruction>),
    Running(libc::pthread_t),
    Stopped,
}

impl Stream {
    /// Does nothing the second time.
    pub fn start_worker(self: &Arc<Self>) -> Result<()> {
        let mut worker = lock(&self.worker);
        let consumer = match mem::replace(&mut *worker, Worker::Stopped) {
            Worker::NotStarted(consumer) => consumer,
            started => {
                *worker = started;
                return Ok(());
            }
        };
        *worker = Worker::Running(self.spawn(move |stream| stream.work(consumer))?);
        Ok(())
    }

    /// Gives the turn of a caller that gave up to a thread of its own, since the queue may hold later tickets already.
    #[cold]
    pub fn run_detached(self: &Arc<Self>, instruction: Instruction) {
        // Without a thread the stream stays stuck, and its waits time out. The caller has an error to report already.
        if let Ok(thread) = self.spawn(move |stream| stream.run_unattended(instruction, None)) {
            self.vm.exits.add(thread);
        }
    }

    fn spawn(self: &Arc<Self>, body: impl FnOnce(&Self) + Send + 'static) -> Result<libc::pthread_t> {
        process::pause_workers_at_exit(self.events.is_some());
        let stream = self.clone();
        let thread =
            thread::Builder::new().name("fvm-worker".into()).stack_size(STACK_BYTES).spawn(move || body(&stream));
        let refused =
            |reason| error!(FVM_ERR_OUT_OF_MEMORY, "cannot start the worker of stream '{}': {reason}", self.name);
        thread.map(JoinHandleExt::into_pthread_t).map_err(refused)
    }

    /// Has the worker exit once its queue is empty. Does nothing the second time.
    pub fn stop_worker(&self) {
        self.tail.get(&mut self.vm.step_even_if_closed()).producer.close();
        if let Worker::Running(thread) = mem::replace(&mut *lock(&self.worker), Worker::Stopped) {
            self.vm.exits.add(thread);
        }
    }

    fn work(&self, mut consumer: Consumer<Instruction>) {
        let settings = Settings::unattended(self.vm.settings.policy);
        // So that no instruction has to push it. Each one still checks that it is there.
        let _current = self.native().map(|native| native.context.enter());
        let mut fruitless = 0;
        loop {
            if !consumer.is_ready() {
                let online = self.vm.worker_online;
                let idled = idle(&consumer, if fruitless < FRUITLESS_SPELLS { online } else { online / 8 }, &settings);
                fruitless = if idled > online { FRUITLESS_SPELLS.min(fruitless + 1) } else { 0 };
            }
            let Some(instruction) = consumer.pop() else { return };
            self.run_unattended(instruction, Some(&consumer));
        }
    }

    #[inline]
    fn run_unattended(&self, instruction: Instruction, queue: Option<&Consumer<Instruction>>) {
        let settings = Settings::unattended(self.vm.settings.policy);
        process::unless_exiting(|| {
            let run = AssertUnwindSafe(|| self.run_on_worker(instruction, queue, &mut Waiter::new(&settings)));
            if !matches!(catch_unwind(run), Ok(Ok(()))) {
                self.note_failure(error!(
                    FVM_ERR_INTERNAL,
                    "a bug in fvm, please report it: the worker of stream '{}' failed", self.name
                ));
            }
        });
    }
}

/// Waits for the next instruction, and returns how long that took.
fn idle(consumer: &Consumer<Instruction>, online: Duration, settings: &Settings) -> Duration {
    let watch = Watch { expect: Expect::NextInstruction(online), wake: Some(consumer.wake_on()), subject: None };
    let start = Instant::now();
    // It has no timeout and no cancel check, so it cannot fail.
    let _ = Waiter::new(settings).until(watch, |_| consumer.is_ready().then_some(()));
    start.elapsed()
}

/// Workers that have been told to stop. A plain join could hang, in the destructor of a callback's thread-local.
#[derive(Default)]
pub struct Exits(Mutex<Vec<libc::pthread_t>>);

impl Exits {
    fn add(&self, thread: libc::pthread_t) {
        self.join_exited();
        lock(&self.0).push(thread);
    }

    /// Returns whether none is left.
    fn join_exited(&self) -> bool {
        let mut threads = lock(&self.0);
        // SAFETY: each is joinable, and leaves the list when it is joined.
        threads.retain(|&thread| unsafe { libc::pthread_tryjoin_np(thread, ptr::null_mut()) } != 0);
        threads.is_empty()
    }

    pub fn wait(&self, waiter: &mut Waiter) -> Result<()> {
        let exited = waiter.until(Watch::condition(), |_| self.join_exited().then_some(()));
        exited.map_err(|stop| stop.error("the VM's workers to exit"))
    }
}

impl Drop for Exits {
    fn drop(&mut self) {
        for thread in lock(&self.0).drain(..) {
            // SAFETY: it is joinable, and nobody is left to join it.
            unsafe { libc::pthread_detach(thread) };
        }
    }
}
