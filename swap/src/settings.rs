//! The swap's environment variables, and its one way to tell the user something.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fvm_common::settings::{LAZY_SYNCS, REPORT, SWAP, TRANSPORT, Transport, UPLOADS, Uploads, Variable};
use smallvec::SmallVec;

pub struct Settings {
    /// If this is off, calls are at most timed for the report.
    pub swap: bool,
    pub lazy_syncs: bool,
    pub report: bool,
    pub transport: Transport,
}

/// They are read when the program first looks for the driver, so a process that never uses CUDA hears of no bad value.
pub fn get() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
        // Only a redirection acts on this one, but any program is told of a bad value.
        uploads_wait();
        let swap = switch(&SWAP, true);
        Settings {
            swap,
            lazy_syncs: switch(&LAZY_SYNCS, false) && swap,
            report: switch(&REPORT, false),
            // `libfvm` complains of a bad value.
            transport: TRANSPORT.get().ok().flatten().unwrap_or(Transport::Auto),
        }
    });
    &SETTINGS
}

/// Whether `FVM_UPLOADS`, which is read anew, leaves an upload a barrier.
pub fn uploads_wait() -> bool {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let uploads = UPLOADS.get().inspect_err(|bad| {
        if !HAS_WARNED.swap(true, Relaxed) {
            say(format_args!("{bad}. Going on with wait."));
        }
    });
    uploads != Ok(Some(Uploads::NoWait))
}

/// Unlike `eprintln`, this does not mind a closed standard error. It writes the line in one piece, and keeps a short one
/// off the heap, since it may run in a signal's handler.
pub fn say(message: impl Display) {
    let mut line = SmallVec::<[u8; 512]>::new();
    let _ = writeln!(line, "fvm: {message}").and_then(|()| io::stderr().write_all(&line));
}

/// A bad value counts as off, which is the safe choice for every switch.
fn switch(variable: &Variable<bool>, default: bool) -> bool {
    let value = variable.get().inspect_err(|bad| say(format_args!("{bad}. Going on with 0.")));
    value.is_ok_and(|value| value.unwrap_or(default))
}
