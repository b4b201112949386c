//! The ways in which a call reaches the swap.
//!
//! [`exports`] overrides `dlsym`, and [`lookup`] answers it and `cuGetProcAddress` with [`stubs`]. For a process that is
//! running already, [`redirect`] writes stubs into one library's imports of the CUDA runtime. Either kind of call then
//! goes through [`gate`]. Under lazy syncs, [`loads`] also hears of each library that is loaded.

mod exports;
mod gate;
mod loads;
mod lookup;
mod redirect;
mod stubs;
