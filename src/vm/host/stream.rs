//! The stream behind an `fvm_stream` handle. Its tensors share ownership of it. When the last owner has gone and its
//! instructions have finished, its workers stop and its native streams are destroyed.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::smallvec;

use super::backlog::Backlog;
use super::machine::Vm;
use crate::device::cpu::Buffer;
use crate::device::cuda::{self, Context, Scalars};
use crate::device::{Backend, Device};
use crate::error::{FVM_ERR_CAPTURING, Result};
use crate::exit;
use crate::read::Access;
use crate::sync::lock;
use crate::vm::exec::executor::{Executor, Runner};
use crate::vm::exec::op::{Body, Effect, Operands, Submission};
use crate::vm::exec::registry::Registry;
use crate::vm::exec::request;
use crate::vm::exec::turn::wait_for_turn;
use crate::vm::memory::storage::Deleter;
use crate::vm::memory::transfer::Transfer;
use crate::vm::memory::view::View;
use crate::vm::order::callback::Run;
use crate::vm::order::graveyard::{Dropping, Need};
use crate::vm::order::name::Name;
use crate::vm::order::timeline::{Ticket, Timeline};
use crate::vm::read::lanes::Lanes;
use crate::wait::Waiter;

/// The largest `queue_capacity` of a stream.
pub const FVM_MAX_QUEUE: u32 = 1048576;
const DEFAULT_QUEUE: u32 = 1024;

pub enum Mode {
    /// With the queue's capacity, or 0 for the default.
    Worker(u32),
    Inline,
    Adopted(*mut c_void),
}

pub struct Stream {
    pub(super) vm: Arc<Vm>,
    pub(super) lanes: Lanes,
    /// The stream's memory for one-element tensors. An adopted stream has none, because the host may destroy it before
    /// that memory could be passed on to other streams.
    pub(super) scalars: Option<Arc<Scalars>>,
    pub(super) backlog: Backlog,
    /// Whether the stream has a worker, and has been flushed since the last submit.
    is_flushed: AtomicBool,
}

impl Stream {
    /// # Safety
    /// An adopted handle is a CUDA stream, and stays one until this stream and its tensors have been released.
    pub unsafe fn create(vm: &Arc<Vm>, device: Device, mode: Mode, name: Name) -> Result<Arc<Self>> {
        vm.core.check_open()?;
        let (runner, capacity) = match mode {
            Mode::Worker(capacity) => (Runner::Worker, if capacity == 0 { DEFAULT_QUEUE } else { capacity }),
            Mode::Inline | Mode::Adopted(_) => (Runner::Caller, 1),
        };
        ensure!(
            capacity <= FVM_MAX_QUEUE,
            FVM_ERR_INVALID_ARGUMENT,
            "`queue_capacity` is {capacity}, and the limit is {FVM_MAX_QUEUE}"
        );
        let (native, access) = match (device.backend()?, mode) {
            (Backend::Cpu, Mode::Adopted(_)) => {
                return Err(error!(
                    FVM_ERR_INVALID_ARGUMENT,
                    "the CPU has no native stream to adopt: use FVM_STREAM_INLINE"
                ));
            }
            (Backend::Cpu, _) => (None, Access::Own),
            (Backend::Cuda(id), Mode::Adopted(handle)) => {
                // SAFETY: by the contract above.
                let native = unsafe { cuda::Stream::adopt(id, handle)? };
                native.context.watch_for_destruction()?;
                (Some(native), Access::Shared)
            }
            (Backend::Cuda(id), _) => {
                let context = Context::for_device(id)?;
                context.watch_for_destruction()?;
                (Some(cuda::Stream::create(context)?), Access::Own)
            }
        };
        // SAFETY: the native stream was made for it, or is the host's.
        let home = unsafe { vm.registry.open(vm.registry.timeline(name, native, access), runner, capacity as usize)? };
        let scalars = native.filter(|_| access == Access::Own).map(|native| Arc::new(Scalars::new(native.context)));
        let stream = Arc::new(Self {
            vm: vm.clone(),
            lanes: Lanes::new(home, vm.registry.clone()),
            scalars,
            backlog: Backlog::default(),
            is_flushed: false.into(),
        });
        if runner == Runner::Worker {
            stream.lanes.home.start_worker()?;
        }
        Ok(stream)
    }

    #[inline]
    pub(super) fn timeline(&self) -> &Arc<Timeline> {
        &self.lanes.home.timeline
    }

    pub fn native(&self) -> Result<*mut c_void> {
        self.vm.core.check_open()?;
        self.timeline().expose();
        Ok(self.timeline().native().map_or(ptr::null_mut(), cuda::Stream::handle))
    }

    /// The checks before, and the sweep after, every call that submits ops.
    #[inline(always)]
    pub(super) fn submitting(&self, writes: &[&View], submit: impl FnOnce(&mut Waiter) -> Result<()>) -> Result<()> {
        self.vm.core.check_origin()?;
        ensure!(
            !writes.iter().any(|view| view.storage.read_only),
            FVM_ERR_INVALID_ARGUMENT,
            "a tensor that was imported read-only cannot be written: copy it first"
        );
        if self.lanes.home.runner == Runner::Worker {
            exit::watch_from_this_thread();
        }
        if self.is_flushed.load(Relaxed) && self.is_flushed.swap(false, Relaxed) {
            let home = self.timeline();
            if home.is_exposed() && home.is_capturing() {
                home.awaits_capture.store(home.submitted() + 1, Relaxed);
            }
        }
        let submitted = submit(&mut Waiter::new(&self.vm.core.settings));
        self.vm.sweep_some(self.timeline().id);
        submitted
    }

    /// # Safety
    /// `run` and `release_args` are as the header describes them, and the operands are tensors' views.
    #[inline]
    pub unsafe fn submit(
        &self,
        submission: &Submission,
        run: Run,
        release_args: Option<unsafe extern "C" fn(*mut c_void)>,
    ) -> Result<()> {
        // SAFETY: by the contract above. Kept arguments stay in the graveyard until the op has finished.
        self.submitting(submission.operands.writes, |waiter| unsafe {
            let Some(release) = release_args else {
                return request::submit(&self.lanes.home, submission, Body::Callback(run, None), waiter).map(drop);
            };
            let args = Buffer::copy_of(submission.args)?;
            let (address, submission) = (args.data().cast(), Submission { args: &[], ..*submission });
            let number = request::submit(&self.lanes.home, &submission, Body::Callback(run, Some(address)), waiter)?;
            let (needs, deleter) = (
                smallvec![(Need::Finished, Ticket { on: self.timeline().clone(), number })],
                Deleter::new(release, address),
            );
            self.vm.graveyard.bury(needs, Dropping::RunsDeleter, KeptArgs(Some(deleter), args));
            Ok(())
        })
    }

    /// # Safety
    /// The transfer was made for `src` and `dst`, which are tensors' views.
    pub(super) unsafe fn submit_builtin(
        &self,
        name: &str,
        transfer: Transfer,
        src: Option<&View>,
        dst: &View,
        effect: Effect,
        waiter: &mut Waiter,
    ) -> Result<()> {
        let operands = Operands { reads: src.as_slice(), writes: &[dst] };
        let submission = Submission { name: name.as_bytes(), operands, args: &[], effect };
        // SAFETY: by the contract above.
        unsafe { request::submit(&self.lanes.home, &submission, Body::Builtin(transfer), waiter) }.map(drop)
    }

    /// Waits until all that has been submitted is launched, and returns the last ticket.
    fn launch_all(&self, waiter: &mut Waiter) -> Result<u64> {
        let (home, last) = (self.timeline(), self.timeline().submitted());
        wait_for_turn(home, last, waiter)?;
        // An op that was being launched while the host took the native handle may not have recorded its event.
        home.mark_launched(last);
        self.is_flushed.store(self.lanes.home.runner == Runner::Worker, Relaxed);
        Ok(last)
    }

    pub fn flush(&self) -> Result<()> {
        self.vm.core.check_open()?;
        self.vm.core.may_wait("fvm_stream_flush")?;
        let waiter = &mut Waiter::new(&self.vm.core.settings);
        self.launch_all(waiter)?;
        self.lanes.put_home_behind(waiter)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.vm.core.check_open()?;
        self.vm.core.may_wait("fvm_stream_synchronize")?;
        let finished = self.finish(&mut Waiter::new(&self.vm.core.settings));
        let reported = finished.and_then(|()| lock(&self.timeline().failure).take().map_or(Ok(()), Err));
        self.vm.sweep_finished(self.lanes.iter().chain([&self.lanes.home]).map(|executor| &*executor.timeline));
        reported
    }

    fn finish(&self, waiter: &mut Waiter) -> Result<()> {
        let (home, last) = (self.timeline(), self.launch_all(waiter)?);
        match home.target() {
            // Wait for the host's own work on the stream too. If the host is capturing a stream that fvm made, only the
            // ops are waited for.
            Some(target) if home.access == Access::Shared || (home.is_exposed() && !home.is_capturing()) => {
                target.stream.enter().and_then(|_current| target.barrier(waiter))?
            }
            // All tickets are known to have finished, so no event will be queried. Only this query can then discover
            // that a kernel on another stream has faulted the context.
            Some(target) if home.finished() >= last => {
                match target.stream.enter().and_then(|_current| target.stream.is_idle()) {
                    Err(error) if error.status() != FVM_ERR_CAPTURING => return Err(error),
                    _ => {}
                }
            }
            _ => {}
        }
        home.wait_finished(last, waiter)?;
        // Wait for the reads on the lanes too, so that the deleters of released tensors can run afterwards.
        let mut lanes = self.lanes.iter().map(|lane| &lane.timeline);
        lanes.try_for_each(|lane| lane.wait_finished(lane.submitted(), waiter).and_then(|()| lane.fault()))?;
        home.any_fault()
    }

    pub fn release(self: Arc<Self>) {
        if !self.vm.core.origin.is_here() {
            return std::mem::forget(self);
        }
        let (vm, timeline) = (self.vm.clone(), self.timeline().id);
        drop(self);
        vm.sweep_some(timeline);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        for executor in self.lanes.iter().chain([&self.lanes.home]) {
            let last = Ticket { on: executor.timeline.clone(), number: executor.timeline.submitted() };
            let scalars = self.scalars.clone().filter(|_| Arc::ptr_eq(executor, &self.lanes.home));
            let retiree = Retiree(self.vm.registry.clone(), executor.clone(), scalars);
            self.vm.graveyard.bury(smallvec![(Need::Finished, last)], Dropping::Other, retiree);
        }
        self.vm.leave_behind_if_destroyed();
    }
}

/// An op's copy of its arguments, with their `release_args`.
struct KeptArgs(Option<Deleter>, #[allow(dead_code, reason = "freed when dropped")] Buffer);

impl Drop for KeptArgs {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Deleter::run);
    }
}

struct Retiree(Arc<Registry>, Arc<Executor>, Option<Arc<Scalars>>);

impl Drop for Retiree {
    fn drop(&mut self) {
        let Self(registry, executor, scalars) = self;
        let _nobody_to_tell =
            scalars.as_ref().zip(executor.timeline.native()).map(|(scalars, native)| scalars.close(native));
        // SAFETY: no handle is left to submit or free on it, and the graveyard has seen its last ticket end.
        unsafe { registry.retire(executor) };
    }
}
