//! Tensors: made, wrapped, viewed and released.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, OnceLock};

use super::graveyard::Remains;
use super::handle::StreamHandle;
use super::layout::Layout;
use super::machine::Vm;
use super::op::{self, Effect};
use super::storage::{Deleter, Owner, Storage};
use super::stream::{Ownership, Stream};
use crate::config::Settings;
use crate::device::cpu::Buffer;
use crate::device::cuda::{self, Locator};
use crate::device::{Device, Memory, Source};
use crate::error::{FVM_ERR_OUT_OF_MEMORY, Result};
use crate::scalar::DType;
use crate::wait::Waiter;

/// A tensor's description, laid out as DLPack's `DLTensor`.
#[repr(C)]
pub struct TensorInfo {
    /// The first element.
    pub data: *mut c_void,
    pub device: Device,
    pub ndim: i32,
    pub dtype: DType,
    pub shape: *const i64,
    /// In elements. Never null.
    pub strides: *const i64,
    /// Always 0.
    pub byte_offset: u64,
}

/// Never changes, and never moves while an instruction may point to it. A pointer to it is one to its description.
#[repr(C)]
pub struct Tensor {
    pub(super) info: TensorInfo,
    pub(super) storage: Arc<Storage>,
    /// Whether writing all of it writes all of its storage.
    pub(super) covers_storage: bool,
    pub(super) layout: Layout,
}

// SAFETY: the description points into the tensor's own layout and storage.
unsafe impl Send for Tensor {}
// SAFETY: as above.
unsafe impl Sync for Tensor {}

impl Tensor {
    fn new(storage: Arc<Storage>, data: *mut u8, dtype: DType, layout: Layout) -> Box<Self> {
        let info = TensorInfo {
            data: data.cast(),
            device: storage.home.device(),
            ndim: layout.shape.len() as i32,
            dtype,
            shape: layout.shape.as_ptr(),
            strides: layout.strides.as_ptr(),
            byte_offset: 0,
        };
        let covers_storage = reach(data, dtype, &layout) == storage.bytes && layout.is_dense();
        Box::new(Self { info, storage, covers_storage, layout })
    }

    pub fn create(home: &Arc<StreamHandle>, dtype: DType, layout: Layout) -> Result<Box<Self>> {
        Self::create_with(home, dtype, layout, &mut Waiter::new(&home.vm.settings))
    }

    pub(super) fn create_with(
        home: &Arc<StreamHandle>,
        dtype: DType,
        layout: Layout,
        waiter: &mut Waiter,
    ) -> Result<Box<Self>> {
        home.vm.check_open()?;
        let bytes = layout.count * dtype.check()?.size();
        let (data, memory, owner) = match home.stream.native() {
            None => Buffer::new(bytes).map(|buffer| (buffer.data(), Memory::Host, Owner::Heap(buffer)))?,
            Some(native) => allocate(&home.stream, native, layout.count, bytes, waiter)
                .map(|(data, owner)| (data, Memory::Device, owner))?,
        };
        let storage = Storage::new(home, reach(data, dtype, &layout), memory, owner, false);
        Self::new(storage, data, dtype, layout).first_write(b"allocate", waiter)
    }

    /// # Safety
    /// On the CPU, the memory is valid until the deleter runs. On CUDA that is checked as far as it can be.
    pub unsafe fn wrap(
        home: &Arc<StreamHandle>,
        data: *mut u8,
        dtype: DType,
        layout: Layout,
        deleter: Option<Deleter>,
        read_only: bool,
    ) -> Result<Box<Self>> {
        home.vm.check_open()?;
        let bytes = reach(data, dtype.check()?, &layout);
        ensure!(
            layout.count == 0 || !data.is_null(),
            FVM_ERR_INVALID_ARGUMENT,
            "`data` is null, but the shape {:?} has elements",
            layout.shape
        );
        ensure!(
            bytes.start <= bytes.end,
            FVM_ERR_INVALID_ARGUMENT,
            "the strides {:?} reach outside the address space",
            layout.strides
        );
        let memory = match home.stream.native() {
            None => Memory::Host,
            Some(native) => {
                let _current = native.enter()?;
                Locator::new(native.context)
                    .locate(Source { data: bytes.start.cast(), bytes: bytes.end.addr() - bytes.start.addr() })?
            }
        };
        let storage = Storage::new(home, bytes, memory, Owner::Host(OnceLock::new()), read_only);
        let tensor =
            Self::new(storage, data, dtype, layout).first_write(b"wrap", &mut Waiter::new(&home.vm.settings))?;
        if let (Owner::Host(place), Some(deleter)) = (&tensor.storage.owner, deleter) {
            place.get_or_init(|| deleter);
        }
        Ok(tensor)
    }

    /// On CUDA, orders every use behind what is on the native stream now: the allocation, or the host's own writes.
    fn first_write(self: Box<Self>, name: &[u8], waiter: &mut Waiter) -> Result<Box<Self>> {
        if self.storage.memory != Memory::Host {
            self.home().submit_builtin(name, None, &self, Effect::Overwrites, waiter, |_, _, _| Ok(()))?;
        }
        Ok(self)
    }

    pub fn view(&self, layout: Layout, offset: i64) -> Result<Box<Self>> {
        self.home().vm.check_open()?;
        let size = self.info.dtype.size() as i128;
        let index_of = |address: *mut u8| (address.addr() as i128 - self.data().addr() as i128) / size;
        let (first, end) = (index_of(self.storage.bytes.start), index_of(self.storage.bytes.end));
        let [from, to] = [layout.extent.start, layout.extent.end].map(|reach| i128::from(offset) + reach as i128);
        ensure!(
            first <= from && to <= end,
            FVM_ERR_INVALID_ARGUMENT,
            "the view is out of bounds: shape {:?} with strides {:?} at offset {offset} reaches elements {from}..{to}, and the storage has {first}..{end}",
            layout.shape,
            layout.strides
        );
        Ok(Self::new(
            self.storage.clone(),
            self.data().wrapping_offset(offset as isize * size as isize),
            self.info.dtype,
            layout,
        ))
    }

    pub fn release(self: Box<Self>) {
        if !self.home().vm.origin.is_here() {
            return std::mem::forget(self);
        }
        let stream = self.home().stream.clone();
        self.bury();
        stream.vm.graveyard.sweep_some(&stream);
    }

    /// Releases it without running any deleter.
    pub(super) fn bury(self: Box<Self>) {
        let vm = self.home().vm.clone();
        vm.graveyard.bury(self.storage.needs(), Remains::Tensor(self));
    }

    #[inline]
    pub(super) fn home(&self) -> &Arc<StreamHandle> {
        &self.storage.home
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.home().vm.settings
    }

    #[inline]
    pub(super) fn data(&self) -> *mut u8 {
        self.info.data.cast()
    }

    /// All of a contiguous tensor.
    #[inline]
    pub(super) fn source(&self) -> Source {
        Source { data: self.info.data, bytes: self.layout.count * self.info.dtype.size() }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|tensor| reach(tensor.data(), tensor.info.dtype, &tensor.layout));
        ours.start < theirs.end && theirs.start < ours.end
    }

    pub(super) fn check_size(&self, bytes: usize) -> Result<()> {
        let (own, shape, dtype) = (self.source().bytes, &self.layout.shape, self.info.dtype);
        ensure!(
            bytes == own,
            FVM_ERR_INVALID_ARGUMENT,
            "`bytes` is {bytes}, but a {dtype} tensor of shape {shape:?} has {own}"
        );
        Ok(())
    }

    #[inline]
    pub(super) fn check_vm(&self, vm: &Vm) -> Result<()> {
        ensure!(
            ptr::eq(&*self.home().vm, vm),
            FVM_ERR_INVALID_ARGUMENT,
            "a tensor belongs to another VM: one call takes the handles of one VM"
        );
        Ok(())
    }

    #[inline]
    pub(super) fn check_writable(&self) -> Result<()> {
        ensure!(
            !self.storage.read_only,
            FVM_ERR_INVALID_ARGUMENT,
            "a tensor that was imported read-only cannot be written: copy it first"
        );
        Ok(())
    }

    /// Call in the turn of an instruction that uses them.
    #[inline]
    pub(super) fn check_poison(tensors: &[&Self]) -> Result<()> {
        tensors.iter().try_for_each(|tensor| tensor.storage.check_poison())
    }
}

/// The addresses from a tensor's lowest element to the end of its highest.
fn reach(data: *mut u8, dtype: DType, layout: &Layout) -> Range<*mut u8> {
    let at = |element: isize| data.wrapping_offset(element * dtype.size() as isize);
    at(layout.extent.start)..at(layout.extent.end)
}

/// A caller that runs ahead of its worker holds released memory. So before giving up, this waits for that.
fn allocate(
    home: &Stream,
    native: &cuda::Stream,
    count: usize,
    bytes: usize,
    waiter: &mut Waiter,
) -> Result<(*mut u8, Owner)> {
    // An adopted stream may be gone by the time that its scalars would pass to others.
    let is_scalar = count == 1 && home.ownership == Ownership::Owned;
    let attempt = || {
        let _current = native.enter()?;
        if is_scalar && let Some(data) = home.scalars.take(native)? {
            return Ok((data, Owner::Scalar));
        }
        native.allocate(bytes.max(1)).map(|data| (data, Owner::Device))
    };
    loop {
        let outcome = attempt();
        let exhausted = outcome.as_ref().is_err_and(|error| error.status() == FVM_ERR_OUT_OF_MEMORY);
        if !exhausted || op::in_callback() || !home.vm.graveyard.wait_for_device_memory(waiter)? {
            return outcome;
        }
    }
}
