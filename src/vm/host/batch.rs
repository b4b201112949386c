//! Reading the values of many tensors, now or later. The tensors are grouped by the stream that they were made on, and
//! each group is one read.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::tensor::Tensor;
use crate::error::Result;
use crate::read::{self, AwaitedStreams, Reading, Timing};
use crate::scalar::{DType, Scalar};
use crate::trace;
use crate::vm::memory::view::View;
use crate::vm::order::timeline::Timeline;
use crate::vm::read::fetch::Fetch;
use crate::wait::{Subject, Waiter};

/// A batch of up to this many tensors needs no heap allocation.
const FEW: usize = 4;

pub struct Items {
    /// The reads whose values have not been converted yet.
    parts: SmallVec<[Part; 1]>,
    values: SmallVec<[Scalar; FEW]>,
}

struct Part {
    fetch: Fetch<'static>,
    /// For each source of the read: its index in the batch, its own type, and the type that was asked for.
    members: SmallVec<[(usize, DType, DType); FEW]>,
}

impl Items {
    /// Starts the reads. Without `dtypes`, each value keeps its tensor's type.
    pub fn start(tensors: &[&Tensor], dtypes: Option<&[DType]>, timing: Timing, waiter: &mut Waiter) -> Result<Self> {
        let _range = trace::range("items");
        let asked = |index: usize| dtypes.map_or(tensors[index].dtype(), |dtypes| dtypes[index]);
        let mut items = Self { parts: SmallVec::new(), values: smallvec![Scalar::default(); tensors.len()] };
        let Some(first) = tensors.first() else { return Ok(items) };
        first.check_reader()?;
        for (index, tensor) in tensors.iter().enumerate() {
            let checked = tensor.check_vm(&first.stream.vm.core).and_then(|()| tensor.check_item(asked(index)));
            blame(index, checked.and_then(|()| read::check_timing(timing, tensor.storage.memory)))?;
        }
        let stream_of = |index: &usize| Arc::as_ptr(&tensors[*index].stream);
        let mut order: SmallVec<[usize; FEW]> = (0..tensors.len()).collect();
        order.sort_unstable_by_key(|index| (stream_of(index), *index));
        for group in order.chunk_by(|a, b| stream_of(a) == stream_of(b)) {
            let views: SmallVec<[_; FEW]> = group.iter().map(|&index| &**tensors[index]).collect();
            // SAFETY: they are the views of that stream's tensors.
            let fetch = unsafe { Fetch::start(&tensors[group[0]].stream.lanes, &views, timing, waiter) };
            let fetch = fetch.map_err(|error| View::read_failure(&views, error))?.into_owned();
            let members = group.iter().map(|&index| (index, tensors[index].dtype(), asked(index))).collect();
            items.parts.push(Part { fetch, members });
        }
        Ok(items)
    }

    pub fn streams(&self) -> Box<dyn AwaitedStreams> {
        Box::new(Streams(self.parts.iter().map(|part| Arc::clone(&part.fetch.timeline)).collect()))
    }

    /// The converted values. Call this once they have arrived.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.values.iter().map(Scalar::bytes)
    }

    /// Converts the values of each read for which `arrived` is true, and stops at the first read for which it is false.
    fn collect(&mut self, mut arrived: impl FnMut(&mut Fetch<'static>) -> Result<bool>) -> Result<bool> {
        while let Some(Part { fetch, members }) = self.parts.last_mut() {
            if !arrived(fetch)? {
                return Ok(false);
            }
            for (bytes, &(index, from, to)) in fetch.read.values().zip(&*members) {
                self.values[index] = blame(index, Scalar::new(bytes).convert(from, to))?;
            }
            self.parts.pop();
        }
        Ok(true)
    }
}

impl Reading for Items {
    fn test(&mut self) -> Result<bool> {
        self.collect(Fetch::test)
    }

    fn wait(&mut self, waiter: &mut Waiter) -> Result<()> {
        self.collect(|fetch| fetch.wait(waiter).map(|()| true)).map(drop)
    }
}

struct Streams(SmallVec<[Arc<Timeline>; 1]>);

impl Subject for Streams {
    fn progress(&self) -> u64 {
        self.0.iter().map(|stream| stream.progress()).sum()
    }

    fn describe(&self) -> String {
        self.0.iter().map(|stream| stream.describe()).collect::<Vec<_>>().join("; and for ")
    }
}

impl AwaitedStreams for Streams {
    fn may_wait(&self) -> Result<()> {
        self.0.first().map_or(Ok(()), |stream| stream.core.may_wait("fvm_pending_wait"))
    }
}

#[inline]
fn blame<T>(index: usize, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| error.about(format_args!("`tensors[{index}]`")))
}
