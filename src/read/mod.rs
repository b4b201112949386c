//! The read: a copy or a kernel that writes a pinned slot, an event behind it, and a caller that polls the slot.
//!
//! Both levels use it. From the bottom up:
//!
//! | files | job |
//! |---|---|
//! | `pool`, `slot` | pinned memory, and knowing when the device is done with it |
//! | `plan`, `stopwatch`, `front` | choosing a transport from how the thread's recent reads went |
//! | `site`, `feed`, `sources` | enqueuing, without ever blocking in the driver |
//! | `sync_read` | the instruction, which launches a read and polls it |
//! | `handover`, `cache`, `reader`, `pending` | who holds an instruction, and when |
//! | `large` | what does not fit a slot |
//! | `native` | level 1 |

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
mod site;
mod slot;
mod sources;
mod stopwatch;
mod sync_read;

pub use feed::{Feed, places_of_upload};
#[cfg(all(test, loom))]
pub use handover::Handover;
pub use handover::Loan;
pub use large::{download, upload};
pub use native::{FVM_MAX_BATCH, Kernels, check_timing, many, one, prepare, receive};
pub use pending::{Pending, Producer, Reading};
pub use plan::Timing;
pub(crate) use pool::SLOT_BYTES;
pub use reader::Read;
pub use site::{Access, Site};
pub use sync_read::SyncRead;
