//! The part of a stream that takes instructions: its timeline, its queue, and its worker if it has one.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::queue::{Consumer, Producer, Queue};
use super::worker::{self, Instruction};
use crate::error::Result;
use crate::sync::{self, lock};
use crate::vm::order::core::Guarded;
use crate::vm::order::timeline::Timeline;
use crate::{exit, process};

/// What C threads get by default, since the host's callbacks run on a worker.
const STACK_BYTES: usize = 8 << 20;

/// Which thread launches an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    Caller,
    Worker,
}

pub struct Executor {
    pub timeline: Arc<Timeline>,
    /// Who runs its ops.
    pub runner: Runner,
    pub queue: sync::Arc<Queue<Instruction>>,
    pub tail: Guarded<Tail>,
    /// Set while the next ticket is kept for a submitter that others keep overtaking.
    pub reserved: AtomicBool,
    /// The worker takes this once it is running, so a thread that could not be started loses nothing.
    consumer: Mutex<Option<Consumer<Instruction>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

pub struct Tail {
    pub producer: Producer<Instruction>,
    /// The last ticket that was not a read.
    pub last_op: u64,
    pub has_worker: bool,
}

impl Executor {
    pub fn new(mut timeline: Timeline, runner: Runner, capacity: usize) -> Result<Self> {
        let (queue, producer, consumer) = Queue::new(capacity)?;
        if runner == Runner::Worker && timeline.core.worker_online >= crate::wait::LONG && !process::has_one_core() {
            timeline.bell = Some(queue.claimed.clone());
        }
        let tail = timeline.core.guard(Tail { producer, last_op: 0, has_worker: false });
        let (reserved, thread) = Default::default();
        Ok(Self {
            timeline: timeline.into(),
            runner,
            queue,
            tail,
            reserved,
            consumer: Mutex::new(Some(consumer)),
            thread,
        })
    }

    /// Does nothing the second time. A lane's worker starts only if it is about to be handed a read.
    pub fn start_worker(self: &Arc<Self>) -> Result<()> {
        let (mut thread, core) = (lock(&self.thread), &self.timeline.core);
        if self.tail.ro(&core.step()?.key).has_worker {
            return Ok(());
        }
        exit::watch(self.timeline.events.is_some());
        let (this, name) = (self.clone(), &self.timeline.name);
        let body = move || {
            let consumer = lock(&this.consumer).take().expect("there is one worker");
            // SAFETY: only a request fills the queue, with what it booked on this timeline.
            unsafe { worker::work(&this.timeline, consumer) }
        };
        let builder = thread::Builder::new().name("fvm-worker".into()).stack_size(STACK_BYTES);
        let started = process::spawn_without_signals(builder, body);
        let refused = |reason| error!(FVM_ERR_OUT_OF_MEMORY, "cannot start the worker of stream '{name}': {reason}");
        *thread = Some(started.map_err(refused)?);
        self.tail.rw(&mut core.step_even_if_closed().key).has_worker = true;
        Ok(())
    }

    /// Has the worker exit once its queue is empty, and gives its thread the first time.
    pub fn stop_worker(&self) -> Option<JoinHandle<()>> {
        self.tail.rw(&mut self.timeline.core.step_even_if_closed().key).producer.close();
        lock(&self.thread).take()
    }
}
