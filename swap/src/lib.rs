//! `libfvm_cudart.so`: fvm under the CUDA runtime's copies and syncs. It may change nothing but time.
//!
//! A call comes by one of three ways in, and becomes a [`function::Call`]. [`swap`] serves it by `libfvm`'s C ABI,
//! or passes it to the runtime that it was meant for. Loading this library does nothing.

mod context;
mod driver;
mod elf;
mod function;
mod libfvm;
mod lookup;
mod observe;
mod pace;
mod pair;
mod report;
mod settings;
mod swap;
mod way_in;

use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
