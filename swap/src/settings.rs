//! The swap's environment variables, which are read as `libfvm` reads its own, and its one way to complain.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether `FVM_UPLOADS` leaves an upload a barrier.
pub fn uploads_wait() -> bool {
    static WARNED: AtomicBool = AtomicBool::new(false);
    !is_on("FVM_UPLOADS", ["wait", "nowait"], &WARNED)
}

pub fn report() -> bool {
    static WARNED: AtomicBool = AtomicBool::new(false);
    is_on("FVM_REPORT", ["0", "1"], &WARNED)
}

/// `libfvm` checks this one's spelling.
pub fn kernel_reads() -> bool {
    !variable("FVM_TRANSPORT").trim().eq_ignore_ascii_case("copy")
}

/// Unlike `eprintln`, this does not mind a closed standard error.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("fvm: {message}\n").as_bytes());
}

fn is_on(name: &str, [off, on]: [&str; 2], warned: &AtomicBool) -> bool {
    let value = variable(name);
    let text = value.trim().to_lowercase();
    if !["", off, on].contains(&text.as_str()) && !warned.swap(true, Relaxed) {
        say(format_args!("{name} is {value:?}: use {off} or {on}. Going on with {off}."));
    }
    text == on
}

fn variable(name: &str) -> String {
    std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned()
}
