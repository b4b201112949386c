//! The loop that waits, with the caller's timeout, cancel check and lock hooks.

use std::time::{Duration, Instant};
use std::{hint, thread};

use super::deadline::{Deadline, LOOK_EVERY};
use super::hooks::Hooks;
use super::neighbours::Neighbours;
use super::parker::Counter;
use super::policy::{Action, Expect, LONG, Pace};
use crate::config::Settings;
use crate::counters::Count;
use crate::error::Error;
use crate::{exit, trace};

/// Polls between two looks at the clock.
const BURST: u32 = 8;
/// Most values arrive before the first thorough poll.
const FIRST_THOROUGH: Duration = Duration::from_micros(10);

/// How often a spinning reader wakes the stream's worker. This is half the time for which an idle worker usually stays
/// awake.
const ROUSE_EVERY: Duration = Duration::from_micros(100);

/// How much work a poll should do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Quick,
    /// Like `Quick`, but the thread has slept or run a hook, so anything may have changed, including the context.
    AfterSleep,
    /// The poll may query the driver, which takes over a microsecond. Such polls become rarer as the wait goes on.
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
    /// Without a subject, the timeout counts from the start of the wait.
    pub subject: Option<&'a dyn Subject>,
}

/// Something whose progress leads to the awaited condition, such as a stream.
pub trait Subject {
    /// Changes with each step forward. The timeout counts from the last change.
    fn progress(&self) -> u64;
    /// Says where the subject is stuck, for an error message.
    fn describe(&self) -> String;
    /// Whether the subject is stuck behind a graph capture, which the waiting thread itself may have begun.
    fn is_held_by_capture(&self) -> bool {
        false
    }
    /// Whether a worker is awake and waiting to launch the subject's next op.
    fn has_worker_online(&self) -> bool {
        false
    }
    /// The counter that a worker sleeps on, if that worker is likely to get work as soon as the wait for the device
    /// ends.
    fn bell(&self) -> Option<&Counter> {
        None
    }
}

impl Watch<'_> {
    pub fn device() -> Self {
        Self { expect: Expect::Device, wake: None, subject: None }
    }

    /// A wait for something that another thread will do without waking this one.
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
        // A query moves the driver's state into this core's cache, and a worker's next launch would have to fetch it
        // back. So with a worker awake, the first query comes later.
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
                Action::Sleep(limit) => {
                    sleeps += 1;
                    (if idle { Count::WorkerSleeps } else { Count::Sleeps }).add(1);
                    sleep(&watch, limit.min(next_check.saturating_sub(waited)));
                    poll(if thorough { Effort::Thorough } else { Effort::AfterSleep })
                }
                step => {
                    // Wake the worker only if this wait will still be spinning at the next wake-up. Otherwise every
                    // long wait would make the worker spin for nothing.
                    if waited >= next_rouse && pace.step(waited + ROUSE_EVERY, neighbours) == Action::Spin {
                        next_rouse = waited + ROUSE_EVERY;
                        watch.subject.and_then(Subject::bell).inspect(|bell| bell.rouse());
                    }
                    if step == Action::Yield {
                        yields += 1;
                        neighbours.yield_core();
                    }
                    poll(if thorough { Effort::Thorough } else { Effort::Quick })
                        || (step == Action::Spin && spin(poll))
                }
            };
            if done {
                break;
            }
            self.pause_for_exit();
            waited = start.elapsed();
        }
        self.pause_for_exit();
        // If another thread ended the sleep, the wait lasted until now. A nap may have overshot the real end, so the
        // time before the nap is used.
        pace.record(if sleeps > 0 && watch.wake.is_some() { start.elapsed() } else { waited });
        // If the wait ended right after it first gave up the core, the awaited thread probably needs this core.
        let gave_way_once = (yields, sleeps) == if neighbours.stranger { (0, 1) } else { (1, 0) };
        if gave_way_once && !neighbours.shared {
            Neighbours::note_shared();
        }
        if sleeps == 0 && !idle {
            Count::Spins.add(1);
        }
        Ok(())
    }

    /// Once the process is exiting, a worker that has waited must not go on to an op that nobody waits for.
    #[inline]
    fn pause_for_exit(&self) {
        if !self.settings.attended {
            exit::pause_worker();
        }
    }

    /// Checks the timeout and runs the hooks of a long wait. Returns when to do so next.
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
        // The counter has reached its target, but the condition does not hold yet. The other thread is between its two
        // stores, and may need this core.
        Some((counter, target)) if !counter.park(target, limit) => thread::yield_now(),
        Some(_) => {}
    }
}
