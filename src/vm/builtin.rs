//! The ops that fvm has itself: fill, write and copy.
//!
//! A copy that no single driver call can do goes through a contiguous temporary, as two or three ops.

use std::ops::Deref;
use std::ptr;

use super::handle::StreamHandle;
use super::layout::Layout;
use super::op::{Body, Effect, Submission};
use super::scheduler::Operands;
use super::stream::Stream;
use super::tensor::Tensor;
use crate::device::cpu::{self, Buffer};
use crate::device::cuda::{self, transfer};
use crate::device::{Block, Memory, Source};
use crate::error::{Error, Result};
use crate::read::{self, Feed, Site, Timing};
use crate::wait::Waiter;

/// The driver takes this much pageable memory into the command itself, without waiting for the stream.
const INLINE_UPLOAD_BYTES: usize = 64 << 10;

impl StreamHandle {
    /// `run` gets `src`, if there is one, and then `dst`.
    pub(super) fn submit_builtin(
        &self,
        name: &[u8],
        src: Option<&Tensor>,
        dst: &Tensor,
        effect: Effect,
        waiter: &mut Waiter,
        run: impl FnOnce(&Stream, &[&Tensor], &mut Waiter) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let operands = Operands { reads: src.as_slice(), writes: &[dst] };
        self.submit_op(&Submission { name, operands, args: &[], effect }, Body::Builtin(Some(Box::new(run))), waiter)
            .map(drop)
    }
}

/// A contiguous tensor like another, for the length of one call.
pub(super) struct Temporary(Option<Box<Tensor>>);

impl Temporary {
    fn like(tensor: &Tensor, waiter: &mut Waiter) -> Result<Self> {
        Ok(Self(Some(Tensor::create_with(tensor.home(), tensor.info.dtype, tensor.layout.packed(), waiter)?)))
    }

    pub fn copy_of(tensor: &Tensor, waiter: &mut Waiter) -> Result<Self> {
        let copy = Self::like(tensor, waiter)?;
        copy.copy(tensor, Effect::Stages, waiter)?;
        Ok(copy)
    }
}

impl Deref for Temporary {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        self.0.as_ref().expect("it is not being dropped")
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Tensor::bury);
    }
}

impl Tensor {
    pub fn fill(&self, value: &[u8]) -> Result<()> {
        let (dtype, bytes) = (self.info.dtype, value.len());
        ensure!(
            bytes == dtype.size(),
            FVM_ERR_INVALID_ARGUMENT,
            "`bytes` is {bytes}, but a {dtype} value has {}",
            dtype.size()
        );
        let value = value.to_vec();
        self.home().submitting(&[self], |waiter| {
            self.home().submit_builtin(
                b"fill",
                None,
                self,
                Effect::Overwrites,
                waiter,
                move |stream, tensors, waiter| {
                    let dst = tensors[0];
                    // SAFETY: the blocks are the tensor's, and it is this op's turn.
                    unsafe {
                        match stream.site() {
                            Some(site) => in_blocks(
                                site,
                                dst,
                                dst,
                                waiter,
                                |block| transfer::calls_to_fill(block, &value),
                                |block, before_call| transfer::fill(site.stream, block, &value, before_call),
                            ),
                            None => {
                                dst.layout.for_each_block(dst.data(), &dst.layout, dst.data(), value.len(), |block| {
                                    cpu::fill(block, &value);
                                    Ok(())
                                })
                            }
                        }
                    }
                },
            )
        })
    }

    pub fn write(&self, src: &[u8]) -> Result<()> {
        self.check_size(src.len())?;
        self.home().submitting(&[self], |waiter| {
            self.check_destination()?;
            if self.is_on_host() || self.layout.is_contiguous() {
                return self.write_directly(src, Effect::Overwrites, waiter);
            }
            let packed = Temporary::like(self, waiter)?;
            packed.write_directly(src, Effect::Stages, waiter)?;
            self.copy(&packed, Effect::Overwrites, waiter)
        })
    }

    fn write_directly(&self, src: &[u8], effect: Effect, waiter: &mut Waiter) -> Result<()> {
        let src = Buffer::copy_of(src)?;
        self.home().submit_builtin(b"write", None, self, effect, waiter, move |stream, tensors, waiter| {
            // SAFETY: the buffer has the tensor's size, and it is this op's turn.
            unsafe { copy_from_host(stream, tensors[0], src.data(), &tensors[0].layout.packed(), waiter) }
        })
    }

    pub fn copy_from(&self, src: &Self) -> Result<()> {
        let [ours, theirs] = [self, src].map(|tensor| (tensor.info.dtype, &tensor.layout.shape));
        ensure!(
            ours == theirs,
            FVM_ERR_INVALID_ARGUMENT,
            "cannot copy a {} tensor of shape {:?} to a {} one of shape {:?}: type and shape must be equal",
            theirs.0,
            theirs.1,
            ours.0,
            ours.1
        );
        self.home().submitting(&[self], |waiter| {
            src.check_vm(&self.home().vm)?;
            self.check_destination()?;
            self.copy(src, Effect::Overwrites, waiter)
        })
    }

    fn copy(&self, src: &Self, effect: Effect, waiter: &mut Waiter) -> Result<()> {
        let transfer = Transfer::between(self, src);
        let linear = matches!(transfer, Transfer::Upload | Transfer::Download | Transfer::Peer(_));
        if self.overlaps(src) || (linear && !src.layout.is_contiguous()) {
            return self.copy(&*Temporary::copy_of(src, waiter)?, effect, waiter);
        }
        if linear && !self.layout.is_contiguous() {
            let packed = Temporary::like(self, waiter)?;
            packed.copy(src, Effect::Stages, waiter)?;
            return self.copy(&packed, effect, waiter);
        }
        let on = if self.storage.memory == Memory::Host && src.storage.memory != Memory::Host { src } else { self };
        on.home().submit_builtin(b"copy", Some(src), self, effect, waiter, move |stream, tensors, waiter| {
            // SAFETY: the transfer was chosen for these tensors, and it is this op's turn.
            unsafe { transfer.run(stream, tensors[1], tensors[0], waiter) }
        })
    }

    fn check_destination(&self) -> Result<()> {
        let strides = &self.layout.strides;
        ensure!(
            !self.layout.is_broadcast(),
            FVM_ERR_INVALID_ARGUMENT,
            "cannot write through the strides {strides:?}: a stride of zero puts several values in one place"
        );
        Ok(())
    }

    fn is_on_host(&self) -> bool {
        self.storage.memory.is_on_host()
    }
}

/// How a copy's bytes travel.
enum Transfer {
    /// By the CPU. The driver's own copy between host addresses would block.
    OnHost,
    /// By the driver, in blocks.
    OnDevice,
    /// From pageable memory to the device. This and the next two need both sides to be contiguous.
    Upload,
    Download,
    Peer(&'static cuda::Context),
}

impl Transfer {
    fn between(dst: &Tensor, src: &Tensor) -> Self {
        let [ours, theirs] = [dst, src].map(|tensor| tensor.home().stream.native().map(|native| native.context));
        match (ours, theirs) {
            _ if dst.is_on_host() && src.is_on_host() => Self::OnHost,
            (_, None) => Self::Upload,
            (None, _) => Self::Download,
            (Some(ours), Some(theirs)) if !ptr::eq(ours, theirs) && !dst.is_on_host() && !src.is_on_host() => {
                Self::Peer(theirs)
            }
            _ => Self::OnDevice,
        }
    }

    /// # Safety
    /// It was chosen for these tensors, and it is the turn of an op that reads `src` and writes `dst`.
    unsafe fn run(self, stream: &Stream, dst: &Tensor, src: &Tensor, waiter: &mut Waiter) -> Result<()> {
        let (site, source) = (|| stream.site().expect("a copy with a device runs on its stream"), src.source());
        // SAFETY: by the contract above.
        unsafe {
            match self {
                _ if source.bytes == 0 => Ok(()),
                Self::OnHost | Self::Upload => copy_from_host(stream, dst, src.data(), &src.layout, waiter),
                Self::Download => read::download(site(), source, src.storage.memory, dst.data(), waiter),
                Self::Peer(peer) => transfer::copy_from_peer(site().stream, dst.data(), source, peer),
                Self::OnDevice => in_blocks(site(), dst, src, waiter, transfer::calls_to_copy, |block, before_call| {
                    transfer::copy(site().stream, block, before_call)
                }),
            }
        }
    }
}

/// # Safety
/// `src` is host memory laid out as `layout`, and it is the turn of an op that writes `dst`. Unless `dst` is on the
/// host too, both are contiguous.
unsafe fn copy_from_host(
    stream: &Stream,
    dst: &Tensor,
    src: *const u8,
    layout: &Layout,
    waiter: &mut Waiter,
) -> Result<()> {
    match stream.site() {
        _ if layout.count == 0 => return Ok(()),
        Some(site) if !dst.is_on_host() => {
            let source = Source { data: src.cast(), bytes: dst.source().bytes };
            if source.bytes <= INLINE_UPLOAD_BYTES {
                return Feed::with(site, Timing::Now, |feed| {
                    feed.admit(read::places_of_upload(source.bytes), waiter)?;
                    // SAFETY: by the contract above.
                    unsafe { transfer::copy_from_host(site.stream, dst.data(), source) }
                });
            }
            // The long wait comes first, where giving up leaves `dst` untouched.
            site.barrier(waiter)?;
            // SAFETY: by the contract above.
            return unsafe { read::upload(site, dst.data(), source, waiter) }
                .inspect_err(|error| stop_half_way(dst, error));
        }
        Some(site) => site.barrier(waiter)?,
        None => {}
    }
    dst.layout.for_each_block(dst.data(), layout, src, dst.info.dtype.size(), |block| {
        // SAFETY: by the contract above, and the device has finished with both.
        unsafe { cpu::copy(block) };
        Ok(())
    })
}

/// Enqueues a transfer of any number of driver calls, without filling the launch queue.
fn in_blocks(
    site: Site,
    dst: &Tensor,
    src: &Tensor,
    waiter: &mut Waiter,
    calls_of: impl Fn(Block) -> usize,
    enqueue: impl Fn(Block, transfer::BeforeCall) -> Result<()>,
) -> Result<()> {
    let for_each_block = |visit: &mut dyn FnMut(Block) -> Result<()>| {
        dst.layout.for_each_block(dst.data(), &src.layout, src.data(), dst.info.dtype.size(), visit)
    };
    let mut calls = 0;
    for_each_block(&mut |block| {
        calls += calls_of(block) as u64;
        Ok(())
    })?;
    Feed::with(site, Timing::Now, |feed| {
        let all_fit = feed.admit_all(calls, waiter)?;
        let before_call = &mut || if all_fit { Ok(()) } else { feed.admit(1, waiter) };
        for_each_block(&mut |block| enqueue(block, before_call)).inspect_err(|error| stop_half_way(dst, error))
    })
}

fn stop_half_way(dst: &Tensor, error: &Error) {
    dst.storage.poison(&error!(FVM_ERR_OP_FAILED, "a copy to this tensor stopped half way: {}", error.message()));
}
