//! The list of a VM's executors, and the shutdown of their workers.
//!
//! An executor is listed from its creation until its stream has been released and all its instructions have finished.

use std::collections::BTreeMap;
use std::os::unix::thread::JoinHandleExt;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::executor::{Executor, Runner};
use crate::device::cuda;
use crate::error::Result;
use crate::read::Access;
use crate::sync::lock;
use crate::vm::order::core::{Core, Guarded};
use crate::vm::order::name::Name;
use crate::vm::order::timeline::Timeline;
use crate::wait::{Waiter, Watch};

pub struct Registry {
    pub core: Arc<Core>,
    made: AtomicU64,
    /// By their timelines' ids.
    executors: Guarded<BTreeMap<u64, Arc<Executor>>>,
    /// Workers that have been told to stop. They are joined without blocking, because a worker can hang in the
    /// destructor of a thread-local that a callback made.
    exiting: Mutex<Vec<libc::pthread_t>>,
}

impl Registry {
    pub fn new(core: Core) -> Self {
        Self { executors: core.guard(BTreeMap::new()), core: core.into(), made: 0.into(), exiting: Mutex::default() }
    }

    /// Makes a timeline to pass to [`Self::open`]. A stream without a name is named by a number.
    pub fn timeline(&self, name: Name, native: Option<cuda::Stream>, access: Access) -> Timeline {
        let number = self.made.fetch_add(1, Relaxed);
        let name = if name.is_empty() { Name::new(format!("#{number}").as_bytes()) } else { name };
        Timeline::new(&self.core, name, native, access)
    }

    /// Makes an executor. Its worker is not started yet.
    ///
    /// # Safety
    /// Unless the timeline's native stream belongs to the host, the registry takes it over, and destroys it if this
    /// call fails or when the executor is retired.
    pub unsafe fn open(&self, timeline: Timeline, runner: Runner, capacity: usize) -> Result<Arc<Executor>> {
        let own = own_native(&timeline);
        let register = |executor: Executor| {
            let executor = Arc::new(executor);
            self.executors.rw(&mut self.core.step()?.key).insert(executor.timeline.id, executor.clone());
            Ok(executor)
        };
        // SAFETY: by the contract above.
        Executor::new(timeline, runner, capacity)
            .and_then(register)
            .inspect_err(|_| own.into_iter().for_each(|own| unsafe { own.destroy() }))
    }

    /// # Safety
    /// Call once, when nothing can be submitted or freed on it any more, and every ticket has ended.
    pub unsafe fn retire(&self, executor: &Executor) {
        self.stop(executor);
        let _dropped_outside_the_lock =
            self.executors.rw(&mut self.core.step_even_if_closed().key).remove(&executor.timeline.id);
        // SAFETY: by the contract above.
        own_native(&executor.timeline).into_iter().for_each(|own| unsafe { own.destroy() });
    }

    /// Refuses all new work, waits for the work that was submitted, and stops the workers.
    pub fn close(&self, waiter: &mut Waiter) -> Result<()> {
        let executors: Vec<_> = {
            let mut step = self.core.step_even_if_closed();
            step.closed = true;
            self.executors.ro(&step.key).values().cloned().collect()
        };
        let mut timelines = executors.iter().map(|executor| &executor.timeline);
        let finished = timelines.clone().try_for_each(|timeline| timeline.wait_finished(timeline.submitted(), waiter));
        if finished.is_err() {
            self.abandon(&executors);
        }
        executors.iter().for_each(|executor| self.stop(executor));
        // A stuck VM is freed only by a later call, which may never come. Its threads need not wait for that.
        finished.inspect_err(|_| self.detach_exiting())?;
        let exited = waiter.until(Watch::condition(), |_| self.join_exited().then_some(()));
        exited.map_err(|stop| stop.error("the VM's workers to exit"))?;
        timelines.try_for_each(|timeline| timeline.any_fault())
    }

    /// Gives up on the ops that have not started. The host may now reuse their memory, and destroy their contexts.
    #[cold]
    fn abandon(&self, executors: &[Arc<Executor>]) {
        self.core.abandoned.store(true, Relaxed);
        // An op enters the journal before it looks at the flag, so one that is missed here will be skipped.
        let started = executors.iter().flat_map(|executor| executor.timeline.addresses_in_use());
        self.core.in_use_when_abandoned.get_or_init(|| started.collect());
        let natives = executors.iter().filter_map(|executor| executor.timeline.native());
        natives.for_each(|native| native.context.expect_destruction());
    }

    fn stop(&self, executor: &Executor) {
        self.join_exited();
        let thread = executor.stop_worker();
        lock(&self.exiting).extend(thread.map(JoinHandleExt::into_pthread_t));
    }

    /// Joins the workers that have exited, and returns whether that was all of them.
    fn join_exited(&self) -> bool {
        let mut threads = lock(&self.exiting);
        // SAFETY: each is joinable, and leaves the list when it is joined.
        threads.retain(|&thread| unsafe { libc::pthread_tryjoin_np(thread, ptr::null_mut()) } != 0);
        threads.is_empty()
    }

    fn detach_exiting(&self) {
        for thread in lock(&self.exiting).drain(..) {
            // SAFETY: it is joinable, and has left the list of those that will be joined.
            unsafe { libc::pthread_detach(thread) };
        }
    }
}

fn own_native(timeline: &Timeline) -> Option<cuda::Stream> {
    timeline.native().copied().filter(|_| timeline.access != Access::Shared)
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.detach_exiting();
    }
}
