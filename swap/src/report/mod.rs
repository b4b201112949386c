//! `FVM_REPORT=1`: a table of the program's waits by call site, on standard error at exit.

mod place;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, process};

use self::place::{Place, Stack, Trace};
use crate::call::Entry;
use crate::role::{Role, Scope};
use crate::{lock, settings};

const MOST_ROWS: usize = 20;

/// What the swap did with a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Driver,
    Read,
    PutOff,
}

/// Where a wait was, and the name of the function in which the swap got it.
type Key = (Stack, &'static str);

struct Report {
    /// A forked child inherits the table, perhaps locked, and leaves it alone.
    process: u32,
    start: Instant,
    rows: Mutex<BTreeMap<Key, (Trace, Tally)>>,
    end_of_laziness: OnceLock<End>,
}

/// Why lazy syncs ended, and in which call.
struct End {
    why: String,
    place: Option<(Trace, &'static str)>,
    /// If this is given, the end is worth telling only if the program has made more syncs than this in all.
    syncs_before: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    calls: u64,
    reads: u64,
    /// The calls that are stream or device syncs, and how many of those were put off.
    syncs: u64,
    put_off: u64,
    waited: Duration,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.reads += other.reads;
        self.syncs += other.syncs;
        self.put_off += other.put_off;
        self.waited += other.waited;
    }

    fn sum<'a>(tallies: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        tallies.for_each(|tally| sum.add(*tally));
        sum
    }
}

static REPORT: OnceLock<Report> = OnceLock::new();

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = print;

/// Starts the clock, if the user wants a report. A process that never uses a GPU never gets here, and prints nothing.
pub fn start() {
    if settings::get().report {
        let (rows, end_of_laziness) = Default::default();
        REPORT.get_or_init(|| Report { process: process::id(), start: Instant::now(), rows, end_of_laziness });
    }
}

fn own() -> Option<&'static Report> {
    REPORT.get().filter(|report| report.process == process::id())
}

/// Counts a wait that this thread has just made in `entry`.
pub fn add(entry: &'static Entry, service: Service, waited: Duration) {
    let Some(report) = own() else { return };
    let key = (Stack::here(), &*entry.name);
    // Outside the lock, since a thread that holds the loader's may be about to wait for this one.
    let is_new = !lock(&report.rows).contains_key(&key);
    let trace = if is_new { Trace::of(&key.0) } else { Trace::default() };
    lock(&report.rows).entry(key).or_insert((trace, Tally::default())).1.add(Tally {
        calls: 1,
        reads: (service == Service::Read).into(),
        syncs: matches!(entry.function.role, Role::Sync(scope) if scope != Scope::Event).into(),
        put_off: (service == Service::PutOff).into(),
        waited,
    });
}

/// Notes why lazy syncs have ended. `entry` is the call that this thread is making, if that is the cause. `is_routine`
/// says that every program does the same as it exits.
pub fn note_end_of_laziness(why: String, entry: Option<&'static Entry>, is_routine: bool) {
    start();
    if let Some(report) = own() {
        let place = entry.map(|entry| (Trace::of(&Stack::here()), &*entry.name));
        let syncs_before = is_routine.then(|| Tally::sum(lock(&report.rows).values().map(|(_, tally)| tally)).syncs);
        let _ = report.end_of_laziness.set(End { why, place, syncs_before });
    }
}

extern "C" fn print() {
    let Some(report) = own() else { return };
    let elapsed = report.start.elapsed();
    let mut places = BTreeMap::<Place, Tally>::new();
    for ((_, name), (trace, tally)) in mem::take(&mut *lock(&report.rows)) {
        places.entry(trace.place(name)).or_default().add(tally);
    }
    let total = Tally::sum(places.values());
    let heading = format!("waits of {} (process {})", place::program(), process::id());
    settings::say(format_args!("{heading}, {}", table(Vec::from_iter(places), elapsed.as_secs_f64())));
    if settings::get().lazy_syncs {
        report.explain_laziness(total);
    }
}

fn table(mut rows: Vec<(Place, Tally)>, elapsed: f64) -> String {
    rows.sort_by_key(|(_, tally)| Reverse(tally.waited));
    let rest = rows.split_off(rows.len().min(MOST_ROWS));
    let width = rows.iter().map(|(place, _)| place.call.len()).fold("call".len(), usize::max);
    let if_lazy = |cell: &str| if settings::get().lazy_syncs { format!(" {cell:>9}") } else { String::new() };

    let mut text = format!("in the {elapsed:.3} s since its first call\n");
    let put_off = if_lazy("put off");
    let _ =
        write!(text, "{:>9} {:>6} {:>9} {:>9}{put_off}  {:width$}  site", "seconds", "share", "calls", "reads", "call");
    for (Place { call, site }, Tally { calls, reads, put_off, waited, .. }) in rows {
        let (seconds, put_off) = (waited.as_secs_f64(), if_lazy(&put_off.to_string()));
        let share = 100.0 * seconds / elapsed;
        let _ = write!(text, "\n{seconds:9.6} {share:5.1}% {calls:9} {reads:9}{put_off}  {call:width$}  {site}");
    }
    if !rest.is_empty() {
        let seconds = Tally::sum(rest.iter().map(|(_, tally)| tally)).waited.as_secs_f64();
        let _ = write!(text, "\n{seconds:9.6} {:5.1}% at {} other sites", 100.0 * seconds / elapsed, rest.len());
    }
    text
}

impl Report {
    fn explain_laziness(&self, Tally { syncs, put_off, .. }: Tally) {
        settings::say(format_args!("lazy syncs put off {put_off} of {syncs} syncs."));
        let outcome = if put_off == 0 { "never started" } else { "ended" };
        match self.end_of_laziness.get().filter(|end| end.syncs_before != Some(syncs)) {
            Some(End { why, place: None, .. }) => settings::say(format_args!("lazy syncs {outcome} because {why}.")),
            Some(End { why, place: Some((trace, name)), .. }) => {
                let Place { call, site } = trace.place(name);
                settings::say(format_args!("lazy syncs {outcome} because {why}: {call} at {site}"));
            }
            None if put_off == 0 => {
                settings::say("lazy syncs never started because the program made no long run of short syncs.")
            }
            None => {}
        }
    }
}
