//! The values of many tensors, now or later: one read for each of their home streams.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::item::TensorRead;
use super::stream::Stream;
use super::tensor::Tensor;
use crate::error::Result;
use crate::read::{self, Producer, Reading, Timing};
use crate::scalar::{DType, Scalar};
use crate::trace;
use crate::wait::{Subject, Waiter};

/// A batch of this many allocates nothing.
const FEW: usize = 4;

pub struct Items {
    /// Those whose values have not been converted yet.
    parts: SmallVec<[Part; 1]>,
    values: SmallVec<[Scalar; FEW]>,
}

struct Part {
    read: TensorRead<'static>,
    /// For each of the read's sources: its place in the batch, its type, and the type asked for.
    members: SmallVec<[(usize, DType, DType); FEW]>,
}

impl Items {
    /// No `dtypes` means each tensor's own.
    pub fn start(tensors: &[&Tensor], dtypes: Option<&[DType]>, timing: Timing, waiter: &mut Waiter) -> Result<Self> {
        let _range = trace::range("items");
        let own = |index: usize| tensors[index].info.dtype;
        let asked = |index: usize| dtypes.map_or(own(index), |dtypes| dtypes[index]);
        let mut items = Self { parts: SmallVec::new(), values: smallvec![Scalar::default(); tensors.len()] };
        let Some(first) = tensors.first() else { return Ok(items) };
        first.check_reader()?;
        let mut one_part = true;
        for (index, tensor) in tensors.iter().enumerate() {
            let checked = tensor.check_vm(&first.home().vm).and_then(|()| tensor.check_item(asked(index)));
            blame(index, checked.and_then(|()| read::check_timing(timing, tensor.storage.memory)))?;
            one_part &= Arc::ptr_eq(tensor.home(), first.home());
        }
        let member = |index: usize| (index, own(index), asked(index));
        if one_part {
            let read = TensorRead::start(first.home(), tensors, timing, waiter)?.into_owned();
            items.parts.push(Part { read, members: (0..tensors.len()).map(member).collect() });
            return Ok(items);
        }
        let mut rest: Vec<_> = (0..tensors.len()).collect();
        rest.sort_by_key(|&index| Arc::as_ptr(tensors[index].home()));
        for group in rest.chunk_by(|&a, &b| Arc::ptr_eq(tensors[a].home(), tensors[b].home())) {
            let together: Vec<_> = group.iter().map(|&index| tensors[index]).collect();
            let read = TensorRead::start(together[0].home(), &together, timing, waiter)?.into_owned();
            items.parts.push(Part { read, members: group.iter().copied().map(member).collect() });
        }
        Ok(items)
    }

    pub fn producer(&self) -> Box<dyn Producer> {
        Box::new(Streams(self.parts.iter().map(|part| Arc::clone(&part.read.stream)).collect()))
    }

    /// Once they have arrived.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.values.iter().map(Scalar::bytes)
    }

    /// Converts each part for which `arrived` holds, and stops at the first for which it does not.
    fn collect(&mut self, mut arrived: impl FnMut(&mut TensorRead<'static>) -> Result<bool>) -> Result<bool> {
        while let Some(Part { read, members }) = self.parts.last_mut() {
            if !arrived(read)? {
                return Ok(false);
            }
            for (bytes, &(index, from, to)) in read.read.values().zip(&*members) {
                self.values[index] = blame(index, Scalar::new(bytes).convert(from, to))?;
            }
            self.parts.pop();
        }
        Ok(true)
    }
}

impl Reading for Items {
    fn test(&mut self) -> Result<bool> {
        self.collect(TensorRead::test)
    }

    fn wait(&mut self, waiter: &mut Waiter) -> Result<()> {
        self.collect(|read| read.wait(waiter).map(|()| true)).map(drop)
    }
}

struct Streams(SmallVec<[Arc<Stream>; 1]>);

impl Subject for Streams {
    fn progress(&self) -> u64 {
        self.0.iter().map(|stream| stream.progress()).sum()
    }

    fn describe(&self) -> String {
        self.0.iter().map(|stream| stream.describe()).collect::<Vec<_>>().join("; and for ")
    }
}

impl Producer for Streams {
    fn may_wait(&self) -> Result<()> {
        self.0.first().map_or(Ok(()), |stream| stream.vm.may_wait("fvm_pending_wait"))
    }
}

#[inline]
fn blame<T>(index: usize, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| error.about(format_args!("`tensors[{index}]`")))
}
