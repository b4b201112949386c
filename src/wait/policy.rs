//! When to spin, to yield and to sleep. This reads no clock and makes no call, so tests can run it in pretend time.

use std::ops::Range;
use std::time::Duration;

use super::forecast::Forecast;
use crate::config::Policy;

/// A wait is long after this. Few instructions can still be one long kernel, so spinning stops here.
pub const LONG: Duration = Duration::from_micros(200);
/// About what sleeping and being woken costs. A backlog that clears sooner is not worth sleeping through.
const WAKE_UP: Duration = Duration::from_micros(50);
const SHORTEST_NAP: Duration = Duration::from_micros(30);
/// The CPU budget: past [`LONG`], a wait spins through at most this many of the forecast's windows.
const MAX_WINDOWS: u32 = 2;

/// What a wait is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    /// The device, which needs no core.
    Device,
    /// Another thread, which may need this core.
    Thread,
    /// A worker that has several instructions to run first.
    Backlog,
    /// An idle worker's next instruction. It stays online for this long.
    NextInstruction(Duration),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Spin,
    Yield,
    /// For at most this long.
    Sleep(Duration),
}

/// The plan of one wait.
pub struct Pace {
    yield_from: Duration,
    sleep_from: Duration,
    /// Whether somebody will end a sleep. Otherwise the waiter takes naps.
    woken: bool,
    windows_left: u32,
    window: Option<Range<Duration>>,
}

impl Pace {
    #[inline]
    pub fn new(policy: Policy, expect: Expect, woken: bool, crowded: bool) -> Self {
        let yield_from = match (policy, expect) {
            _ if crowded => Duration::ZERO,
            (Policy::Spin, Expect::Device) => LONG,
            // A yield takes 0.3 µs, and an idle worker's next op often comes just one read later.
            (_, Expect::Device | Expect::NextInstruction(_)) => Duration::from_micros(25),
            _ => Duration::from_micros(4),
        };
        let (sleep_from, windows_left) = match (policy, expect) {
            (_, Expect::NextInstruction(online)) => (online, 0),
            (Policy::Spin, _) => (Duration::MAX, 0),
            (Policy::Block, _) => (Duration::ZERO, 0),
            (Policy::Adaptive, Expect::Backlog) => (WAKE_UP, 0),
            (Policy::Adaptive, _) => (LONG, MAX_WINDOWS),
        };
        Self { yield_from: yield_from.min(sleep_from), sleep_from, woken, windows_left, window: None }
    }

    /// Whether this kind of wait uses the forecast, and so should add to it.
    pub fn forecasts(&self) -> bool {
        self.windows_left > 0 || self.window.is_some()
    }

    #[inline]
    pub fn step(&mut self, waited: Duration, forecast: impl FnOnce() -> Forecast) -> Step {
        if waited < self.yield_from {
            Step::Spin
        } else if waited < self.sleep_from {
            Step::Yield
        } else {
            self.long_step(waited, forecast)
        }
    }

    fn long_step(&mut self, waited: Duration, forecast: impl FnOnce() -> Forecast) -> Step {
        if self.windows_left > 0 && self.window.as_ref().is_none_or(|window| window.end <= waited) {
            self.windows_left -= 1;
            let after = self.window.as_ref().map_or(Duration::ZERO, |window| window.end);
            self.window = Some(forecast().next_window(after).unwrap_or(Duration::MAX..Duration::MAX));
        }
        let sleep = if self.woken { Duration::MAX } else { nap(waited) };
        match &self.window {
            Some(window) if waited < window.start => Step::Sleep(sleep.min(window.start - waited)),
            Some(window) if waited < window.end => Step::Yield,
            _ => Step::Sleep(sleep),
        }
    }
}

/// Naps grow with the wait, so that it ends about 1% late at worst, and about 0.1% once it has lasted a second.
fn nap(waited: Duration) -> Duration {
    let longest = (waited / 1000).clamp(Duration::from_millis(1), Duration::from_millis(10));
    (SHORTEST_NAP + waited / 100).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn us(count: u64) -> Duration {
        Duration::from_micros(count)
    }

    /// Waits for `length` in pretend time, in which a sleep overshoots by 60 µs. Returns the time awake and late.
    fn simulate(mut pace: Pace, forecast: Forecast, length: Duration) -> (Duration, Duration) {
        let (mut now, mut awake) = (Duration::ZERO, Duration::ZERO);
        while now < length {
            match pace.step(now, || forecast) {
                Step::Sleep(nap) => now += nap + us(60),
                _ => (now, awake) = (now + us(1), awake + us(1)),
            }
        }
        (awake, now - length)
    }

    fn adaptive() -> Pace {
        Pace::new(Policy::Adaptive, Expect::Device, false, false)
    }

    fn after(lengths: &[u64]) -> Forecast {
        lengths.iter().fold(Forecast::default(), |forecast, &length| forecast.after(us(length)))
    }

    #[test]
    fn a_short_wait_never_sleeps_even_after_long_ones() {
        assert_eq!(simulate(adaptive(), after(&[10_000; 8]), us(199)), (us(199), us(0)));
    }

    #[test]
    fn an_unforeseen_wait_ends_within_100_us_and_1_percent() {
        for length in (201..50_000).step_by(97).map(us) {
            let (awake, late) = simulate(adaptive(), Forecast::default(), length);
            assert!(awake == LONG && late <= us(100) + length / 100, "{length:?}: {awake:?}, {late:?}");
        }
        assert!(simulate(adaptive(), Forecast::default(), us(1_000_000)).1 < us(1100));
    }

    #[test]
    fn waits_that_alternate_are_both_met_awake() {
        for length in [3_000, 10_000] {
            let (awake, late) = simulate(adaptive(), after(&[3_020, 10_050, 3_060, 10_090]), us(length));
            assert!(late < us(1) && awake < us(700), "{length}: {awake:?}, {late:?}");
        }
    }

    #[test]
    fn wrong_forecasts_stay_within_the_cpu_budget() {
        let forecast = after(&[1_000, 1_000, 2_000, 2_000, 3_000, 3_000, 4_000, 4_000]);
        assert!(simulate(adaptive(), forecast, us(50_000)).0 < us(700));
    }

    #[test]
    fn one_core_is_yielded_from_the_start() {
        for policy in [Policy::Adaptive, Policy::Spin] {
            assert_eq!(Pace::new(policy, Expect::Thread, true, true).step(us(0), Forecast::default), Step::Yield);
        }
    }
}
