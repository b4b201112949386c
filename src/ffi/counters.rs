//! The counters' struct.

use std::ptr;

use super::boundary::{call, non_null, struct_size};
use crate::counters::Count;
use crate::device::cuda;
use crate::error::Status;

/// Totals for the whole process. Take the difference of two snapshots. A batch counts as one read.
#[repr(C)]
pub struct fvm_counters {
    pub struct_size: usize,
    /// Reads that ended when the value appeared in the pinned slot.
    pub reads_polled: u64,
    /// Reads that ended on an event: the sync route, a large source, or a value that holds the sentinel.
    pub reads_synced: u64,
    /// Reads that were a load by the CPU: of CPU memory, or of a finished scalar in pinned memory.
    pub reads_host: u64,
    /// Reads that were handed to a worker, because their tensor's last write had not been launched.
    pub reads_queued: u64,
    /// Reads that went ahead of their stream's queue, on a side stream.
    pub reads_ahead: u64,
    /// Batches that the gather kernel fetched.
    pub reads_gathered: u64,
    /// Reads given up while in flight: by a timeout, a cancellation, a capture or a dropped result.
    pub reads_abandoned: u64,
    /// Read instructions allocated. A thread reuses its own for each device, so this stays flat.
    pub read_instructions: u64,
    /// Waits that ended without sleeping.
    pub spins: u64,
    /// Times that a waiting thread went to sleep. Idle workers do not count.
    pub sleeps: u64,
    /// Times that an idle worker went to sleep.
    pub worker_sleeps: u64,
    /// System calls made to wake a sleeping thread.
    pub wake_ups: u64,
    /// Pinned memory that fvm holds now. That of a context goes when the context does.
    pub pinned_bytes: u64,
    /// Reads that fvm's kernel fetched, batches included. The others on a CUDA stream were copies, or were received.
    pub reads_by_kernel: u64,
    /// Times that fvm's kernel found the device full, after which its thread went back to copies for a while.
    pub kernels_starved: u64,
    /// Calls of `fvm_receive` that gave their result. Each is also counted by how it ended.
    pub reads_received: u64,
}

/// Fills as much of `*out` as its `struct_size` says. Counters that this library is too old to know become 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_counters_get(out: *mut fvm_counters) -> Status {
    // SAFETY: the header's contract, which makes `size` bytes writable.
    call(|| unsafe {
        let size = struct_size(non_null(out, "out")?)?;
        let counters = fvm_counters {
            struct_size: size,
            reads_polled: Count::ReadsPolled.total(),
            reads_synced: Count::ReadsSynced.total(),
            reads_host: Count::ReadsHost.total(),
            reads_queued: Count::ReadsQueued.total(),
            reads_ahead: Count::ReadsAhead.total(),
            reads_gathered: Count::ReadsGathered.total(),
            reads_abandoned: Count::ReadsAbandoned.total(),
            read_instructions: Count::ReadInstructions.total(),
            spins: Count::Spins.total(),
            sleeps: Count::Sleeps.total(),
            worker_sleeps: Count::WorkerSleeps.total(),
            wake_ups: Count::WakeUps.total(),
            pinned_bytes: cuda::pinned_bytes(),
            reads_by_kernel: Count::ReadsByKernel.total(),
            kernels_starved: Count::KernelsStarved.total(),
            reads_received: Count::ReadsReceived.total(),
        };
        out.cast::<u8>().write_bytes(0, size);
        ptr::copy_nonoverlapping((&raw const counters).cast::<u8>(), out.cast(), size.min(size_of::<fvm_counters>()));
        Ok(())
    })
}
