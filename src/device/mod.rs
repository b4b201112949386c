//! The back ends, and the plain types that they share.

pub mod cpu;
pub mod cuda;
mod id;
mod memory;

pub use id::{Backend, Device, FVM_DEVICE_CUDA};
pub use memory::{Block, Memory, Source};
