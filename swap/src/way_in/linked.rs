//! A program that was linked with `--wrap`, whose stub is `wrap.c`.

use std::ffi::{CStr, c_char};

use crate::function::{Call, Code, Function, Original, Symbols};
use crate::swap;

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_call(
    name: *const c_char,
    &arguments: &[usize; 6],
    caller: usize,
    original: Original,
    symbol_address: Option<Original>,
    symbol_size: Option<Original>,
) -> Code {
    // SAFETY: the header's contract.
    let Some(function) = Function::named(unsafe { CStr::from_ptr(name) }) else {
        let [a, b, c, d, e, f] = arguments;
        // SAFETY: the header's contract.
        return unsafe { original(a, b, c, d, e, f) };
    };
    let symbols = symbol_address.zip(symbol_size).map(|(address, size)| Symbols { address, size });
    swap::run(&Call { function, arguments, caller, original, symbols, redirect: None })
}
