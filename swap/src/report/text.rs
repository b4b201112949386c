//! How a report looks on a terminal.

use std::sync::atomic::Ordering::SeqCst;

use fvm_common::settings::report::Job;

use super::advice::LEAVE;
use super::state::HAS_PYTHON;
use super::summary::{Description, Line, Report};
use super::words::{position, printable, quote, time};
use crate::driver::Driver;
use crate::{loader, unseen};

const MOST_ROWS: usize = 10;

pub fn table(report: &Report, description: &Description) -> String {
    let subject = printable(&description.subject);
    let title = match report.lines.is_empty() {
        true => format!("{subject} did not wait for a GPU"),
        false => format!("waits of {subject}. {}", report.verdict),
    };
    let mut text: Vec<String> = title.lines().map(Into::into).collect();
    let rows = report.rows();
    let (rows, rest) = rows.split_at(rows.len().min(MOST_ROWS));
    let wait = |row: &Line| if row.address.is_some() { row.call.clone() } else { row.kind.into() };
    let width = rows.iter().map(|row| wait(row).len()).fold("wait".len(), usize::max);
    let gain = |cell: &str| if description.what_if { format!(" {cell:>6}") } else { String::new() };
    let figures = |rows: &[&Line]| {
        let seconds: f64 = rows.iter().map(|row| row.waited_seconds).sum();
        let share: f64 = rows.iter().map(|row| 100.0 * row.loop_share.unwrap_or(row.share)).sum();
        let (calls, reads) = rows.iter().fold((0, 0), |sum, row| (sum.0 + row.calls, sum.1 + row.reads));
        format!("{seconds:8.3} {share:5.1}% {calls:7} {reads:7}")
    };

    let heading = format!("{:>8} {:>6} {:>7} {:>7}{}  ", "seconds", "share", "calls", "reads", gain("gain"));
    let (indent, mut said) = (" ".repeat(heading.len()), String::new());
    text.extend(rows.first().map(|_| format!("{heading}{:width$}  line", "wait")));
    for &row in rows {
        let gain = gain(&row.gain.map_or("-".into(), |gain| format!("{:.1}%", 100.0 * gain)));
        let address = row.address.as_ref().map(|address| format!(" ({address})")).unwrap_or_default();
        text.push(format!("{}{gain}  {:width$}  {}{address}", figures(&[row]), wait(row), quote(&row.user)));
        text.extend(row.library.iter().map(|library| format!("{indent}in {}", quote(library))));
        let remark = if row.address.is_some() { &row.service } else { &row.remark };
        let advice = if remark.is_empty() { row.advice.clone() } else { format!("{} ({remark})", row.advice) };
        text.push(format!("{indent}{}", if advice == said && row.advice != LEAVE { "The same." } else { &advice }));
        said = advice;
    }
    text.extend(rest.first().map(|_| format!("{}{}  in {} more rows", figures(rest), gain(""), rest.len())));

    let once: Vec<_> = report.lines.iter().filter(|line| line.loop_share.is_none()).collect();
    if let (Some(longest), Some(_)) = (once.first(), &report.the_loop) {
        let seconds = time(once.iter().map(|line| line.waited_seconds).sum());
        let most = format!("{} at {}", wait(longest), position(&longest.user));
        text.push(format!("Outside the loop it waited {seconds}, and longest in {most}."));
    }
    text.extend(report.notes.iter().cloned());
    text.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// What the reader must know to trust the rows. `job` is given for the report of a launched program.
pub fn notes(report: &Report, description: &Description, job: Option<&Job>) -> Vec<String> {
    let rows = report.rows();
    // SAFETY: the scope is the program's own handle.
    let is_global =
        |name| loader::loaded(c"").and_then(|all| unsafe { loader::function::<usize>(all, name) }).is_some();
    let lacks_lines = rows.iter().take(MOST_ROWS).any(|row| row.address.is_some() && row.user.line == 0);
    let is_python = is_global(c"Py_IsInitialized");
    let unseen = unseen::culprit().filter(|_| !is_python);

    let together = description.together.as_ref().map(|(gain, remark)| {
        let figure = gain.map_or("no figure".into(), |gain| format!("{:.1}%", 100.0 * gain));
        let remark = if remark.is_empty() { String::new() } else { format!(" ({remark})") };
        format!("The gain if none of the loop's lines waited: {figure}{remark}.")
    });
    let unseen = unseen.map(|file| format!("{file} calls the driver or libfvm directly, so its waits are not listed."));
    let notes = [
        (
            report.lines.is_empty() && Driver::get().is_none(),
            "It never loaded a CUDA driver of version 12.0 or later, or it ran under Nsight Compute.",
        ),
        (
            rows.iter().any(|row| row.gain.is_some_and(|gain| gain > 0.0)),
            "A gain is an upper bound if a thread or process other than a DataLoader's paces the loop.",
        ),
        (
            job.is_some_and(|job| job.what_if) && !description.has_pytorch,
            "--what-if measures gains only in PyTorch programs, and needs the fvm package in their Python.",
        ),
        (
            lacks_lines && is_python && !HAS_PYTHON.load(SeqCst),
            "To see lines of Python here, install the fvm package in this Python's site-packages.",
        ),
        (lacks_lines && !is_python, "To see source lines here, build the program with -g and do not strip it."),
        (
            !is_global(c"fvm_cudart_observe"),
            "This report began inside the process, so it misses waits in cuBLAS, cuDNN, CuPy, JAX and extensions. \
             `fvm run --report` sees them.",
        ),
        (
            job.is_some() && report.the_loop.is_none(),
            "Each child process prints its own report, but one that is killed reports nothing unless --report-for is given.",
        ),
        (
            job.is_some() && report.the_loop.is_none() && is_python,
            "`with Pool()` kills its workers, unless you call close() and join() first.",
        ),
    ];
    let notes = notes.into_iter().filter(|note| note.0).map(|note| note.1.to_owned());
    together.into_iter().chain(notes).chain(unseen).collect()
}
