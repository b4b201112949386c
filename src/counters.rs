//! Process-wide counters, sharded so that busy threads do not share a cache line. `fvm_counters` says what each counts.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

#[derive(Clone, Copy)]
pub enum Count {
    ReadsPolled,
    ReadsSynced,
    ReadsHost,
    ReadsQueued,
    ReadsAhead,
    ReadsGathered,
    ReadsAbandoned,
    ReadInstructions,
    Spins,
    Sleeps,
    WorkerSleeps,
    WakeUps,
    ReadsByKernel,
    KernelsStarved,
    ReadsReceived,
}

const COUNTS: usize = Count::ReadsReceived as usize + 1;
type Shard = CachePadded<[AtomicU64; COUNTS]>;

/// Each of the first threads gets its own shard, which it updates without an atomic read-modify-write. Later threads
/// share the other shards.
const PRIVATE: usize = 48;
const SHARED: usize = 16;

static SHARDS: [Shard; PRIVATE + SHARED] =
    [const { CachePadded::new([const { AtomicU64::new(0) }; COUNTS]) }; PRIVATE + SHARED];

#[inline]
fn own_shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: Cell<Option<usize>> = const { Cell::new(None) });
    OWN.get().unwrap_or_else(|| {
        let thread = THREADS.fetch_add(1, Relaxed);
        let shard = if thread < PRIVATE { thread } else { PRIVATE + thread % SHARED };
        OWN.set(Some(shard));
        shard
    })
}

impl Count {
    #[inline]
    pub fn add(self, amount: u64) {
        let shard = own_shard();
        let count = &SHARDS[shard][self as usize];
        if shard < PRIVATE {
            count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
        } else {
            count.fetch_add(amount, Relaxed);
        }
    }

    pub fn total(self) -> u64 {
        SHARDS.iter().fold(0, |total, shard| total.wrapping_add(shard[self as usize].load(Relaxed)))
    }
}
