//! The `fvm` command. `fvm run PROGRAM` preloads the swap and then becomes the program.
//!
//! The program must inherit the process exactly as this command did. Before an ordinary `main`, Rust's runtime ignores
//! SIGPIPE and opens `/dev/null` in place of each closed standard stream. So the entry point here is C's `main`.
#![no_main]

mod arguments;
mod environment;
mod failure;
mod library;
mod program;

use std::ffi::c_int;
use std::io::{self, Write};

use arguments::Action;
use failure::Failure;

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let Err(failure) = serve() else { return 0 };
    // One write, so that the lines of many ranks do not mix. If standard error is closed, only the status is left.
    let _ = io::stderr().write_all(format!("fvm: {}\n", failure.message).as_bytes());
    failure.status
}

fn serve() -> Result<(), Failure> {
    match arguments::parse()? {
        Action::Help => print(include_str!("help.txt")),
        Action::Version => print(concat!("fvm ", env!("CARGO_PKG_VERSION"), "\n")),
        Action::Run(run) => {
            environment::prepare(&run.options)?;
            Err(program::exec(&run.program, &run.arguments))
        }
    }
}

/// The text must end with a newline, since nothing flushes standard output at exit.
fn print(text: &str) -> Result<(), Failure> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| Failure::own(format!("cannot print: {error}")))
}
