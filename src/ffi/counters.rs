//! The counters' struct.

use std::ptr;

use super::boundary::{call, non_null, struct_size};
use crate::counters::Count;
use crate::device::cuda;
use crate::error::Status;

/// Totals for the whole process, from `fvm_counters_get`. To measure a part of a program, get them before and after it
/// and subtract. A batch counts as one read.
#[repr(C)]
pub struct fvm_counters {
    pub struct_size: usize,
    /// Reads that ended when polling found the value in fvm's pinned buffer.
    pub reads_polled: u64,
    /// Reads that ended by waiting for an event or a whole copy. Those are reads with `FVM_ROUTE_SYNC`, large reads,
    /// and reads whose value contains the byte pattern by which fvm marks a buffer as not yet written.
    pub reads_synced: u64,
    /// Reads that the CPU served with a plain load: those of CPU memory, and those of a finished scalar in pinned
    /// memory.
    pub reads_host: u64,
    /// Reads that were handed to a worker, because the last write to their tensor had not been launched yet.
    pub reads_queued: u64,
    /// Reads that used a separate CUDA stream, so that they did not wait for unrelated ops on their tensor's stream.
    pub reads_ahead: u64,
    /// Batches that fvm fetched with its kernel.
    pub reads_gathered: u64,
    /// Reads that were given up while the device was still working on them, because of a timeout, a cancellation, a
    /// graph capture, or the release of a pending read.
    pub reads_abandoned: u64,
    /// How many of the objects that carry out a read have been allocated. Each thread reuses one for each device, so
    /// this number does not grow in a loop.
    pub read_instructions: u64,
    /// Waits that ended without sleeping.
    pub spins: u64,
    /// How often a waiting thread went to sleep. This does not include idle workers.
    pub sleeps: u64,
    /// How often an idle worker went to sleep.
    pub worker_sleeps: u64,
    /// System calls that were made to wake a sleeping thread.
    pub wake_ups: u64,
    /// The pinned memory that fvm holds now. A context's pinned memory is freed only when the context ends.
    pub pinned_bytes: u64,
    /// Reads that fvm fetched with its kernel, including batches. Other reads on a CUDA stream used copies, or were
    /// calls of `fvm_receive`.
    pub reads_by_kernel: u64,
    /// How often fvm's kernel had to wait because the device was full. The reading thread then uses copies for a while.
    pub kernels_starved: u64,
    /// Calls of `fvm_receive` that returned their result. Each is also counted above, by the way in which it ended.
    pub reads_received: u64,
}

/// Fills in the counters. Set `out->struct_size` first: fvm writes only that many bytes. Counters that the loaded
/// library is too old to have are set to 0.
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
