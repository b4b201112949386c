//! The work of fvm's built-in ops: fill, write and copy.

use std::ptr;

use super::layout::Layout;
use super::view::View;
use crate::device::cpu::{self, Buffer};
use crate::device::cuda::{self, transfer};
use crate::device::{Block, Source};
use crate::error::{Error, Result};
use crate::read::{self, Feed, TargetStream, Timing};
use crate::scalar::Scalar;
use crate::wait::Waiter;

/// The driver copies up to this much pageable memory into the command itself, without waiting for the stream.
const INLINE_UPLOAD_BYTES: usize = 64 << 10;

/// A built-in op. It writes one view, and a copy also reads one.
pub enum Transfer {
    /// Does no work. It only orders later uses of the view behind what is on the native stream now.
    Nothing,
    Fill(Scalar),
    /// The buffer has the view's size. The view is contiguous unless it is in host memory.
    Write(Buffer),
    Copy(Path),
}

/// How a copy's bytes travel.
#[derive(Clone, Copy)]
pub enum Path {
    /// The CPU copies them, because the driver's own copy between host addresses would block.
    OnHost,
    /// The driver copies them, one block at a time.
    OnDevice,
    /// From pageable memory to the device. This and the next two need both sides to be contiguous.
    Upload,
    Download,
    Peer(&'static cuda::Context),
}

impl Path {
    pub fn between(dst: &View, src: &View) -> Self {
        match [dst, src].map(|view| view.storage.home.native().map(|native| native.context)) {
            _ if dst.is_on_host() && src.is_on_host() => Self::OnHost,
            [_, None] => Self::Upload,
            [None, _] => Self::Download,
            [Some(ours), Some(theirs)] if !ptr::eq(ours, theirs) && !dst.is_on_host() && !src.is_on_host() => {
                Self::Peer(theirs)
            }
            _ => Self::OnDevice,
        }
    }
}

impl Transfer {
    /// # Safety
    /// It was made for these views, and it is the turn of an op that reads `reads` and writes `dst`.
    pub unsafe fn run(
        &self,
        target: Option<TargetStream>,
        reads: &[&View],
        dst: &View,
        waiter: &mut Waiter,
    ) -> Result<()> {
        let on_device = || target.expect("a copy with a device runs on its stream");
        // SAFETY: by the contract above.
        unsafe {
            match (self, target) {
                (Self::Nothing, _) => Ok(()),
                _ if dst.layout.count == 0 => Ok(()),
                (Self::Fill(value), None) => {
                    dst.layout
                        .blocks(dst.data(), &dst.layout, dst.data(), value.bytes().len())
                        .for_each(|block| cpu::fill(block, value.bytes()));
                    Ok(())
                }
                (Self::Fill(value), Some(target)) => {
                    let calls = |block| transfer::calls_to_fill(block, value.bytes());
                    in_blocks(target, dst, dst, waiter, calls, |block, before| {
                        transfer::fill(target.stream, block, value.bytes(), before)
                    })
                }
                (Self::Write(src), _) => from_host(target, dst, src.data(), &dst.layout.packed(), waiter),
                (Self::Copy(Path::OnHost | Path::Upload), _) => {
                    from_host(target, dst, reads[0].data(), &reads[0].layout, waiter)
                }
                (Self::Copy(Path::Download), _) => {
                    read::download(on_device(), reads[0].source(), reads[0].storage.memory, dst.data(), waiter)
                }
                (Self::Copy(Path::Peer(peer)), _) => {
                    transfer::copy_from_peer(on_device().stream, dst.data(), reads[0].source(), peer)
                }
                (Self::Copy(Path::OnDevice), _) => {
                    let target = on_device();
                    in_blocks(target, dst, reads[0], waiter, transfer::calls_to_copy, |block, before| {
                        transfer::copy(target.stream, block, before)
                    })
                }
            }
        }
    }
}

/// # Safety
/// `src` is host memory laid out as `layout`, and it is the turn of an op that writes `dst`. Unless `dst` is on the
/// host too, both are contiguous.
unsafe fn from_host(
    target: Option<TargetStream>,
    dst: &View,
    src: *const u8,
    layout: &Layout,
    waiter: &mut Waiter,
) -> Result<()> {
    let source = Source { data: src.cast(), bytes: dst.source().bytes };
    if let Some(target) = target.filter(|_| !dst.is_on_host() && source.bytes <= INLINE_UPLOAD_BYTES) {
        return Feed::with(target, Timing::Now, |feed| {
            feed.admit(read::places_of_upload(source.bytes), waiter)?;
            // SAFETY: by the contract above.
            unsafe { transfer::copy_from_host(target.stream, dst.data(), source) }
        });
    }
    // Wait for the stream before writing anything, so that a timeout leaves `dst` untouched.
    target.map_or(Ok(()), |target| target.barrier(waiter))?;
    // SAFETY: by the contract above, and the device has finished with both.
    unsafe {
        if let Some(target) = target.filter(|_| !dst.is_on_host()) {
            return read::upload(target, dst.data(), source, waiter).inspect_err(|error| stop_half_way(dst, error));
        }
        dst.layout.blocks(dst.data(), layout, src, dst.dtype().size()).for_each(|block| cpu::copy(block));
    }
    Ok(())
}

/// Enqueues a transfer of any number of driver calls, without filling the launch queue.
fn in_blocks(
    target: TargetStream,
    dst: &View,
    src: &View,
    waiter: &mut Waiter,
    calls_of: impl Fn(Block) -> usize,
    enqueue: impl Fn(Block, transfer::BeforeCall) -> Result<()>,
) -> Result<()> {
    let mut blocks = dst.layout.blocks(dst.data(), &src.layout, src.data(), dst.dtype().size());
    Feed::with(target, Timing::Now, |feed| {
        let all_fit = feed.admit_all(blocks.clone().map(calls_of).sum::<usize>() as u64, waiter)?;
        let before_call = &mut || if all_fit { Ok(()) } else { feed.admit(1, waiter) };
        blocks.try_for_each(|block| enqueue(block, before_call)).inspect_err(|error| stop_half_way(dst, error))
    })
}

fn stop_half_way(dst: &View, error: &Error) {
    dst.storage.poison(&error!(FVM_ERR_OP_FAILED, "a copy to this tensor stopped half way: {}", error.message()));
}
