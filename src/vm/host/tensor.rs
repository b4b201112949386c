//! The tensor behind an `fvm_tensor` handle: creating, wrapping, viewing, reading and releasing it.

use std::ops::Deref;
use std::sync::Arc;
use std::{mem, ptr, slice};

use super::machine::Vm;
use super::stream::Stream;
use crate::config::Settings;
use crate::device::cuda::Locator;
use crate::device::{Memory, Source};
use crate::error::{FVM_ERR_OUT_OF_MEMORY, Result};
use crate::scalar::{DType, Scalar};
use crate::trace;
use crate::vm::exec::nested::wait_for_enclosing_ops;
use crate::vm::exec::op::Effect;
use crate::vm::memory::layout::Layout;
use crate::vm::memory::storage::{Deleter, Storage};
use crate::vm::memory::transfer::Transfer;
use crate::vm::memory::view::View;
use crate::vm::order::callback;
use crate::vm::read::fetch;
use crate::wait::Waiter;

#[repr(C)]
pub struct Tensor {
    /// This field is dropped first, because its storage may be freed on the stream.
    view: View,
    pub(super) stream: Arc<Stream>,
}

impl Deref for Tensor {
    type Target = View;

    #[inline]
    fn deref(&self) -> &View {
        &self.view
    }
}

impl Tensor {
    #[inline]
    pub fn views<'a>(tensors: &'a [&'a Self]) -> &'a [&'a View] {
        // SAFETY: a tensor starts with its view.
        unsafe { slice::from_raw_parts(tensors.as_ptr().cast(), tensors.len()) }
    }

    pub fn create(stream: &Arc<Stream>, dtype: DType, layout: Layout) -> Result<Handle> {
        Self::create_with(stream, dtype, layout, &mut Waiter::new(&stream.vm.core.settings))
    }

    pub(super) fn create_with(
        stream: &Arc<Stream>,
        dtype: DType,
        layout: Layout,
        waiter: &mut Waiter,
    ) -> Result<Handle> {
        stream.vm.core.check_open()?;
        assert!(layout.is_contiguous());
        let (bytes, scalars) =
            (layout.count * dtype.check()?.size(), stream.scalars.as_ref().filter(|_| layout.count == 1));
        let storage = loop {
            let outcome = Storage::allocate(stream.timeline(), bytes, scalars);
            let exhausted = outcome.as_ref().is_err_and(|error| error.status() == FVM_ERR_OUT_OF_MEMORY);
            // A caller that runs ahead of its worker may have released memory that is not freed yet. So wait for such
            // memory before reporting that there is none.
            let may_wait = exhausted && stream.timeline().events.is_some() && !callback::is_running();
            if !may_wait || !stream.vm.graveyard.wait_for_device_memory(waiter)? {
                break outcome?;
            }
        };
        let data = storage.bytes.start;
        // SAFETY: the layout is contiguous, and the storage has its size.
        Self::first_write(stream, unsafe { View::new(storage, data, dtype, layout) }, "allocate", waiter)
    }

    /// # Safety
    /// The memory is valid until the deleter runs. On CUDA that is checked as far as it can be.
    pub unsafe fn wrap(
        stream: &Arc<Stream>,
        data: *mut u8,
        dtype: DType,
        layout: Layout,
        deleter: Option<Deleter>,
        read_only: bool,
    ) -> Result<Handle> {
        stream.vm.core.check_open()?;
        let (bytes, shape, strides) = (layout.reach(data, dtype.check()?.size()), &layout.shape, &layout.strides);
        ensure!(
            layout.count == 0 || !data.is_null(),
            FVM_ERR_INVALID_ARGUMENT,
            "`data` is null, but the shape {shape:?} has elements"
        );
        ensure!(
            bytes.start <= bytes.end,
            FVM_ERR_INVALID_ARGUMENT,
            "the strides {strides:?} reach outside the address space"
        );
        let source = Source { data: bytes.start.cast(), bytes: bytes.end.addr() - bytes.start.addr() };
        let memory = match stream.timeline().native() {
            None => Memory::Host,
            Some(native) => native.enter().and_then(|_current| Locator::new(native.context).locate(source))?,
        };
        // SAFETY: by the contract above, and the storage is just what the layout reaches.
        let view =
            unsafe { View::new(Storage::borrow(stream.timeline(), bytes, memory, read_only), data, dtype, layout) };
        let waiter = &mut Waiter::new(&stream.vm.core.settings);
        let tensor = Self::first_write(stream, view, "wrap", waiter)?;
        // Publish the storage only now, so that the ordering op above never waits for the uses of another tensor of the
        // same memory.
        tensor.storage.publish_wrapped();
        // A callback may give the tensor to a helper thread, which could not tell what to wait for.
        wait_for_enclosing_ops(&[&tensor], false, waiter)?;
        deleter.into_iter().for_each(|deleter| tensor.storage.set_deleter(deleter));
        Ok(tensor)
    }

    /// On CUDA, orders every later use of the tensor behind what is on the native stream now. That is the allocation,
    /// or the host's own writes.
    fn first_write(stream: &Arc<Stream>, view: View, name: &str, waiter: &mut Waiter) -> Result<Handle> {
        let tensor = Handle::new(view, stream);
        if tensor.storage.memory != Memory::Host {
            // SAFETY: that transfer suits any view.
            unsafe { stream.submit_builtin(name, Transfer::Nothing, None, &tensor, Effect::Orders, waiter)? };
        }
        Ok(tensor)
    }

    pub fn view(&self, layout: Layout, offset: i64) -> Result<Handle> {
        self.stream.vm.core.check_open()?;
        Ok(Handle::new(self.view.view(layout, offset)?, &self.stream))
    }

    /// Call before the host learns the tensor's address, since it could then wrap the same memory again.
    #[inline]
    pub fn publish(&self) {
        if self.stream.vm.core.origin.is_here() {
            self.storage.publish();
        }
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.stream.vm.core.settings
    }

    #[inline(always)]
    pub(super) fn check_reader(&self) -> Result<()> {
        self.stream.vm.core.check_origin()?;
        self.stream.vm.core.may_wait("a read")
    }

    /// `fvm_tensor_item`.
    #[inline]
    pub fn item(&self, to: DType, settings: &Settings) -> Result<Scalar> {
        let _range = trace::range("item");
        self.check_reader()?;
        self.check_item(to)?;
        // SAFETY: it is a tensor's view, and has just been found to have one element.
        let value = unsafe { fetch::value(&self.stream.lanes, self, &mut Waiter::new(settings)) };
        value.map_err(|error| View::read_failure(&[self], error))?.convert(self.dtype(), to)
    }
}

/// Owns a tensor. Instructions point to the tensor's view, so the tensor is in an `Arc`, which unlike a `Box` may be
/// moved while such pointers exist. Dropping a handle puts the tensor in the graveyard, and runs no deleter.
pub struct Handle(Option<Arc<Tensor>>);

impl Handle {
    fn new(view: View, stream: &Arc<Stream>) -> Self {
        Self(Some(Arc::new(Tensor { view, stream: stream.clone() })))
    }

    fn bury_in(&mut self, vm: &Vm) {
        if let Some(tensor) = self.0.take() {
            vm.graveyard.bury(tensor.storage.needs(), tensor.storage.dropping(), tensor);
        }
    }

    pub fn into_raw(mut self) -> *const Tensor {
        self.0.take().map_or(ptr::null(), Arc::into_raw)
    }

    /// Releases the tensor. This may run the host's deleters.
    ///
    /// # Safety
    /// `raw` came from [`Self::into_raw`], and is not used again.
    pub unsafe fn release(raw: *const Tensor) {
        // SAFETY: by the contract above.
        let mut tensor = Self(Some(unsafe { Arc::from_raw(raw) }));
        if !tensor.stream.vm.core.origin.is_here() {
            return mem::forget(tensor);
        }
        let (vm, timeline) = (tensor.stream.vm.clone(), tensor.stream.timeline().id);
        tensor.bury_in(&vm);
        vm.sweep_some(timeline);
    }
}

impl Deref for Handle {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        self.0.as_ref().expect("it has not been given up")
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(vm) = self.0.as_ref().map(|tensor| tensor.stream.vm.clone()) {
            self.bury_in(&vm);
        }
    }
}
