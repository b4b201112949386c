//! A typed, strided view of a storage: the part of a tensor that instructions see.

use std::ops::Range;
use std::sync::Arc;

use super::layout::Layout;
use super::storage::Storage;
use crate::device::{Device, FVM_DEVICE_CUDA, Source};
use crate::error::{Error, Result, can_fall_back};
use crate::scalar::DType;
use crate::vm::order::callback::TensorInfo;
use crate::vm::order::core::Core;
use crate::vm::order::timeline::Timeline;

/// A view never changes. It starts with its description, so a pointer to a view is also a pointer to a [`TensorInfo`].
#[repr(C)]
pub struct View {
    /// Its shape and strides point into the layout's vectors, whose elements stay where they are if the view moves.
    info: TensorInfo,
    pub storage: Arc<Storage>,
    /// Whether writing the whole view writes the whole storage.
    pub covers_storage: bool,
    pub layout: Layout,
}

// SAFETY: the description points into the view's own layout and storage.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

pub fn device_of(timeline: &Timeline) -> Device {
    timeline.native().map_or(Device::CPU, |native| Device { r#type: FVM_DEVICE_CUDA, id: native.context.ordinal })
}

impl View {
    /// # Safety
    /// From `data` on, the layout reaches only bytes of the storage.
    pub unsafe fn new(storage: Arc<Storage>, data: *mut u8, dtype: DType, layout: Layout) -> Self {
        let (shape, strides, ndim) = (layout.shape.as_ptr(), layout.strides.as_ptr(), layout.shape.len() as i32);
        let device = device_of(&storage.home);
        let info = TensorInfo { data: data.cast(), device, ndim, dtype, shape, strides, byte_offset: 0 };
        let covers_storage = layout.reach(data, dtype.size()) == storage.bytes && layout.is_dense();
        Self { info, storage, covers_storage, layout }
    }

    /// Another view of the same storage, whose first element is `offset` elements from this one's.
    pub fn view(&self, layout: Layout, offset: i64) -> Result<Self> {
        let size = self.dtype().size() as i128;
        let index_of = |address: *mut u8| (address.addr() as i128 - self.data().addr() as i128) / size;
        let (first, end) = (index_of(self.storage.bytes.start), index_of(self.storage.bytes.end));
        let [from, to] = [layout.extent.start, layout.extent.end].map(|reach| i128::from(offset) + reach as i128);
        let (shape, strides) = (&layout.shape, &layout.strides);
        ensure!(
            first <= from && to <= end,
            FVM_ERR_INVALID_ARGUMENT,
            "the view is out of bounds: shape {shape:?} with strides {strides:?} at offset {offset} reaches elements {from}..{to}, and the storage has {first}..{end}"
        );
        let data = self.data().wrapping_offset(offset as isize * size as isize);
        // SAFETY: the bounds were just checked.
        Ok(unsafe { Self::new(self.storage.clone(), data, self.dtype(), layout) })
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.info.dtype
    }

    #[inline]
    pub fn data(&self) -> *mut u8 {
        self.info.data.cast()
    }

    /// The bytes of a contiguous view.
    #[inline]
    pub fn source(&self) -> Source {
        Source { data: self.info.data, bytes: self.layout.count * self.dtype().size() }
    }

    pub fn is_on_host(&self) -> bool {
        self.storage.memory.is_on_host()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let [ours, theirs]: [Range<_>; 2] =
            [self, other].map(|view| view.layout.reach(view.data(), view.dtype().size()));
        ours.start < theirs.end && theirs.start < ours.end
    }

    pub fn check_size(&self, bytes: usize) -> Result<()> {
        let (own, shape, dtype) = (self.source().bytes, &self.layout.shape, self.dtype());
        ensure!(
            bytes == own,
            FVM_ERR_INVALID_ARGUMENT,
            "`bytes` is {bytes}, but a {dtype} tensor of shape {shape:?} has {own} bytes"
        );
        Ok(())
    }

    /// Refuses a view whose one value cannot be read as `to`.
    #[inline]
    pub fn check_item(&self, to: DType) -> Result<()> {
        let (count, shape) = (self.layout.count, &self.layout.shape);
        ensure!(
            count == 1,
            FVM_ERR_NOT_SCALAR,
            "a tensor of shape {shape:?} has {count} elements, not one: take a view of one element, or use fvm_tensor_read"
        );
        if to == self.dtype() { Ok(()) } else { self.dtype().check_conversion(to) }
    }

    #[inline]
    pub fn check_vm(&self, core: &Core) -> Result<()> {
        ensure!(
            self.storage.home.core.id() == core.id(),
            FVM_ERR_INVALID_ARGUMENT,
            "a tensor belongs to another VM: all the streams and tensors of one call must belong to the same VM"
        );
        Ok(())
    }

    /// The error to report for a read of `views` that failed with `error`, perhaps before it looked for poison. A caller
    /// must not be told to copy a poisoned tensor itself.
    #[cold]
    pub fn read_failure(views: &[&Self], error: Error) -> Error {
        Self::check_poison(views).err().filter(|_| can_fall_back(error.status())).unwrap_or(error)
    }

    /// Fails if any of the views is poisoned. Call this during the turn of an instruction that uses them.
    #[inline]
    pub fn check_poison(views: &[&Self]) -> Result<()> {
        views.iter().try_for_each(|view| view.storage.check_poison())
    }
}
