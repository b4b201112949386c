//! The reports that are open in this process.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::{mem, ptr};

use super::stack::Stack;
use super::tally::{Tally, Waits};
use crate::kind::Kind;
use crate::{lock, settings};

/// Why lazy syncs ended, and in which call.
#[derive(Clone)]
pub struct End {
    pub why: String,
    pub stack: Option<Arc<Stack>>,
    /// If this is given, the end is worth telling only if the program has made more syncs than this in all.
    pub syncs_before: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WaitOrigin {
    /// An index of [`State::stacks`].
    Native(usize),
    Python(u64),
}

/// One open report. Its times are nanoseconds of [`now`].
#[derive(Default)]
pub struct Recording {
    /// A block starts when it is opened, and a whole program at its first wait.
    pub start: Option<i64>,
    pub tallies: HashMap<(WaitOrigin, Kind), Tally>,
}

/// The number of the whole program's recording. Blocks of Python count on from it.
pub const PROGRAM: u64 = 0;

#[derive(Default)]
pub struct State {
    pub open: BTreeMap<u64, Recording>,
    has_started: bool,
    pub stacks: Vec<Arc<Stack>>,
    pub end_of_laziness: Option<End>,
}

/// Whether any report is open. It is all that a call pays while none is.
static IS_ON: AtomicBool = AtomicBool::new(false);
static IS_OVER: AtomicBool = AtomicBool::new(false);
/// A forked child leaves its parent's state alone, which may be locked, and makes its own.
static STATE: AtomicPtr<Mutex<State>> = AtomicPtr::new(ptr::null_mut());

/// Whether the Python package names this process's places, and so ends its report.
pub static HAS_PYTHON: AtomicBool = AtomicBool::new(false);

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Whether the user wants a report of the whole program, and that has not ended. It need not have started yet.
pub fn is_wanted() -> bool {
    settings::get().report && !IS_OVER.load(Relaxed)
}

pub fn state() -> MutexGuard<'static, State> {
    extern "C" fn forget() {
        STATE.store(ptr::null_mut(), SeqCst);
    }
    if STATE.load(SeqCst).is_null() {
        static ONCE: Once = Once::new();
        // SAFETY: `-z nodelete` keeps the handler mapped.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
        let _ = STATE.compare_exchange(ptr::null_mut(), Box::leak(Box::default()), SeqCst, SeqCst);
    }
    // SAFETY: a state is never freed.
    lock(unsafe { &*STATE.load(SeqCst) })
}

/// Python's C code reads the same clock.
pub fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the output is a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Opens the whole program's report, once, if the user wants one.
pub fn start() {
    if settings::get().report {
        let mut state = state();
        if !mem::replace(&mut state.has_started, true) {
            state.open(PROGRAM, None);
        }
    }
}

impl State {
    pub fn open(&mut self, number: u64, start: Option<i64>) {
        self.open.insert(number, Recording { start, ..Recording::default() });
        IS_ON.store(true, Relaxed);
    }

    /// Returns whether this is the whole program's first wait.
    pub fn add(&mut self, origin: WaitOrigin, waits: &Waits) -> bool {
        let mut is_first = false;
        let began = waits.end - waits.waited;
        for (&number, recording) in &mut self.open {
            is_first |= recording.start.is_none();
            let start = recording.start.get_or_insert(began);
            if number == PROGRAM {
                // Threads count their waits out of order, so the first one to be counted may not be the earliest.
                *start = began.min(*start);
            }
            let start = *start;
            let waits = Waits { waited: waits.waited.min(waits.end - start), ..*waits };
            if waits.end >= start {
                recording.tallies.entry((origin, waits.kind)).or_default().add(&waits);
            }
        }
        is_first
    }

    pub fn close(&mut self, number: u64) -> Option<Recording> {
        let recording = self.open.remove(&number);
        IS_ON.store(!self.open.is_empty(), Relaxed);
        IS_OVER.fetch_or(number == PROGRAM, Relaxed);
        recording
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kind::Service;

    #[test]
    fn an_early_wait_that_is_counted_late_belongs_to_the_program_but_not_to_a_later_block() {
        const BLOCK: u64 = PROGRAM + 1;
        let mut state = State::default();
        state.open.insert(PROGRAM, Recording::default());
        state.open.insert(BLOCK, Recording { start: Some(50), ..Recording::default() });
        for end in [100, 20] {
            state.add(WaitOrigin::Python(1), &Waits::new(Kind::Stream, Service::Driver, end, 10));
        }
        let calls = |number: u64| state.open[&number].tallies.values().map(Tally::calls).sum::<u64>();
        assert_eq!((calls(PROGRAM), state.open[&PROGRAM].start, calls(BLOCK)), (2, Some(10), 1));
    }
}
