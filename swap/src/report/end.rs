//! Ends a report: when the process exits, when its time is up, or when the Python package says so.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{mem, process, ptr, thread};

use fvm_common::settings::report::Job;
use fvm_common::threads::without_cancellation;

use super::state::{HAS_PYTHON, PROGRAM, WaitOrigin, is_on, now, start, state};
use super::summary::{Description, Report};
use super::{file, laziness, place, text, words};
use crate::{lock, settings};

/// The process that has a thread for `--report-for`.
static TIMED_PROCESS: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// Under `--report-for`, starts a thread that ends the report. In a Python process, the package has such a thread.
pub fn end_the_program_later() {
    let Some(time) = Job::get().and_then(|job| job.time) else { return };
    TIMED_PROCESS.store(process::id(), SeqCst);
    let wait_and_end = move || {
        thread::sleep(time);
        if !HAS_PYTHON.load(SeqCst) {
            end_the_program();
        }
    };
    // SAFETY: both sets are locals. The new thread inherits the full one, and so takes none of the program's signals.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let _ = thread::Builder::new().name("fvm-report".into()).spawn(wait_and_end);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
}

extern "C" fn at_exit() {
    // The process that was launched says so even if it has not waited.
    if Job::get().is_some_and(|job| job.is_this_process()) {
        start();
    }
    if (is_on() || TIMED_PROCESS.load(SeqCst) == process::id()) && !HAS_PYTHON.load(SeqCst) {
        without_cancellation(end_the_program);
    }
}

fn end_the_program() {
    // The process must not exit while the other thread is printing.
    static ENDING: Mutex<()> = Mutex::new(());
    let _ending = lock(&ENDING);
    let program = std::env::current_exe().unwrap_or_default();
    let subject = format!("{} (process {})", program.file_name().unwrap_or_default().display(), process::id());
    let ended = finish(PROGRAM, &Description { subject, ..Description::default() });
    ended.into_iter().flat_map(|(_, messages)| messages).for_each(settings::say);
}

/// Closes a report and writes its file. Returns it and the messages for the user, of which the table is the first. A
/// process that was not launched, and has not waited, has no report of the whole program.
pub fn finish(number: u64, description: &Description) -> Option<(Report, Vec<String>)> {
    let (end, job) = (now(), Job::get());
    let (recording, stacks, end_of_laziness) = {
        let mut state = state();
        (state.close(number)?, state.stacks.clone(), state.end_of_laziness.clone())
    };
    let is_launched = job.as_ref().is_some_and(Job::is_this_process);
    if number == PROGRAM && recording.tallies.is_empty() && !is_launched {
        return None;
    }
    let native = place::name_all(&stacks);
    let named = recording.tallies.iter().filter_map(|(&(origin, kind), tally)| match origin {
        WaitOrigin::Native(index) => Some((&native[index], kind, tally)),
        WaitOrigin::Python(site) => Some((description.sites.get(&site)?, kind, tally)),
    });
    let mut report = Report::new(named.collect(), end - recording.start.unwrap_or(end), description);
    report.notes = text::notes(&report, description, job.as_ref().filter(|_| number == PROGRAM));

    let mut messages = vec![text::table(&report, description)];
    if number == PROGRAM {
        messages.extend(laziness::explain(recording.tallies.iter(), end_of_laziness, &report));
    }
    let target = match number {
        PROGRAM => job.and_then(|job| Some((job.file?, job.since, !is_launched))),
        _ => description.file.as_ref().map(|file| (OsStr::from_bytes(file).into(), description.since, false)),
    };
    messages.extend(target.map(|(path, since, is_child)| match file::write(&path, &report, is_child, since) {
        Ok(path) => format!("wrote {}", words::printable(&path.to_string_lossy())),
        Err(error) => format!("warning: cannot write the report to {path:?}: {error}"),
    }));
    Some((report, messages))
}
