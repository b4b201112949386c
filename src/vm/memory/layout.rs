//! Shapes and strides: checking them, and cutting a strided copy into few blocks.

use std::cmp::Reverse;
use std::ops::Range;

use crate::device::Block;
use crate::error::Result;

/// The largest number of dimensions of a tensor.
pub const FVM_MAX_DIMS: usize = 64;

/// The limit is low enough that no offset overflows, even when it is counted in bytes.
const MAX_ELEMENTS: i64 = 1 << 58;

pub struct Layout {
    pub shape: Vec<i64>,
    /// In elements.
    pub strides: Vec<i64>,
    pub count: usize,
    /// The range of offsets that the layout reaches, counted in elements from its first element.
    pub extent: Range<isize>,
}

/// A dimension of a copy: its length, and its strides in `dst` and in `src`.
#[derive(Clone, Copy)]
struct Dim {
    length: isize,
    dst: isize,
    src: isize,
}

impl Layout {
    /// Checks a shape and its strides. Without strides, the layout is contiguous.
    pub fn new(shape: &[i64], strides: Option<&[i64]>) -> Result<Self> {
        ensure!(
            shape.iter().all(|&length| length >= 0),
            FVM_ERR_INVALID_ARGUMENT,
            "the shape {shape:?} has a negative length"
        );
        let fits = |elements: &i64| *elements <= MAX_ELEMENTS;
        let mut contiguous = vec![0; shape.len()];
        let product = shape.iter().zip(&mut contiguous).rev().try_fold(1i64, |inner, (&length, stride)| {
            *stride = inner;
            inner.checked_mul(length.max(1)).filter(fits)
        });
        let product =
            product.ok_or_else(|| error!(FVM_ERR_INVALID_ARGUMENT, "the shape {shape:?} has too many elements"))?;
        let strides = strides.map_or(contiguous, Vec::from);
        if shape.contains(&0) {
            return Ok(Self { shape: shape.into(), strides, count: 0, extent: 0..0 });
        }
        let extent = shape.iter().zip(&strides).try_fold(0..1, |Range { start, end }: Range<i64>, (length, stride)| {
            let reach = stride.checked_mul(length - 1).filter(|reach| reach.unsigned_abs() <= MAX_ELEMENTS as u64)?;
            Some(start + reach.min(0)..end + reach.max(0)).filter(|extent| fits(&(extent.end - extent.start)))
        });
        let extent = extent.ok_or_else(|| {
            let strides = &strides;
            error!(FVM_ERR_INVALID_ARGUMENT, "the strides {strides:?} reach too far for the shape {shape:?}")
        })?;
        Ok(Self {
            shape: shape.into(),
            strides,
            count: product as usize,
            extent: extent.start as isize..extent.end as isize,
        })
    }

    pub fn packed(&self) -> Self {
        Self::new(&self.shape, None).expect("the shape was checked")
    }

    /// The addresses from its lowest element to the end of its highest, if the first is at `data`.
    pub fn reach(&self, data: *mut u8, size: usize) -> Range<*mut u8> {
        let at = |element: isize| data.wrapping_offset(element * size as isize);
        at(self.extent.start)..at(self.extent.end)
    }

    /// The length and the stride of each dimension that is longer than one.
    fn steps(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> {
        self.shape
            .iter()
            .copied()
            .zip(self.strides.iter().copied())
            .filter(|&(length, _)| length > 1 && self.count != 0)
    }

    pub fn is_contiguous(&self) -> bool {
        is_packed(self.steps().rev())
    }

    /// Whether it reaches every element of its extent.
    pub fn is_dense(&self) -> bool {
        is_packed(self.steps_by_stride().into_iter().filter(|&(_, stride)| stride != 0))
    }

    /// Whether a stride of zero puts several elements at one address.
    pub fn is_broadcast(&self) -> bool {
        self.steps().any(|(_, stride)| stride == 0)
    }

    /// A lower bound on how many elements share their address with another. Dimensions with a stride of zero are not
    /// counted.
    pub fn repeats(&self) -> usize {
        let distinct: i64 = self.steps().filter(|&(_, stride)| stride != 0).map(|(length, _)| length).product();
        (distinct as usize).min(self.count).saturating_sub(self.extent.len())
    }

    fn steps_by_stride(&self) -> Vec<(i64, i64)> {
        let mut steps: Vec<_> = self.steps().map(|(length, stride)| (length, stride.abs())).collect();
        steps.sort_by_key(|&(_, stride)| stride);
        steps
    }

    /// Cuts the copy of `src`, laid out as `from`, to `dst`, laid out as `self`, into blocks. The shapes are equal, and
    /// an element has `size` bytes. Each block's `dst_pitch` is positive or, for one row, zero.
    pub fn blocks(
        &self,
        mut dst: *mut u8,
        from: &Self,
        mut src: *const u8,
        size: usize,
    ) -> impl Iterator<Item = Block> + Clone + use<> {
        let bytes = |elements: i64| elements as isize * size as isize;
        let mut dims = Vec::new();
        for ((length, dst_stride), (_, src_stride)) in
            self.steps().zip(from.steps()).filter(|((_, stride), _)| *stride != 0)
        {
            let mut dim = Dim { length: length as isize, dst: bytes(dst_stride), src: bytes(src_stride) };
            if dim.dst < 0 {
                // Copy this dimension from its other end, so that the destination's stride is positive.
                dst = dst.wrapping_offset(dim.dst * (dim.length - 1));
                src = src.wrapping_offset(dim.src * (dim.length - 1));
                (dim.dst, dim.src) = (-dim.dst, -dim.src);
            }
            dims.push(dim);
        }
        dims.sort_by_key(|dim| dim.dst);
        // Treat the bytes of an element as the innermost dimension. Then merge each dimension into the one inside it
        // wherever the two are contiguous.
        dims.insert(0, Dim { length: size as isize, dst: 1, src: 1 });
        dims.dedup_by(|outer, inner| {
            let joins = outer.dst == inner.dst * inner.length && outer.src == inner.src * inner.length;
            inner.length *= if joins { outer.length } else { 1 };
            joins
        });
        let width = dims.remove(0).length as usize;
        // Each block takes a driver call, so the longest dimension becomes the rows of a block.
        dims.sort_by_key(|dim| Reverse(dim.length));
        let rows = if dims.is_empty() { Dim { length: 1, dst: 0, src: 0 } } else { dims.remove(0) };
        let first = Block { dst, src, width, height: rows.length as usize, dst_pitch: rows.dst, src_pitch: rows.src };
        let count = if self.count == 0 { 0 } else { dims.iter().map(|dim| dim.length).product() };
        (0..count).map(move |mut index: isize| {
            dims.iter().fold(first, |block, dim| {
                let step = index % dim.length;
                index /= dim.length;
                Block {
                    dst: block.dst.wrapping_offset(step * dim.dst),
                    src: block.src.wrapping_offset(step * dim.src),
                    ..block
                }
            })
        })
    }
}

/// Whether these lengths and strides, innermost first, leave no gap.
fn is_packed(mut steps: impl Iterator<Item = (i64, i64)>) -> bool {
    steps.try_fold(1, |inner, (length, stride)| (stride == inner).then(|| inner * length)).is_some()
}

#[cfg(test)]
mod tests;
