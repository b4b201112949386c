//! Filling, writing, copying and reading whole tensors.
//!
//! What no single transfer can do goes through a contiguous temporary, as two or three ops.

use super::tensor::{Handle, Tensor};
use crate::config::Settings;
use crate::device::Memory;
use crate::device::cpu::Buffer;
use crate::error::Result;
use crate::scalar::Scalar;
use crate::trace;
use crate::vm::exec::op::Effect;
use crate::vm::memory::transfer::{Path, Transfer};
use crate::vm::read::fetch;
use crate::wait::Waiter;

/// A contiguous temporary.
fn like(tensor: &Tensor, waiter: &mut Waiter) -> Result<Handle> {
    Tensor::create_with(&tensor.stream, tensor.dtype(), tensor.layout.packed(), waiter)
}

fn copy_of(tensor: &Tensor, waiter: &mut Waiter) -> Result<Handle> {
    let copy = like(tensor, waiter)?;
    submit_copy(&copy, tensor, Effect::Stages, waiter).map(|()| copy)
}

pub fn fill(dst: &Tensor, value: &[u8]) -> Result<()> {
    let (dtype, bytes, size) = (dst.dtype(), value.len(), dst.dtype().size());
    ensure!(bytes == size, FVM_ERR_INVALID_ARGUMENT, "`bytes` is {bytes}, but a {dtype} value has {size}");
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
        if dst.is_on_host() || dst.layout.is_contiguous() {
            return write_directly(dst, Effect::Overwrites, waiter);
        }
        let packed = like(dst, waiter)?;
        write_directly(&packed, Effect::Stages, waiter)?;
        submit_copy(dst, &packed, Effect::Overwrites, waiter)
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
        submit_copy(dst, src, Effect::Overwrites, waiter)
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
    let packed = (!src.layout.is_contiguous()).then(|| copy_of(src, waiter)).transpose()?;
    // SAFETY: by the contract above, and the size is the tensor's.
    unsafe { fetch::bytes(&src.stream.lanes, packed.as_deref().unwrap_or(src), out, waiter) }
}

fn submit_copy(dst: &Tensor, src: &Tensor, effect: Effect, waiter: &mut Waiter) -> Result<()> {
    assert!(dst.dtype() == src.dtype() && dst.layout.shape == src.layout.shape);
    let path = Path::between(dst, src);
    let linear = matches!(path, Path::Upload | Path::Download | Path::Peer(_));
    if dst.overlaps(src) || (linear && !src.layout.is_contiguous()) {
        return submit_copy(dst, &*copy_of(src, waiter)?, effect, waiter);
    }
    if linear && !dst.layout.is_contiguous() {
        let packed = like(dst, waiter)?;
        submit_copy(&packed, src, Effect::Stages, waiter)?;
        return submit_copy(dst, &packed, effect, waiter);
    }
    let on = if dst.storage.memory == Memory::Host && src.storage.memory != Memory::Host { src } else { dst };
    // SAFETY: the path was chosen for these tensors, which are alike, and contiguous if it needs that.
    unsafe { on.stream.submit_builtin("copy", Transfer::Copy(path), Some(src), dst, effect, waiter) }
}

fn check_destination(dst: &Tensor) -> Result<()> {
    let strides = &dst.layout.strides;
    ensure!(
        !dst.layout.is_broadcast(),
        FVM_ERR_INVALID_ARGUMENT,
        "cannot write through the strides {strides:?}: a stride of zero puts several values in one place"
    );
    Ok(())
}
