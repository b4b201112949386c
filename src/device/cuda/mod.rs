//! The CUDA back end: thin, typed wrappers over the driver API.
//!
//! Nothing here waits: no synchronise call is even looked up. Nothing frees pinned memory either, because that waits
//! for the whole device. `docs/guarantees.md` lists what is relied on beyond NVIDIA's documentation.

mod context;
mod driver;
mod event;
mod gather;
mod memory;
mod platform;
mod scalars;
mod stream;
mod transfer;

pub use context::{Context, Current};
pub use event::Event;
pub(crate) use gather::GATHER_MAX_BYTES;
pub use memory::Locator;
pub use scalars::Scalars;
pub use stream::Stream;
