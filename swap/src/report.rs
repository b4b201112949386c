//! `FVM_REPORT=1`: a table of the program's waits by call site, on standard error at exit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::process;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::elf::Object;
use crate::function::Function;
use crate::{lock, settings};

const MOST_ROWS: usize = 20;
/// A template's name can fill a screen.
const MOST_CHARACTERS: usize = 100;

struct Report {
    /// A forked child inherits the table, perhaps locked, and leaves it alone.
    process: u32,
    start: Instant,
    rows: Mutex<BTreeMap<(usize, Function), Row>>,
}

struct Row {
    /// The file and the offset in it, taken while that is sure to be loaded.
    site: String,
    calls: u64,
    reads: u64,
    waited: Duration,
}

/// Set by the first call that reaches the swap.
static REPORT: OnceLock<Option<Report>> = OnceLock::new();

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = print;

/// Reads the variable, and starts the clock.
pub fn start() {
    let new = || Report { process: process::id(), start: Instant::now(), rows: Mutex::default() };
    REPORT.get_or_init(|| settings::report().then(new));
}

pub fn is_on() -> bool {
    matches!(REPORT.get(), Some(Some(_)))
}

fn own() -> Option<&'static Report> {
    REPORT.get()?.as_ref().filter(|report| report.process == process::id())
}

pub fn add(caller: usize, function: Function, is_a_read: bool, waited: Duration) {
    let Some(report) = own() else { return };
    // One byte back is inside the call itself, and so on its line.
    let key = (caller.saturating_sub(1), function);
    // Outside the lock, since a thread that holds the loader's may be about to wait for this one.
    let is_new = !lock(&report.rows).contains_key(&key);
    let site = if is_new { site(key.0) } else { String::new() };
    let mut rows = lock(&report.rows);
    let row = rows.entry(key).or_insert(Row { site, calls: 0, reads: 0, waited: Duration::ZERO });
    row.calls += 1;
    row.reads += u64::from(is_a_read);
    row.waited += waited;
}

extern "C" fn print() {
    let heading = || format!("{} (process {})", program(), process::id());
    if let Some(report) = own() {
        settings::say(format_args!("waits of {}, {}", heading(), report.table()));
    } else if REPORT.get().is_none() && settings::report() {
        let advice = "If it links the CUDA runtime statically, link it with fvm::cudart.";
        settings::say(format_args!("no call of {} reached libfvm_cudart.so. {advice}", heading()));
    }
}

impl Report {
    fn table(&self) -> String {
        let elapsed = self.start.elapsed().as_secs_f64();
        let mut rows = Vec::from_iter(std::mem::take(&mut *lock(&self.rows)));
        rows.sort_by_key(|(_, row)| Reverse(row.waited));
        let rest = rows.split_off(rows.len().min(MOST_ROWS));
        let width = rows.iter().map(|((_, function), _)| function.name().len()).fold("call".len(), usize::max);

        let mut text = format!("in the {elapsed:.3} s since its first call\n");
        let _ = write!(text, "{:>9} {:>6} {:>9} {:>9}  {:width$}  site", "seconds", "share", "calls", "reads", "call");
        for ((address, function), Row { site, calls, reads, waited }) in rows {
            let (seconds, name, symbol) = (waited.as_secs_f64(), function.name(), symbol(address));
            let share = 100.0 * seconds / elapsed;
            // Names come from files, and must not steer the terminal.
            let place = format!("{site}{symbol}").replace(char::is_control, "?");
            let _ = write!(text, "\n{seconds:9.6} {share:5.1}% {calls:9} {reads:9}  {name:width$}  {place}");
        }
        if !rest.is_empty() {
            let seconds = rest.iter().map(|(_, row)| row.waited).sum::<Duration>().as_secs_f64();
            let _ = write!(text, "\n{seconds:9.6} {:5.1}% at {} other sites", 100.0 * seconds / elapsed, rest.len());
        }
        text
    }
}

fn program() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, "?")
}

/// As `addr2line` takes it.
fn site(address: usize) -> String {
    let Some(object) = Object::at(address) else { return format!("{address:#x}") };
    let file = if object.path.is_empty() { program() } else { object.file_name() };
    format!("{file}+{:#x}", address - object.base)
}

/// The function at an address, and with debug information its line. Of inlined ones it is the innermost that does not
/// come from an `include` folder, as CUDA's wrappers do.
fn symbol(address: usize) -> String {
    let (mut text, mut found) = (String::new(), false);
    // It takes a return address, and steps back itself.
    backtrace::resolve((address + 1) as *mut _, |frame| {
        let (false, Some(name)) = (found, frame.name()) else { return };
        let name = name.to_string();
        text = format!("  {name:.MOST_CHARACTERS$}{}", if name.chars().count() > MOST_CHARACTERS { "..." } else { "" });
        if let Some((path, line)) = frame.filename().zip(frame.lineno()) {
            let _ = write!(text, " at {}:{line}", path.file_name().unwrap_or_default().display());
            found = !path.iter().any(|folder| folder == "include");
        }
    });
    text
}
