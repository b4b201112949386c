//! Decides when a wait spins, yields and sleeps. This module reads no clock and makes no system call, so tests can run
//! it in simulated time.
//!
//! A *nap* is a timed sleep that no other thread ends. A nap can end after the value has arrived, and a late host
//! leaves the device idle. So a wait naps only during time that all the thread's recent waits have lasted, or once a
//! nap is a negligible part of the time waited so far.

use std::cell::OnceCell;
use std::ops::Range;
use std::time::Duration;

use super::forecast::{Awaited, Forecast};
use super::neighbours::Neighbours;
use crate::config::Policy;

/// A wait counts as long after this time. It sleeps earlier only under the block policy, or behind a worker's backlog.
pub const LONG: Duration = Duration::from_micros(200);
/// About what sleeping and being woken costs. A backlog that clears sooner is not worth sleeping through.
const WAKE_UP: Duration = Duration::from_micros(50);
const SHORTEST_NAP: Duration = Duration::from_micros(30);
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// How much longer than asked a nap may take.
const OVERSHOOT: Duration = Duration::from_micros(100);
/// A shorter sleep than this is not worth the risk that the wait ends earlier than forecast.
const WORTH_SLEEPING: Duration = Duration::from_micros(500);
/// A wait spins through its forecast window only if the window is at most this wide. The second limit applies if
/// another thread would wake it.
const WIDEST_WINDOW: Duration = Duration::from_millis(15);
const WIDEST_WINDOW_IF_WOKEN: Duration = Duration::from_millis(1);

/// What a wait is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    /// The device, which needs no core. Such a wait never yields.
    Device,
    /// Another thread, which may need this core.
    Thread,
    /// A worker that has several instructions to run first.
    Backlog,
    /// An idle worker's next instruction. The worker stays awake for this long.
    NextInstruction(Duration),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Spin,
    Yield,
    /// For at most this long.
    Sleep(Duration),
}

/// The plan of one wait.
pub struct Pace {
    policy: Policy,
    expect: Expect,
    /// Whether another thread will end a sleep. Otherwise the waiter takes naps.
    woken: bool,
    window: OnceCell<Option<Range<Duration>>>,
}

impl Pace {
    #[inline]
    pub fn new(policy: Policy, expect: Expect, woken: bool) -> Self {
        Self { policy, expect, woken, window: OnceCell::new() }
    }

    fn forecast_of(&self) -> Awaited {
        if self.expect == Expect::Device { Awaited::Device } else { Awaited::Thread }
    }

    /// Adds a wait that has ended to the forecast, if it was long and is of a kind that uses the forecast.
    #[inline]
    pub fn record(&self, length: Duration) {
        if length >= LONG && self.policy == Policy::Adaptive && matches!(self.expect, Expect::Device | Expect::Thread) {
            Forecast::record(self.forecast_of(), length);
        }
    }

    #[inline]
    pub fn step(&self, waited: Duration, neighbours: Neighbours) -> Action {
        match self.sleep(waited, neighbours) {
            Some(limit) => Action::Sleep(limit),
            None if waited < self.gives_way_from(neighbours) => Action::Spin,
            None if neighbours.stranger && !self.was_told_to_stay_awake() => Action::Sleep(self.nap(waited)),
            None => Action::Yield,
        }
    }

    fn was_told_to_stay_awake(&self) -> bool {
        self.policy == Policy::Spin || matches!(self.expect, Expect::NextInstruction(online) if online > LONG)
    }

    /// When to start letting the awaited thread have this core.
    #[inline]
    fn gives_way_from(&self, Neighbours { one_core, pinned, shared, stranger }: Neighbours) -> Duration {
        match self.expect {
            Expect::Device => Duration::MAX,
            // One core only suggests that the awaited thread needs it. Beside a stranger, giving way means sleeping, so
            // do that only if another thread will wake this one. A timed nap could end after the value has arrived.
            _ if shared || ((one_core || pinned) && (self.woken || !stranger)) => Duration::ZERO,
            _ if stranger => LONG,
            // A worker that is inside a yield starts its next op 0.3 µs late, which matters only after a short wait.
            Expect::NextInstruction(_) => Duration::from_micros(125),
            // This is long enough for a worker to launch an op and its read.
            _ => Duration::from_micros(25),
        }
    }

    #[inline]
    fn sleep(&self, waited: Duration, neighbours: Neighbours) -> Option<Duration> {
        let from = match (self.policy, self.expect) {
            (_, Expect::NextInstruction(online)) => online,
            (Policy::Spin, _) => Duration::MAX,
            (Policy::Block, _) => Duration::ZERO,
            (Policy::Adaptive, Expect::Backlog) => WAKE_UP,
            (Policy::Adaptive, _) if waited >= LONG => return self.sleep_if_it_costs_no_time(waited, neighbours),
            (Policy::Adaptive, _) => LONG,
        };
        (waited >= from).then(|| self.nap(waited))
    }

    fn sleep_if_it_costs_no_time(&self, waited: Duration, neighbours: Neighbours) -> Option<Duration> {
        let nap = self.nap(waited);
        let widest = if self.woken { WIDEST_WINDOW_IF_WOKEN } else { WIDEST_WINDOW };
        let window = self.window.get_or_init(|| Forecast::of_this_thread(self.forecast_of()).window());
        match window.as_ref().filter(|window| waited < window.end) {
            Some(Range { start, .. }) if waited < *start && *start >= LONG + WORTH_SLEEPING => {
                Some(nap.max((waited / 200).min(LONGEST_NAP)).min(*start - waited))
            }
            Some(window) if window.end - window.start <= widest => None,
            // Sleep if another thread will wake this one, which is as prompt as a condition variable. Also sleep if the
            // process has one core, which the awaited thread can use better.
            _ if self.woken || neighbours.one_core => Some(nap),
            // With its overshoot, this nap is at most 0.5% of the time so far.
            _ => {
                (waited / 200).checked_sub(OVERSHOOT).filter(|&cheap| cheap >= SHORTEST_NAP).map(|cheap| cheap.min(nap))
            }
        }
    }

    /// Naps grow with the wait: 1% of the time so far, and 0.1% once it has lasted a second.
    fn nap(&self, waited: Duration) -> Duration {
        let longest = (waited / 1000).clamp(Duration::from_millis(1), LONGEST_NAP);
        if self.woken { Duration::MAX } else { (SHORTEST_NAP + waited / 100).min(longest) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const fn us(count: u64) -> Duration {
        Duration::from_micros(count)
    }

    /// Runs a new thread's waits for the device in pretend time, in which a sleep overshoots by 80 µs.
    /// Returns the shares of their total length that the thread was awake and that it was late, from the third on.
    fn simulate(lengths: impl IntoIterator<Item = u64> + Send) -> (f64, f64) {
        let run = || {
            let [mut total, mut awake, mut late] = [Duration::ZERO; 3];
            for (index, length) in lengths.into_iter().map(us).enumerate() {
                let (pace, mut now, mut spun) = (Pace::new(Policy::Adaptive, Expect::Device, false), us(0), us(0));
                let mut waited = now;
                while now < length {
                    waited = now;
                    match pace.step(now, Neighbours::default()) {
                        Action::Sleep(nap) => now += nap + us(80),
                        Action::Spin => (now, spun) = ((now + us(10)).min(length), spun + us(10)),
                        Action::Yield => panic!("a wait for the device yielded"),
                    }
                }
                pace.record(waited);
                if index >= 2 {
                    (total, awake, late) = (total + length, awake + spun, late + (now - length));
                }
            }
            (awake.div_duration_f64(total), late.div_duration_f64(total))
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())
    }

    #[test]
    fn steady_waits_sleep_and_end_awake() {
        for (length, most_awake) in [(1_000, 0.45), (10_000, 0.06), (1_000_000, 0.002)] {
            let (awake, late) = simulate((0..12).map(|round| length + round % 3 * 5));
            assert!(awake < most_awake && late < 1e-4, "{length}: {awake}, {late}");
        }
    }

    #[test]
    fn waits_that_alternate_are_never_late() {
        for pair in [[250, 400], [100, 10_000], [3_000, 10_000]] {
            assert_eq!(simulate(pair.into_iter().cycle().take(40)).1, 0.0, "{pair:?}");
        }
    }

    #[test]
    fn one_preempted_wait_does_not_keep_the_next_ones_awake() {
        assert!(simulate((0..40).map(|round| if round == 20 { 14_000 } else { 10_000 })).0 < 0.08);
    }

    #[test]
    fn long_waits_that_vary_sleep_through_their_spread() {
        let (awake, late) = simulate((0..12).map(|round| 950_000 + round * 37_000 % 100_000));
        assert!(awake < 0.01 && late < 0.001, "{awake}, {late}");
    }

    #[test]
    fn an_unforeseen_wait_is_late_by_half_a_percent_at_most() {
        for length in (201..200_000).step_by(1997) {
            assert!(simulate([0, 0, length]).1 <= 0.005, "{length}");
        }
        assert!(simulate([0, 0, 1_000_000]).0 < 0.03);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn waits_of_random_length_lose_next_to_nothing(
            (a, b) in (200..20_000u64, 200..20_000u64),
            shares in prop::collection::vec(0..=1000u64, 100),
        ) {
            let late = simulate(shares.iter().map(|share| a.min(b) + a.abs_diff(b) * share / 1000)).1;
            prop_assert!(late < 0.002, "{late}");
        }
    }

    #[test]
    fn a_wait_gives_way_as_its_neighbours_allow() {
        use {Action::*, Expect::*, Policy::*};
        let alone = Neighbours::default();
        let (pinned, stranger) = (Neighbours { pinned: true, ..alone }, Neighbours { stranger: true, ..alone });
        let both = Neighbours { pinned: true, ..stranger };
        let parks = || Sleep(Duration::MAX);
        let table = [
            (Adaptive, Thread, false, alone, 20, Action::Spin),
            (Adaptive, Thread, false, alone, 25, Yield),
            (Adaptive, NextInstruction(LONG), true, alone, 120, Action::Spin),
            (Adaptive, NextInstruction(LONG), true, alone, 125, Yield),
            (Adaptive, Thread, false, alone, 5_000, Yield),
            (Adaptive, Thread, true, alone, 200, parks()),
            (Adaptive, Thread, true, pinned, 0, Yield),
            (Adaptive, Thread, false, Neighbours { one_core: true, ..alone }, 200, Sleep(us(32))),
            (Adaptive, Device, false, both, 5_000, Action::Spin),
            (Adaptive, Thread, false, both, 199, Action::Spin),
            (Adaptive, Thread, false, both, 200, Sleep(us(32))),
            (Adaptive, Thread, true, both, 0, parks()),
            (Adaptive, Thread, false, Neighbours { shared: true, ..stranger }, 0, Sleep(us(30))),
            (Adaptive, NextInstruction(LONG), true, stranger, 100, Action::Spin),
            (Policy::Spin, Device, false, pinned, 1_000_000, Action::Spin),
            (Policy::Spin, Thread, true, pinned, 1_000_000, Yield),
            (Block, Device, false, alone, 0, Sleep(us(30))),
        ];
        for (row, (policy, expect, woken, neighbours, waited, step)) in table.into_iter().enumerate() {
            assert_eq!(Pace::new(policy, expect, woken).step(us(waited), neighbours), step, "row {row}");
        }
    }
}
