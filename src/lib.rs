//! fvm gets a value from a GPU tensor to the host. Its only public interface is the C ABI in `include/fvm.h`.
//!
//! Dependencies point one way:
//!
//! ```text
//! ffi ──► vm ──► read ──► device
//!  └───────────►  └─────► wait
//! ```
//!
//! The other modules are leaves, which any of these may use.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little")))]
compile_error!("fvm supports Linux on x86-64, and builds untested on aarch64: it needs futexes and libcuda.so.1");

#[macro_use]
mod error;

mod config;
mod counters;
mod device;
mod exit;
mod ffi;
mod floats;
mod process;
mod read;
mod scalar;
mod sync;
mod trace;
mod vm;
mod wait;
