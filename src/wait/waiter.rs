//! The loop that waits, with the caller's timeout, cancel check and lock hooks.

use std::time::{Duration, Instant};
use std::{hint, thread};

use super::deadline::{Deadline, LOOK_EVERY};
use super::hooks::Hooks;
use super::neighbours::Neighbours;
use super::parker::Counter;
use super::policy::{Expect, LONG, Pace, Step};
use crate::config::Settings;
use crate::counters::Count;
use crate::error::Error;
use crate::{exit, trace};

/// Polls between two looks at the clock.
const BURST: u32 = 8;
/// Most values arrive before the first thorough poll.
const FIRST_THOROUGH: Duration = Duration::from_micros(10);

/// Half of a worker's usual time online.
const ROUSE_EVERY: Duration = Duration::from_micros(100);

/// How hard a poll should look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Quick,
    /// Quick, but after a sleep or a hook, during which anything may have happened.
    AfterSleep,
    /// It may ask the driver, which takes over a microsecond. These come ever more rarely.
    Thorough,
}

/// Why a wait ended early.
pub enum Stop {
    TimedOut(Duration),
    Cancelled,
    Captured,
}

impl Stop {
    #[cold]
    pub fn error(self, subject: &str) -> Error {
        match self {
            Self::TimedOut(timeout) => crate::floats::in_default_environment(|| {
                let seconds = timeout.as_secs_f64();
                error!(FVM_ERR_TIMEOUT, "timed out after {seconds} s without progress, waiting for {subject}")
            }),
            Self::Cancelled => error!(FVM_ERR_CANCELLED, "cancelled while waiting for {subject}"),
            Self::Captured => {
                error!(FVM_ERR_CAPTURING, "a graph capture is holding up {subject}: end the capture first")
            }
        }
    }
}

/// What is known about the thing waited for.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub expect: Expect,
    /// The condition holds by the time that this counter reaches this value, so the waiter can sleep on it.
    pub wake: Option<(&'a Counter, u64)>,
    /// Without one, the timeout counts from the start.
    pub subject: Option<&'a dyn Subject>,
}

/// Something that works its way towards the condition, such as a stream.
pub trait Subject {
    /// Changes with each step forward. The timeout counts from the last change.
    fn progress(&self) -> u64;
    /// Where it is stuck, for a message.
    fn describe(&self) -> String;
    /// Whether it is stuck behind a capture, which may be the waiting thread's own.
    fn is_held_by_capture(&self) -> bool {
        false
    }
    /// Whether a worker is waiting, awake, to launch the next op there.
    fn has_worker_online(&self) -> bool {
        false
    }
    /// What a worker sleeps on that is likely to get work as soon as the wait for the device ends.
    fn bell(&self) -> Option<&Counter> {
        None
    }
}

impl Watch<'_> {
    pub fn device() -> Self {
        Self { expect: Expect::Device, wake: None, subject: None }
    }

    /// Something that another thread will do, without telling us.
    pub fn condition() -> Self {
        Self { expect: Expect::Thread, ..Self::device() }
    }
}

/// Serves all the waits of one call. If they released the host's lock, dropping it takes the lock back, so it must be
/// dropped with none of fvm's own locks held.
pub struct Waiter<'a> {
    pub settings: &'a Settings,
    pub hooks: Hooks<'a>,
}

impl<'a> Waiter<'a> {
    #[inline]
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, hooks: Hooks::new(settings) }
    }

    /// Waits until `poll` gives something.
    #[inline]
    pub fn until<T>(&mut self, watch: Watch, mut poll: impl FnMut(Effort) -> Option<T>) -> Result<T, Stop> {
        let mut found = poll(Effort::Quick);
        if found.is_none() {
            self.run(watch, &mut |effort| {
                found = poll(effort);
                found.is_some()
            })?;
        }
        Ok(found.expect("the wait ended because it was found"))
    }

    /// Waits for the device with no timeout and no cancel check, because it will write to the caller's memory.
    pub fn until_regardless(&mut self, mut is_done: impl FnMut() -> bool) {
        self.hooks.may_stop = false;
        let _never_stops = self.until(Watch::device(), |_| is_done().then_some(()));
        self.hooks.may_stop = true;
    }

    fn run(&mut self, watch: Watch, poll: &mut dyn FnMut(Effort) -> bool) -> Result<(), Stop> {
        let idle = matches!(watch.expect, Expect::NextInstruction(_));
        let _range = if idle { None } else { trace::range("wait") };
        let start = Instant::now();
        let mut neighbours =
            if watch.expect == Expect::Device { Neighbours::default() } else { Neighbours::of_this_thread(start) };
        let pace = Pace::new(self.settings.policy, watch.expect, watch.wake.is_some());
        let mut deadline = Deadline::default();
        let first_sample = match self.settings.timeout {
            Duration::MAX => watch.subject.map_or(Duration::MAX, |_| LOOK_EVERY),
            timeout => LONG.min(timeout),
        };
        let mut next_check = first_sample.min(self.hooks.due_in(start));
        // A query moves the driver's state to this core, and a worker's next launch would have to fetch it back.
        let mut next_thorough =
            if watch.subject.is_some_and(Subject::has_worker_online) { LONG } else { FIRST_THOROUGH };
        let (mut waited, mut sleeps, mut yields) = (Duration::ZERO, 0u64, 0u64);
        let mut next_rouse =
            if watch.expect == Expect::Device && self.settings.attended { ROUSE_EVERY } else { Duration::MAX };
        loop {
            if waited >= next_check {
                if poll(Effort::Thorough) {
                    break;
                }
                next_check = self.check(&watch, &mut deadline, start, waited)?;
                if poll(Effort::AfterSleep) {
                    break;
                }
            }
            let thorough = waited >= next_thorough;
            if thorough {
                next_thorough = waited + FIRST_THOROUGH + waited / 16;
            }
            let done = match pace.step(waited, neighbours) {
                Step::Sleep(limit) => {
                    sleeps += 1;
                    (if idle { Count::WorkerSleeps } else { Count::Sleeps }).add(1);
                    sleep(&watch, limit.min(next_check.saturating_sub(waited)));
                    poll(if thorough { Effort::Thorough } else { Effort::AfterSleep })
                }
                step => {
                    // Only if this wait will still be awake then, or each long one would cost the worker a spell.
                    if waited >= next_rouse && pace.step(waited + ROUSE_EVERY, neighbours) == Step::Spin {
                        next_rouse = waited + ROUSE_EVERY;
                        watch.subject.and_then(Subject::bell).inspect(|bell| bell.rouse());
                    }
                    if step == Step::Yield {
                        yields += 1;
                        neighbours.yield_core();
                    }
                    poll(if thorough { Effort::Thorough } else { Effort::Quick }) || (step == Step::Spin && spin(poll))
                }
            };
            if done {
                break;
            }
            self.pause_for_exit();
            waited = start.elapsed();
        }
        self.pause_for_exit();
        // A sleep that another thread ends lasts until the end of the wait. A nap may have run past that end.
        pace.record(if sleeps > 0 && watch.wake.is_some() { start.elapsed() } else { waited });
        // One step ended it, and that step did not meet a stranger.
        let gave_way_once = (yields, sleeps) == if neighbours.stranger { (0, 1) } else { (1, 0) };
        if gave_way_once && !neighbours.shared {
            Neighbours::note_shared();
        }
        if sleeps == 0 && !idle {
            Count::Spins.add(1);
        }
        Ok(())
    }

    /// A worker's own wait must not lead on to an op that nobody waits for, once the process is exiting.
    #[inline]
    fn pause_for_exit(&self) {
        if !self.settings.attended {
            exit::pause_worker();
        }
    }

    /// The duties of a long wait. Returns when they are next due.
    #[cold]
    fn check(
        &mut self,
        watch: &Watch,
        deadline: &mut Deadline,
        start: Instant,
        waited: Duration,
    ) -> Result<Duration, Stop> {
        let timeout = if self.hooks.may_stop { self.settings.timeout } else { Duration::MAX };
        if self.settings.attended && waited >= LOOK_EVERY && watch.subject.is_some_and(Subject::is_held_by_capture) {
            return Err(Stop::Captured);
        }
        let progress = watch.subject.filter(|_| timeout != Duration::MAX).map(Subject::progress);
        let interval = deadline.look(timeout, waited, progress).ok_or(Stop::TimedOut(timeout))?;
        if self.hooks.run() {
            return Err(Stop::Cancelled);
        }
        // The clock is read again, since the hooks may have taken any time.
        let now = Instant::now();
        let has_nothing_to_look_at = timeout == Duration::MAX && watch.subject.is_none();
        let interval = if has_nothing_to_look_at { Duration::MAX } else { interval };
        Ok((now - start).saturating_add(interval.min(self.hooks.due_in(now))))
    }
}

#[inline]
fn spin(poll: &mut dyn FnMut(Effort) -> bool) -> bool {
    (0..BURST).any(|_| {
        hint::spin_loop();
        poll(Effort::Quick)
    })
}

fn sleep(watch: &Watch, limit: Duration) {
    match watch.wake {
        None => thread::sleep(limit),
        // The counter is there but the condition is not yet: its thread is between two stores, and may need this core.
        Some((counter, target)) if !counter.park(target, limit) => thread::yield_now(),
        Some(_) => {}
    }
}
