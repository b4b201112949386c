//! The CUDA back end: thin, typed wrappers over the driver API.
//!
//! fvm never calls one of the driver's synchronise functions, and does not even look them up. It never frees pinned
//! memory either, because that waits for the whole device. `docs/reliances.md` lists the driver behaviour that fvm
//! relies on beyond NVIDIA's documentation.

mod context;
mod driver;
mod event;
mod gather;
mod locator;
mod marks;
mod platform;
mod scalars;
mod snapshot;
mod stream;
pub mod transfer;

pub use context::{Context, Current, pinned_bytes};
pub use driver::is_about_capture;
pub use event::Event;
pub(crate) use gather::{GATHER_PIECE_BYTES, GATHER_PIECES, Launch};
pub use locator::Locator;
pub use marks::Marks;
pub use scalars::Scalars;
pub use snapshot::Snapshot;
pub use stream::Stream;
