//! The list of streams whose work may be unfinished. It is pure, and errs only towards listing too much.

use smallvec::{SmallVec, smallvec};

use crate::driver::{LEGACY, PER_THREAD, Stream};

/// Past this many streams, a new one is listed without its name.
const MOST_STREAMS: usize = 32;

pub type Streams = SmallVec<[Stream; 4]>;

/// A stream, as one thread names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamedStream {
    /// The id of the context that was current, or 0.
    pub context: u64,
    /// `None` stands for any streams that cannot be named, such as destroyed ones.
    pub stream: Option<Stream>,
}

impl NamedStream {
    /// A created stream is the same whichever context is current.
    fn is(self, other: Self) -> bool {
        self.stream == other.stream && (self.context == other.context || self.stream > Some(PER_THREAD))
    }
}

/// What is special about a stream's work. Sets, copies on the device and events are none of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamWork {
    /// A kernel, which may hold the multiprocessors for as long as it likes.
    pub kernel: bool,
    /// A copy that may still use the host's memory.
    pub host_memory: bool,
    /// A free to a pool. The pool shrinks only in the driver's own sync, so only that finishes it.
    pub pool_free: bool,
}

impl StreamWork {
    pub const PLAIN: Self = Self { kernel: false, host_memory: false, pool_free: false };
    pub const KERNEL: Self = Self { kernel: true, ..Self::PLAIN };
    pub const HOST_MEMORY: Self = Self { host_memory: true, ..Self::PLAIN };
    pub const POOL_FREE: Self = Self { pool_free: true, ..Self::PLAIN };

    fn and(self, other: Self) -> Self {
        Self {
            kernel: self.kernel || other.kernel,
            host_memory: self.host_memory || other.host_memory,
            pool_free: self.pool_free || other.pool_free,
        }
    }
}

/// The stream with the latest work is last.
#[derive(Debug, Default)]
pub struct Unfinished(Vec<(NamedStream, StreamWork)>);

impl Unfinished {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn streams(&self) -> &[(NamedStream, StreamWork)] {
        &self.0
    }

    pub fn add(&mut self, named: NamedStream, work: StreamWork) {
        match self.0.iter().rposition(|(other, _)| other.is(named)) {
            Some(index) => {
                let (listed, earlier) = self.0[index];
                // A copy may be enqueued from any context, so only a launch tells which one a stream belongs to.
                self.0[index] = (if work.kernel { named } else { listed }, earlier.and(work));
                self.0[index..].rotate_left(1);
            }
            None if self.0.len() >= MOST_STREAMS && named.stream.is_some() => {
                self.add(NamedStream { stream: None, ..named }, work)
            }
            None => self.0.push((named, work)),
        }
    }

    /// All the work of the streams that `is_done` picks has finished. `by_sync` says that the driver's own sync saw it.
    pub fn finish(&mut self, by_sync: bool, mut is_done: impl FnMut(NamedStream) -> bool) {
        self.0.retain_mut(|(named, work)| {
            if !is_done(*named) {
                return true;
            }
            *work = StreamWork { pool_free: work.pool_free && !by_sync, ..StreamWork::PLAIN };
            work.pool_free
        });
    }

    pub fn finish_stream(&mut self, named: NamedStream, by_sync: bool) {
        self.finish(by_sync, |other| other.is(named));
    }

    /// The handles that `is_lost` picks can no longer be used, though their work goes on.
    pub fn lose_names(&mut self, is_lost: impl Fn(Stream) -> bool) {
        for (named, work) in std::mem::take(&mut self.0) {
            self.add(NamedStream { stream: named.stream.filter(|&stream| !is_lost(stream)), ..named }, work);
        }
    }

    /// Whether a kernel on another stream than `named` may be unfinished.
    pub fn has_a_kernel_beside(&self, named: NamedStream) -> bool {
        self.0.iter().any(|(other, work)| work.kernel && !other.is(named))
    }

    /// Whether a query could find `named` busy. The legacy stream and the blocking streams count each other's work.
    pub fn may_keep_busy(&self, named: NamedStream) -> bool {
        let is_apart = |named: NamedStream| named.stream.is_some_and(|stream| stream != LEGACY);
        self.0.iter().any(|&(other, _)| other.is(named) || !is_apart(other) || !is_apart(named))
    }

    /// The streams on which events would mark exactly what a sync of `stream` waits for, or a sync of the device for
    /// `None`. The result is `None` if there are no such streams, or if the host could tell that the sync was not made.
    pub fn marks_for(&self, stream: Option<Stream>) -> Option<Streams> {
        // Any sync may cover any stream, through events.
        let streams = self.0.iter().map(|(named, work)| named.stream.filter(|_| !work.host_memory && !work.pool_free));
        let streams: Streams = streams.collect::<Option<_>>()?;
        match stream {
            None => Some(streams),
            // Its sync covers every blocking stream, and so does an event on it.
            Some(LEGACY) if !streams.is_empty() => Some(smallvec![LEGACY]),
            // An event on a blocking stream would also wait for later work on the legacy stream.
            Some(stream) if streams.contains(&LEGACY) && streams.last() != Some(&stream) => None,
            Some(stream) => Some(streams.into_iter().filter(|&other| other == stream).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Stream = 0x100;
    const B: Stream = 0x200;

    fn named(stream: Stream) -> NamedStream {
        NamedStream { context: 1, stream: Some(stream) }
    }

    fn after(works: &[(Stream, StreamWork)]) -> Unfinished {
        let mut unfinished = Unfinished::new();
        works.iter().for_each(|&(stream, work)| unfinished.add(named(stream), work));
        unfinished
    }

    #[test]
    fn only_another_streams_kernel_is_beside_a_read() {
        assert!(!after(&[(A, StreamWork::KERNEL), (B, StreamWork::HOST_MEMORY)]).has_a_kernel_beside(named(A)));
        assert!(
            after(&[(B, StreamWork::KERNEL), (B, StreamWork::PLAIN), (A, StreamWork::KERNEL)])
                .has_a_kernel_beside(named(A))
        );
        assert!(
            after(&[(LEGACY, StreamWork::KERNEL)]).has_a_kernel_beside(NamedStream { context: 2, ..named(LEGACY) })
        );
    }

    #[test]
    fn a_destroyed_streams_kernel_is_beside_a_new_stream_with_its_handle() {
        let mut unfinished = after(&[(A, StreamWork::KERNEL)]);
        unfinished.lose_names(|stream| stream == A);
        unfinished.finish_stream(named(A), true);
        assert!(unfinished.has_a_kernel_beside(named(A)));
        assert_eq!(unfinished.marks_for(None), None);
    }

    #[test]
    fn only_work_on_another_named_stream_leaves_a_stream_idle() {
        assert!(!after(&[]).may_keep_busy(named(LEGACY)));
        assert!(!after(&[(B, StreamWork::KERNEL)]).may_keep_busy(named(A)));
        for (listed, queried) in [(A, A), (A, LEGACY), (LEGACY, A)] {
            assert!(after(&[(listed, StreamWork::PLAIN)]).may_keep_busy(named(queried)));
        }
        let mut unnamed = after(&[(B, StreamWork::PLAIN)]);
        unnamed.lose_names(|_| true);
        assert!(unnamed.may_keep_busy(named(A)));
    }

    #[test]
    fn a_kernel_outlives_another_context_that_has_copied_on_its_stream() {
        let (mut unfinished, from_another) = (Unfinished::new(), NamedStream { context: 2, ..named(A) });
        for (named, work) in
            [(from_another, StreamWork::PLAIN), (named(A), StreamWork::KERNEL), (from_another, StreamWork::PLAIN)]
        {
            unfinished.add(named, work);
        }
        unfinished.finish(true, |named| named.context == 2);
        assert_eq!(unfinished.streams(), [(named(A), StreamWork::KERNEL)]);
    }

    #[test]
    fn many_streams_take_bounded_room() {
        let unfinished = after(&Vec::from_iter((1..1000).map(|index| (index * A, StreamWork::KERNEL))));
        assert_eq!(unfinished.streams().len(), MOST_STREAMS + 1);
    }

    #[test]
    fn only_the_drivers_sync_finishes_a_free_to_a_pool() {
        let mut unfinished = after(&[(A, StreamWork::KERNEL), (A, StreamWork::POOL_FREE)]);
        unfinished.finish_stream(named(A), false);
        assert_eq!(unfinished.streams(), [(named(A), StreamWork::POOL_FREE)]);
        unfinished.finish_stream(named(A), true);
        assert_eq!(unfinished.streams(), []);
    }

    #[test]
    fn marks_cover_a_sync_and_nothing_later() {
        let kernels =
            |streams: &[Stream]| after(&Vec::from_iter(streams.iter().map(|&stream| (stream, StreamWork::KERNEL))));
        let table: [(_, _, Option<&[Stream]>); 11] = [
            (kernels(&[]), None, Some(&[])),
            (kernels(&[]), Some(LEGACY), Some(&[])),
            (kernels(&[A, B, A]), None, Some(&[B, A])),
            (kernels(&[A, B]), Some(A), Some(&[A])),
            (kernels(&[B]), Some(A), Some(&[])),
            (kernels(&[A]), Some(LEGACY), Some(&[LEGACY])),
            (kernels(&[LEGACY, A]), Some(A), Some(&[A])),
            (kernels(&[A, LEGACY]), Some(A), None),
            (after(&[(A, StreamWork::HOST_MEMORY), (A, StreamWork::KERNEL)]), Some(A), None),
            (after(&[(B, StreamWork::HOST_MEMORY), (A, StreamWork::KERNEL)]), Some(A), None),
            (after(&[(A, StreamWork::POOL_FREE)]), None, None),
        ];
        for (row, (unfinished, stream, marks)) in table.into_iter().enumerate() {
            assert_eq!(unfinished.marks_for(stream).as_deref(), marks, "row {row}");
        }
    }
}
