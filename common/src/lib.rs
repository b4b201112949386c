//! What `libfvm`, the swap and the `fvm` command share. It keeps no state, since each of them has its own copy.

pub mod driver;
pub mod settings;
pub mod threads;
