//! What lazy syncs did, or would do. Under a report they are rehearsed: each sync is judged, and then made after all.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use fvm_common::settings::REPORT;

use super::stack::{self, Stack};
use super::state::{End, PROGRAM, WaitOrigin, start, state};
use super::summary::Report;
use super::tally::Tally;
use super::{place, words};
use crate::kind::{Kind, Service};
use crate::{process, settings};

thread_local!(static COULD_BE_PUT_OFF: Cell<bool> = const { Cell::new(false) });

/// Call this for the sync that this thread is about to make.
pub fn note_a_sync_that_could_be_put_off() {
    COULD_BE_PUT_OFF.set(true);
}

/// The service of the wait that this thread has just made.
pub fn rehearsed(service: Service) -> Service {
    if COULD_BE_PUT_OFF.take() { Service::CouldBePutOff } else { service }
}

static HAS_PAUSED: AtomicBool = AtomicBool::new(false);

pub fn note_a_pause_of_laziness() {
    HAS_PAUSED.store(true, Relaxed);
}

/// Where lazy syncs came to end.
pub enum Cause {
    /// In the call of this function, which the thread is making.
    Call(&'static str),
    /// Where the program started its second thread.
    NewThread,
    Unknown,
}

static NEW_THREAD: OnceLock<Arc<Stack>> = OnceLock::new();

/// Call this as `function` starts the program's second thread. That may be in any process, long before it uses CUDA.
pub fn note_a_new_thread(function: &'static str) {
    if !process::is_retired() && REPORT.get() == Ok(Some(true)) {
        stack::with_current(function, |current| _ = NEW_THREAD.set(current.clone()));
    }
}

/// `is_routine` says that every program does the same as it exits.
pub fn note_end_of_laziness(why: String, cause: Cause, is_routine: bool) {
    if !settings::get().report {
        return;
    }
    start();
    let mut stack = None;
    match cause {
        Cause::Call(function) => stack::with_current(function, |current| stack = Some(current.clone())),
        Cause::NewThread => stack = NEW_THREAD.get().cloned(),
        Cause::Unknown => {}
    }
    let mut state = state();
    let syncs_before = state.open.get(&PROGRAM).filter(|_| is_routine).map(|it| count(it.tallies.iter()).0);
    state.end_of_laziness.get_or_insert(End { why, stack, syncs_before });
}

/// The stream and device syncs, and those of them that were put off or could have been.
fn count<'a>(tallies: impl Iterator<Item = (&'a (WaitOrigin, Kind), &'a Tally)>) -> (u64, u64) {
    let syncs = tallies.filter(|((_, kind), _)| matches!(kind, Kind::Stream | Kind::Device));
    syncs.fold((0, 0), |(all, put_off), (_, tally)| {
        (all + tally.calls(), put_off + tally.served(Service::PutOff) + tally.served(Service::CouldBePutOff))
    })
}

pub fn explain<'a>(
    tallies: impl Iterator<Item = (&'a (WaitOrigin, Kind), &'a Tally)>,
    end: Option<End>,
    report: &Report,
) -> Vec<String> {
    let (syncs, put_off) = count(tallies);
    let why = end.filter(|end| end.syncs_before != Some(syncs)).map(|End { why, stack, .. }| {
        match place::name_all(stack.as_slice()).first() {
            Some(place) => words::printable(&format!("{why}: {} at {}", place.call, words::quote(&place.user))),
            None => format!("{why}."),
        }
    });
    if !settings::get().lazy_syncs {
        let loop_syncs =
            report.lines.iter().any(|row| row.kind == "sync" && row.address.is_some() && row.loop_share.is_some());
        let outcome = if put_off == 0 { "would never start" } else { "would end" };
        return Vec::from_iter(why.filter(|_| loop_syncs).map(|why| format!("lazy syncs {outcome} because {why}")));
    }
    let outcome = if put_off == 0 { "never started" } else { "ended" };
    let why = why.or((put_off == 0).then(|| "fvm saw no long run of short syncs.".into()));
    let mut lines = vec![format!("lazy syncs put off {put_off} of {syncs} syncs.")];
    lines.extend(HAS_PAUSED.load(Relaxed).then(|| "lazy syncs paused while the program's waits were long.".into()));
    lines.extend(why.map(|why| format!("lazy syncs {outcome} because {why}")));
    lines
}
