//! Reading tensors: one value, or a whole tensor.

use std::borrow::Cow;
use std::slice;
use std::sync::Arc;

use super::builtin::Temporary;
use super::handle::StreamHandle;
use super::lanes::Kind;
use super::stream::{Stream, Ticket};
use super::tensor::Tensor;
use crate::config::Settings;
use crate::counters::Count;
use crate::device::{Memory, cuda};
use crate::error::Result;
use crate::read::{self, Read, Reading, SLOT_BYTES, SyncRead, Timing};
use crate::scalar::{DType, Scalar};
use crate::trace;
use crate::wait::{Effort, Waiter};

/// The read of some contiguous tensors of one home stream, with its ticket.
pub(super) struct TensorRead<'a> {
    pub read: Read,
    /// Borrowed where it can be, since counting a reference takes a locked instruction.
    pub stream: Cow<'a, Arc<Stream>>,
    ticket: u64,
}

impl<'a> TensorRead<'a> {
    /// Launches the read if its writes have been launched, and queues it otherwise.
    #[inline]
    pub fn start(home: &'a StreamHandle, tensors: &[&Tensor], timing: Timing, waiter: &mut Waiter) -> Result<Self> {
        let mut read = Read::new(home.stream.native());
        let instruction = read.instruction();
        tensors.iter().for_each(|tensor| instruction.push(tensor.source(), tensor.storage.memory));
        instruction.stage(waiter.settings, timing)?;
        let kind = if timing == Timing::Now { Kind::Blocking } else { Kind::Pending };
        let (stream, booking, _current) = home.book_read(tensors, kind, waiter)?;
        let ticket = booking.ticket;
        if booking.claim.is_none() {
            let launch = |inputs, waiter: &mut Waiter| stream.launch_read(instruction, tensors, inputs, waiter);
            // Any other failure is the read's outcome.
            stream
                .run_here(booking, None, waiter, launch)?
                .or_else(|error| if error.ended_a_wait() { Err(error) } else { Ok(()) })?;
            if !Arc::ptr_eq(stream, &home.stream) {
                // A capture is refused wherever the read ran. Asking while the copy is in flight costs no time.
                home.stream.native().map_or(Ok(()), cuda::Stream::refuse_capture)?;
            }
        } else {
            stream.enqueue_read(booking, read.lend(), tensors);
            if !Arc::ptr_eq(stream, &home.stream) {
                stream.start_worker()?;
            }
        }
        Ok(Self { read, stream: Cow::Borrowed(stream), ticket })
    }

    pub fn into_owned(self) -> TensorRead<'static> {
        TensorRead { stream: Cow::Owned(self.stream.into_owned()), read: self.read, ticket: self.ticket }
    }
}

impl Reading for TensorRead<'_> {
    fn test(&mut self) -> Result<bool> {
        let arrived = self.read.test()?;
        if arrived {
            self.stream.note_delivery(self.ticket);
        }
        Ok(arrived)
    }

    /// The caller itself polls the slot, and the worker goes on.
    #[inline]
    fn wait(&mut self, waiter: &mut Waiter) -> Result<()> {
        if let Err(deadlock) = self.stream.vm.may_wait("fvm_pending_wait") {
            return if self.test()? { Ok(()) } else { Err(deadlock) };
        }
        let stream: &Stream = &self.stream;
        stream.wait_for_turn_of(self.ticket, waiter, |effort| match self.read.is_lent() {
            // The worker sits out a capture, which may be this very thread's.
            true if effort == Effort::Thorough => stream.events.as_ref()?.refusal().map(Err),
            lent => (!lent).then_some(Ok(())),
        })?;
        self.read.arrival(waiter, Some(stream))?;
        self.stream.note_delivery(self.ticket);
        Ok(())
    }
}

impl Stream {
    /// Call in the read's turn, with the stream entered. `inputs` is a device fault that keeps it from running.
    #[inline]
    pub(super) fn launch_read(
        &self,
        read: &mut SyncRead,
        tensors: &[&Tensor],
        inputs: Result<()>,
        waiter: &mut Waiter,
    ) -> Result<()> {
        inputs.and_then(|()| Tensor::check_poison(tensors)).inspect_err(|error| read.fail(error.clone()))?;
        // SAFETY: the sources are the tensors', whose memory is kept until this ticket has finished.
        unsafe { read.launch(self.site(), waiter) }
    }
}

impl Tensor {
    /// `fvm_tensor_item`.
    #[inline]
    pub fn item(&self, to: DType, settings: &Settings) -> Result<Scalar> {
        let _range = trace::range("item");
        self.check_reader()?;
        self.check_item(to)?;
        let value = match self.load_if_ready()? {
            Some(value) => value,
            None => self.fetch(&mut Waiter::new(settings))?,
        };
        value.convert(self.info.dtype, to)
    }

    #[inline(always)]
    pub(super) fn check_reader(&self) -> Result<()> {
        self.home().vm.check_origin()?;
        self.home().vm.may_wait("a read")
    }

    #[inline]
    pub(super) fn check_item(&self, to: DType) -> Result<()> {
        let (count, shape) = (self.layout.count, &self.layout.shape);
        ensure!(
            count == 1,
            FVM_ERR_NOT_SCALAR,
            "a tensor of shape {shape:?} has {count} elements, not one: take a view of one, or use fvm_tensor_read"
        );
        if to == self.info.dtype { Ok(()) } else { self.info.dtype.check_conversion(to) }
    }

    /// A CPU value whose last write has finished needs no ticket: while the lock is held, no other can be submitted.
    #[inline]
    fn load_if_ready(&self) -> Result<Option<Scalar>> {
        if self.storage.memory != Memory::Host {
            return Ok(None);
        }
        let mut step = self.home().vm.step()?;
        if !self.storage.uses.get(&mut step).write.as_ref().is_none_or(Ticket::is_known_finished) {
            return Ok(None);
        }
        self.storage.check_poison()?;
        // SAFETY: the tensor has one element in host memory, which nothing is writing.
        let value = Scalar::new(unsafe { slice::from_raw_parts(self.data(), self.info.dtype.size()) });
        drop(step);
        Count::ReadsHost.add(1);
        Ok(Some(value))
    }

    /// The value of a one-element tensor, in its own type.
    pub(super) fn fetch(&self, waiter: &mut Waiter) -> Result<Scalar> {
        let mut bytes = [0; 16];
        // SAFETY: no element is larger than the array.
        unsafe { self.read_contiguous(bytes.as_mut_ptr(), waiter)? };
        Ok(Scalar::new(&bytes[..self.info.dtype.size()]))
    }

    /// `fvm_tensor_read`.
    ///
    /// # Safety
    /// `out` has room for `bytes`.
    pub unsafe fn read(&self, out: *mut u8, bytes: usize, settings: &Settings) -> Result<()> {
        let _range = trace::range("read");
        self.check_reader()?;
        self.check_size(bytes)?;
        let waiter = &mut Waiter::new(settings);
        let packed = (!self.layout.is_contiguous()).then(|| Temporary::copy_of(self, waiter)).transpose()?;
        // SAFETY: by the contract above, and the size is the tensor's.
        unsafe { packed.as_deref().unwrap_or(self).read_contiguous(out, waiter) }
    }

    /// # Safety
    /// `out` has room for the tensor.
    #[inline]
    unsafe fn read_contiguous(&self, out: *mut u8, waiter: &mut Waiter) -> Result<()> {
        let (source, memory) = (self.source(), self.storage.memory);
        if source.bytes <= SLOT_BYTES && memory != Memory::Pinned {
            let mut read = TensorRead::start(self.home(), &[self], Timing::Now, waiter)?;
            read.wait(waiter)?;
            // SAFETY: by the contract above.
            unsafe { out.copy_from_nonoverlapping(read.read.bytes().as_ptr(), source.bytes) };
            return Ok(());
        }
        // These bytes go straight to the caller, who keeps the turn meanwhile so that no later write can tear them.
        let (stream, booking, _current) = self.home().book_read(&[self], Kind::Large, waiter)?;
        stream.run_here(booking, None, waiter, |inputs, waiter| {
            inputs.and_then(|()| self.storage.check_poison())?;
            // SAFETY: by the contract above, and it is this read's turn.
            unsafe {
                if let Some(site) = stream.site() {
                    return read::download(site, source, memory, out, waiter);
                }
                out.copy_from(self.data(), source.bytes);
            }
            Count::ReadsHost.add(1);
            Ok(())
        })?
    }
}
