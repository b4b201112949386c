//! The report of where a program waits, for every language. `docs/report.md` describes it.
//!
//! Each open report in [`state`] counts a wait in the [`tally`] of its place, which is a native [`stack`] or a site
//! that the [`python`] package has numbered. Nothing is named until the report comes to its [`end`]. Then [`place`]
//! names the stacks, [`summary`] finds the loop and joins tallies into rows, [`advice`] gives each row its remedy, and
//! [`text`] and [`file`] write the result.

mod advice;
mod end;
mod file;
mod laziness;
mod place;
mod python;
mod stack;
mod state;
mod summary;
mod tally;
mod text;
mod words;

use std::time::Duration;

pub use self::laziness::{
    Cause, note_a_new_thread, note_a_pause_of_laziness, note_a_sync_that_could_be_put_off, note_end_of_laziness,
};
use self::state::WaitOrigin;
pub use self::state::{is_on, is_wanted};
use self::tally::Waits;
use crate::call::Entry;
use crate::driver::Stream;
use crate::kind::{Kind, Service};

/// Call this when a thread begins to use CUDA.
pub fn start() {
    state::start();
    if is_on() {
        python::hook_new_modules();
    }
}

/// Call this as a wait begins.
pub fn begin(kind: Kind, stream: Option<Stream>) {
    if is_on() {
        python::tell(kind, stream, false, Service::Driver);
    }
}

/// Call this after a wait that has succeeded.
pub fn end(entry: &'static Entry, kind: Kind, stream: Option<Stream>, service: Service, waited: Duration) {
    if !is_on() {
        return;
    }
    let service = laziness::rehearsed(service);
    if !python::tell(kind, stream, true, service) {
        let waits = Waits::new(kind, service, state::now(), waited.as_nanos() as i64);
        stack::with_current(&entry.name, |stack| {
            let mut state = state::state();
            let origin = WaitOrigin::Native(stack.index_in(&mut state.stacks));
            if state.add(origin, &waits) {
                end::end_the_program_later();
            }
        });
    }
}
