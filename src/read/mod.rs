//! The read: a copy or a kernel that writes a pinned slot, an event behind it, and a caller that polls the slot.
//!
//! Reads on the host's own stream and reads of the VM's tensors both use this module. Each row of the table uses
//! only the rows above it.
//!
//! | files | job |
//! |---|---|
//! | `pool`, `slot` | pinned memory, and knowing when the device is done with it |
//! | `plan`, `stopwatch`, `front` | choosing a transport from how the thread's recent reads went |
//! | `target`, `feed`, `sources` | enqueuing, without ever blocking in the driver |
//! | `sync_read` | the instruction, which launches a read and polls it |
//! | `handover`, `cache`, `reader`, `pending` | who holds an instruction, and when |
//! | `large` | what does not fit a slot |
//! | `native` | reads on the host's own stream, such as `fvm_read` |

mod cache;
mod feed;
mod front;
mod handover;
mod large;
mod native;
mod pending;
mod plan;
mod pool;
mod reader;
mod slot;
mod sources;
mod stopwatch;
mod sync_read;
mod target;

pub use feed::{Feed, places_of_upload};
#[cfg(all(test, loom))]
pub use handover::Handover;
pub use handover::Loan;
pub use large::{download, upload};
pub use native::{FVM_MAX_BATCH, Kernels, check_timing, many, one, prepare, receive};
pub use pending::{AwaitedStreams, Pending, Reading};
pub use plan::Timing;
pub(crate) use pool::SLOT_BYTES;
pub use reader::Read;
pub use sync_read::SyncRead;
pub use target::{Access, TargetStream};
