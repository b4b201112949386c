//! An executor is the part of a VM stream that accepts instructions: its timeline, its queue, and its worker thread if
//! it has one.
//!
//! The writing end of the queue is reached only under the VM's lock, so instructions enter the queue in the order of
//! their tickets.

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

/// The host's callbacks run on a worker, so a worker gets the stack size that a C thread has by default.
const STACK_BYTES: usize = 8 << 20;

/// Which thread launches an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    Caller,
    Worker,
}

pub struct Executor {
    pub timeline: Arc<Timeline>,
    /// Which thread runs this stream's ops.
    pub runner: Runner,
    pub queue: sync::Arc<Queue<Instruction>>,
    pub tail: Guarded<Tail>,
    /// Set while the next ticket is reserved for a submitting thread that other threads have overtaken too often.
    pub reserved: AtomicBool,
    /// The reading end of the queue. The worker takes it only once it is running, so it is not lost if the thread
    /// cannot be started.
    consumer: Mutex<Option<Consumer<Instruction>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

pub struct Tail {
    pub producer: Producer<Instruction>,
    /// The ticket of the latest op. Reads have tickets too, but do not count here.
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

    /// Starts the worker unless it is running already. A lane starts its worker only when a read is about to be queued
    /// there.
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

    /// Tells the worker to exit once its queue is empty. The first call returns the worker's thread.
    pub fn stop_worker(&self) -> Option<JoinHandle<()>> {
        self.tail.rw(&mut self.timeline.core.step_even_if_closed().key).producer.close();
        lock(&self.thread).take()
    }
}
