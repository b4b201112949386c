//! The back ends, and the plain types that they share.

pub mod cpu;
pub mod cuda;
pub mod enqueued;
mod id;
mod memory;

pub use id::{Backend, Device, FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};
pub use memory::{Block, Memory, Source};
