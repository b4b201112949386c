//! Filling, writing, copying and reading whole tensors.
//!
//! An operation that no single transfer can do, such as uploading into a strided view, goes through a contiguous
//! temporary. It then takes two or three ops.

use super::backlog::UNCOUNTED_BYTES;
use super::stream::Stream;
use super::tensor::{Handle, Tensor};
use crate::config::Settings;
use crate::device::Memory;
use crate::device::cpu::Buffer;
use crate::error::Result;
use crate::scalar::Scalar;
use crate::trace;
use crate::vm::exec::op::Effect;
use crate::vm::memory::transfer::{Path, Transfer};
use crate::vm::memory::view::View;
use crate::vm::read::fetch;
use crate::wait::Waiter;

/// Strides can put several elements of a view at one address. A view can be written only if its number of elements
/// exceeds the number of element positions that it spans by no more than this.
pub const FVM_MAX_OVERLAP: usize = 1048576;

/// Makes a contiguous temporary with the tensor's type and shape.
fn like(tensor: &Tensor, waiter: &mut Waiter) -> Result<Handle> {
    Tensor::create_with(&tensor.stream, tensor.dtype(), tensor.layout.packed(), waiter)
}

fn copy_of(tensor: &Tensor, waiter: &mut Waiter) -> Result<Handle> {
    let copy = like(tensor, waiter)?;
    submit_copy(&copy, tensor, Effect::Stages, waiter).map(|()| copy)
}

/// Waits until the stream's backlog has room for `bytes`, and then calls `submit`, which makes copies of that total
/// size. `written` picks a tensor from the result, and the bytes count against the backlog until that tensor's last
/// write has finished.
#[inline]
fn staging<T>(
    stream: &Stream,
    bytes: usize,
    waiter: &mut Waiter,
    submit: impl FnOnce(&mut Waiter) -> Result<T>,
    written: impl FnOnce(&T) -> &Tensor,
) -> Result<T> {
    if bytes <= UNCOUNTED_BYTES {
        return submit(waiter);
    }
    stream.backlog.make_room(stream.timeline(), bytes, waiter)?;
    stream.vm.graveyard.free_some(stream.timeline().id);
    let submitted = submit(waiter)?;
    let last_use = written(&submitted).storage.uses.unfinished_write(&stream.vm.core.step_even_if_closed()).cloned();
    last_use.into_iter().for_each(|last_use| stream.backlog.hold(last_use, bytes));
    Ok(submitted)
}

pub fn fill(dst: &Tensor, value: &[u8]) -> Result<()> {
    let (dtype, bytes, size) = (dst.dtype(), value.len(), dst.dtype().size());
    ensure!(bytes == size, FVM_ERR_INVALID_ARGUMENT, "`bytes` is {bytes}, but a {dtype} value has {size} bytes");
    check_overlap(dst)?;
    // SAFETY: the value is one of the tensor's elements.
    dst.stream.submitting(&[dst], |waiter| unsafe {
        dst.stream.submit_builtin("fill", Transfer::Fill(Scalar::new(value)), None, dst, Effect::Overwrites, waiter)
    })
}

pub fn write(dst: &Tensor, src: &[u8]) -> Result<()> {
    dst.check_size(src.len())?;
    dst.stream.submitting(&[dst], |waiter| {
        check_destination(dst)?;
        // SAFETY: the buffer has the tensor's size, and only one that is on the host or contiguous is given.
        let write_directly = |dst: &Tensor, effect, waiter: &mut Waiter| unsafe {
            dst.stream.submit_builtin("write", Transfer::Write(Buffer::copy_of(src)?), None, dst, effect, waiter)
        };
        let is_direct = dst.is_on_host() || dst.layout.is_contiguous();
        let submit = |waiter: &mut Waiter| {
            if is_direct {
                return write_directly(dst, Effect::Overwrites, waiter).map(|()| dst);
            }
            let packed = like(dst, waiter)?;
            write_directly(&packed, Effect::Stages, waiter)?;
            submit_copy(dst, &packed, Effect::Overwrites, waiter).map(|()| dst)
        };
        staging(&dst.stream, src.len() * if is_direct { 1 } else { 2 }, waiter, submit, |dst| dst).map(drop)
    })
}

pub fn copy(dst: &Tensor, src: &Tensor) -> Result<()> {
    let [(ours, our_shape), (theirs, their_shape)] = [dst, src].map(|tensor| (tensor.dtype(), &tensor.layout.shape));
    ensure!(
        (ours, our_shape) == (theirs, their_shape),
        FVM_ERR_INVALID_ARGUMENT,
        "cannot copy a {theirs} tensor of shape {their_shape:?} to a {ours} one of shape {our_shape:?}: type and shape must be equal"
    );
    dst.stream.submitting(&[dst], |waiter| {
        src.check_vm(&dst.stream.vm.core)?;
        check_destination(dst)?;
        let temporaries = usize::from(must_pack_source(dst, src)) + usize::from(must_pack_destination(dst, src));
        let submit = |waiter: &mut Waiter| submit_copy(dst, src, Effect::Overwrites, waiter).map(|()| dst);
        staging(&dst.stream, temporaries * dst.source().bytes, waiter, submit, |dst| dst).map(drop)
    })
}

/// `fvm_tensor_read`.
///
/// # Safety
/// `out` has room for `bytes`.
pub unsafe fn read(src: &Tensor, out: *mut u8, bytes: usize, settings: &Settings) -> Result<()> {
    let _range = trace::range("read");
    src.check_reader()?;
    src.check_size(bytes)?;
    let waiter = &mut Waiter::new(settings);
    // SAFETY: by the contract above, and the size is the tensor's.
    let fetch = |packed: &Tensor, waiter: &mut Waiter| unsafe { fetch::bytes(&src.stream.lanes, packed, out, waiter) };
    if src.layout.is_contiguous() {
        return fetch(src, waiter).map_err(|error| View::read_failure(&[src], error));
    }
    let fetched = staging(&src.stream, bytes, waiter, |waiter| copy_of(src, waiter), |packed| packed)
        .and_then(|packed| fetch(&packed, waiter));
    // Free the temporaries here, because a loop that only reads makes no other call that would.
    src.stream.vm.graveyard.free_some(src.stream.timeline().id);
    fetched.map_err(|error| View::read_failure(&[src], error))
}

fn needs_contiguous(dst: &Tensor, src: &Tensor) -> bool {
    matches!(Path::between(dst, src), Path::Upload | Path::Download | Path::Peer(_))
}

fn must_pack_source(dst: &Tensor, src: &Tensor) -> bool {
    dst.overlaps(src) || (needs_contiguous(dst, src) && !src.layout.is_contiguous())
}

fn must_pack_destination(dst: &Tensor, src: &Tensor) -> bool {
    needs_contiguous(dst, src) && !dst.layout.is_contiguous()
}

fn submit_copy(dst: &Tensor, src: &Tensor, effect: Effect, waiter: &mut Waiter) -> Result<()> {
    assert!(dst.dtype() == src.dtype() && dst.layout.shape == src.layout.shape);
    if must_pack_source(dst, src) {
        return submit_copy(dst, &*copy_of(src, waiter)?, effect, waiter);
    }
    if must_pack_destination(dst, src) {
        let packed = like(dst, waiter)?;
        submit_copy(&packed, src, Effect::Stages, waiter)?;
        return submit_copy(dst, &packed, effect, waiter);
    }
    let on = if dst.storage.memory == Memory::Host && src.storage.memory != Memory::Host { src } else { dst };
    // SAFETY: the path was chosen for these tensors, which are alike, and contiguous if it needs that.
    unsafe { on.stream.submit_builtin("copy", Transfer::Copy(Path::between(dst, src)), Some(src), dst, effect, waiter) }
}

fn check_destination(dst: &Tensor) -> Result<()> {
    let strides = &dst.layout.strides;
    ensure!(
        !dst.layout.is_broadcast(),
        FVM_ERR_INVALID_ARGUMENT,
        "cannot write through the strides {strides:?}: a stride of zero puts several values in one place"
    );
    check_overlap(dst)
}

/// Refuses a view whose elements overlap too often. A view of a small storage can have so many elements that writing
/// each of them would practically never end.
fn check_overlap(dst: &Tensor) -> Result<()> {
    let (shape, strides, repeats) = (&dst.layout.shape, &dst.layout.strides, dst.layout.repeats());
    ensure!(
        repeats <= FVM_MAX_OVERLAP,
        FVM_ERR_INVALID_ARGUMENT,
        "cannot write through the shape {shape:?} with the strides {strides:?}: at least {repeats} elements overlap others, and the limit is {FVM_MAX_OVERLAP}. Use a view that reaches each element once"
    );
    Ok(())
}
