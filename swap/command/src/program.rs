//! Replaces this process with the program, or says why that failed.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use crate::failure::Failure;

/// Returns only if the program could not be started.
pub fn exec(program: &OsString, arguments: &[OsString]) -> Failure {
    let words: Vec<CString> = [program]
        .into_iter()
        .chain(arguments)
        .map(|word| CString::new(word.as_bytes()).expect("a word of the command line holds no NUL"))
        .collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    // The standard library's `Command::exec` would reset SIGPIPE, which the caller may have ignored on purpose.
    // SAFETY: `pointers` is a null-terminated array of C strings, and `words` keeps them alive.
    unsafe { libc::execvp(pointers[0], pointers.as_ptr()) };

    let error = io::Error::last_os_error();
    let message = format!("cannot run {program:?}: {error}{}", hint(program, error.kind()));
    match error.kind() {
        ErrorKind::NotFound => Failure::not_found(message),
        _ => Failure::cannot_run(message),
    }
}

/// Names the likely cause of the error.
fn hint(program: &OsStr, error: ErrorKind) -> &'static str {
    let has = |byte| program.as_bytes().contains(&byte);
    match (Path::new(program).is_file(), has(b'/')) {
        (true, _) if program.as_bytes().ends_with(b".py") => ". To run a Python script, put `python` before its name.",
        _ if error != ErrorKind::NotFound => "",
        (true, true) => ". The file exists, so what is missing is its interpreter.",
        (true, false) => ". It is not on the PATH. To run the file in this folder, put ./ before its name.",
        (false, _) if has(b'=') => ". To set a variable, put it before `fvm`.",
        (false, false) => ". It is not on the PATH.",
        (false, true) => "",
    }
}
