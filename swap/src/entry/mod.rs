//! The ways in which a call reaches the swap.
//!
//! [`exports`] overrides `dlsym`, and [`lookup`] answers it and `cuGetProcAddress` with [`stubs`]. For a process that is
//! running already, [`redirect`] writes stubs into one library's imports of the CUDA runtime. Either kind of call then
//! goes through [`gate`].

mod exports;
mod gate;
mod lookup;
mod redirect;
mod stubs;
