//! Why the command did not become the program. The exit statuses are those of `env`.

use std::ffi::c_int;

pub struct Failure {
    pub status: c_int,
    pub message: String,
}

impl Failure {
    /// The command line, a variable or the installation is wrong.
    pub fn own(message: String) -> Self {
        Self { status: 125, message }
    }

    pub fn cannot_run(message: String) -> Self {
        Self { status: 126, message }
    }

    pub fn not_found(message: String) -> Self {
        Self { status: 127, message }
    }
}
