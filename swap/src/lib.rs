//! `libfvm_cudart.so`, the swap: fvm under the copies and syncs of an unchanged CUDA program. By default it may change
//! nothing but wall time and CPU time.
//!
//! Every CUDA runtime finds the driver's functions by `dlsym` and `cuGetProcAddress`. [`entry`] answers those look-ups
//! with stubs, and each call of a stub becomes a [`call::Call`] with a [`role::Role`]. [`serve`] then makes the call by
//! `libfvm`'s C ABI, or passes it to the driver. [`lazy`] puts needless syncs off, if the user has asked for that.
//! `docs/cudart-internals.md` explains the design.

mod arch;
mod call;
mod captures;
mod company;
mod context;
mod driver;
mod ease;
mod elf;
mod entry;
mod events;
mod kind;
mod lazy;
mod ledger;
mod libfvm;
mod loader;
mod observe;
mod pace;
mod pair;
mod pools;
mod printing;
mod process;
mod pytorch;
mod report;
mod role;
mod serve;
mod settings;
mod thread;
mod unfinished;
mod unseen;

use fvm_common::threads::lock;
