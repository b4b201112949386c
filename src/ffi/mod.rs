//! The C ABI: one file for each C noun. This layer only checks and converts.
//!
//! The doc comments of public items become `include/fvm.h`, in the order of the modules below. The header is also the
//! safety contract of every function here: a pointer is null, or valid as the header describes it.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod status;

mod read;

mod scalar;

mod pending;

mod vm;

mod stream;

mod tensor;

mod op;

mod item;

mod wait;

mod counters;

mod boundary;
mod options;

#[cfg(test)]
mod tests;
