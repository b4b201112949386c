//! A stream as the host holds it. Tensors hold it too, and when the last holder goes, the stream is retired.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::events::Events;
use super::graveyard::{KeptArgs, Need, Remains};
use super::lanes::Lanes;
use super::machine::Vm;
use super::name::Name;
use super::op::{Body, Callback, Op, Submission};
use super::scheduler::Runner;
use super::stream::{Ownership, Stream, Ticket};
use super::tensor::Tensor;
use crate::device::cuda::{self, Context};
use crate::device::{Backend, Device, FVM_DEVICE_CUDA};
use crate::error::{FVM_ERR_CAPTURING, Result};
use crate::sync::lock;
use crate::wait::Waiter;

/// The largest `queue_capacity`.
pub const FVM_MAX_QUEUE: u32 = 1048576;
const DEFAULT_QUEUE: u32 = 1024;

pub enum Mode {
    /// A capacity of 0 is the default.
    Worker {
        capacity: u32,
    },
    Inline,
    Adopted(*mut c_void),
}

pub struct StreamHandle {
    pub(super) vm: Arc<Vm>,
    pub(super) stream: Arc<Stream>,
    /// Who runs its ops.
    pub(super) runner: Runner,
    pub(super) lanes: Lanes,
}

impl StreamHandle {
    pub fn create(vm: &Arc<Vm>, device: Device, mode: Mode, name: Name) -> Result<Arc<Self>> {
        vm.check_open()?;
        let (runner, capacity) = match mode {
            Mode::Worker { capacity: 0 } => (Runner::Worker, DEFAULT_QUEUE),
            Mode::Worker { capacity } => (Runner::Worker, capacity),
            Mode::Inline | Mode::Adopted(_) => (Runner::Caller, 1),
        };
        ensure!(
            capacity <= FVM_MAX_QUEUE,
            FVM_ERR_INVALID_ARGUMENT,
            "`queue_capacity` is {capacity}, and the limit is {FVM_MAX_QUEUE}"
        );
        let (native, ownership) = match (device.backend()?, mode) {
            (Backend::Cpu, Mode::Adopted(_)) => {
                return Err(error!(
                    FVM_ERR_INVALID_ARGUMENT,
                    "the CPU has no native stream to adopt: use FVM_STREAM_INLINE"
                ));
            }
            (Backend::Cpu, _) => (None, Ownership::Owned),
            (Backend::Cuda(ordinal), Mode::Adopted(handle)) => {
                (Some(cuda::Stream::adopt(ordinal, handle)?), Ownership::Adopted)
            }
            (Backend::Cuda(ordinal), _) => {
                (Some(cuda::Stream::create(Context::for_device(ordinal)?)?), Ownership::Owned)
            }
        };
        let stream = Stream::new(vm, name, native, ownership, capacity as usize)?;
        let handle = Arc::new(Self { vm: vm.clone(), stream, runner, lanes: Lanes::default() });
        if runner == Runner::Worker {
            handle.stream.start_worker()?;
        }
        Ok(handle)
    }

    pub(super) fn device(&self) -> Device {
        self.stream
            .native()
            .map_or(Device::CPU, |native| Device { r#type: FVM_DEVICE_CUDA, id: native.context.ordinal })
    }

    pub fn native(&self) -> Result<*mut c_void> {
        self.vm.check_open()?;
        Ok(self.stream.native().map_or(ptr::null_mut(), cuda::Stream::handle))
    }

    #[inline]
    pub fn submit(&self, callback: &Callback) -> Result<()> {
        let Callback { submission, run, release_args } = callback;
        self.submitting(submission.operands.writes, |waiter| match *release_args {
            None => self.submit_op(submission, Body::Callback(*run), waiter).map(drop),
            Some(release) => self.submit_keeping(callback, KeptArgs::new(submission.args, release)?, waiter),
        })
    }

    /// What every call that submits does around its ops.
    #[inline(always)]
    pub(super) fn submitting(&self, writes: &[&Tensor], submit: impl FnOnce(&mut Waiter) -> Result<()>) -> Result<()> {
        self.vm.check_origin()?;
        writes.iter().try_for_each(|tensor| tensor.check_writable())?;
        let submitted = submit(&mut Waiter::new(&self.vm.settings));
        self.vm.graveyard.sweep_some(&self.stream);
        submitted
    }

    #[inline(never)]
    fn submit_keeping(&self, callback: &Callback, args: KeptArgs, waiter: &mut Waiter) -> Result<()> {
        let (submission, body) =
            (Submission { args: &[], ..callback.submission }, Body::CallbackWithKeptArgs(callback.run, args.data()));
        let number = self.submit_op(&submission, body, waiter)?;
        let need = Need::finished(Ticket { stream: self.stream.clone(), number });
        self.vm.graveyard.bury([need].into_iter().collect(), Remains::Args(args));
        Ok(())
    }

    /// Returns the op's ticket. An error is a refusal: the op will never run.
    #[inline]
    pub(super) fn submit_op(&self, submission: &Submission, body: Body, waiter: &mut Waiter) -> Result<u64> {
        let (stream, operands) = (&self.stream, submission.operands);
        operands.reads.iter().chain(operands.writes).try_for_each(|tensor| tensor.check_vm(&self.vm))?;
        if self.runner == Runner::Worker {
            let booking = stream.book_op(operands, Runner::Worker, waiter)?;
            let ticket = booking.ticket;
            stream.enqueue_op(booking, submission, body);
            return Ok(ticket);
        }
        let _current = stream.enter()?;
        let mut op = Op::blank(body);
        op.fill_in(submission);
        let booking = stream.book_op(operands, Runner::Caller, waiter)?;
        let ticket = booking.ticket;
        stream.run_here(booking, Some(submission.name), waiter, |inputs, waiter| op.run(stream, inputs, waiter))??;
        Ok(ticket)
    }

    pub fn flush(&self) -> Result<()> {
        self.vm.check_open()?;
        self.vm.may_wait("fvm_stream_flush")?;
        let last = self.stream.submitted();
        let waiter = &mut Waiter::new(&self.vm.settings);
        self.stream.wait_launched(last, waiter)?;
        // The host may launch its own work next, which these ops' event should not be behind.
        if let Some(events) = self.stream.events.as_ref().filter(|events| events.is_put_off(last)) {
            let _current = events.native.enter()?;
            events.cover(last);
        }
        self.order_behind_lanes(waiter)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.vm.check_open()?;
        self.vm.may_wait("fvm_stream_synchronize")?;
        let finished = self.finish(&mut Waiter::new(&self.vm.settings));
        let reported = finished.and_then(|()| lock(&self.stream.failure).take().map_or(Ok(()), Err));
        self.vm.graveyard.sweep_all();
        reported
    }

    fn finish(&self, waiter: &mut Waiter) -> Result<()> {
        let stream = &self.stream;
        let last = stream.submitted();
        stream.wait_launched(last, waiter)?;
        if let (Some(site), Ownership::Adopted) = (stream.site(), stream.ownership) {
            let _current = site.stream.enter()?;
            site.barrier(waiter)?;
        }
        // An event that was put off cannot be recorded during a capture, which may be this very thread's.
        let refusal = stream.events.as_ref().filter(|events| events.is_put_off(last)).and_then(Events::refusal);
        refusal.filter(|error| error.status() == FVM_ERR_CAPTURING).map_or(Ok(()), Err)?;
        stream.wait_finished(last, waiter)??;
        // Reads of its tensors too, so that their deleters are due.
        self.lanes.iter().try_for_each(|lane| lane.wait_finished(lane.submitted(), waiter)?.and(lane.fault()))?;
        stream.fault()
    }

    pub fn release(self: Arc<Self>) {
        if !self.vm.origin.is_here() {
            return std::mem::forget(self);
        }
        let stream = self.stream.clone();
        drop(self);
        stream.vm.graveyard.sweep_some(&stream);
    }
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        for stream in self.lanes.iter().chain([&self.stream]) {
            let need = Need::finished(Ticket { stream: stream.clone(), number: stream.submitted() });
            self.vm.graveyard.bury([need].into_iter().collect(), Remains::Stream(stream.clone()));
        }
    }
}
