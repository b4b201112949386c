//! The waiter, its policy and its forecast together.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::forecast::{Awaited, Forecast};
use super::neighbours::Neighbours;
use super::policy::{Action, Pace};
use super::{Counter, Expect, Waiter, Watch};
use crate::config::{Policy, Settings};

/// Otherwise the thread would never learn how long a steady op takes. It would always have to be woken, and so be late.
#[test]
fn a_wait_that_another_thread_ends_is_forecast_with_its_whole_length() {
    const LENGTH: Duration = Duration::from_millis(20);
    let (settings, counter) = (Settings::unattended(Policy::Adaptive), &Counter::new());
    for round in 1..=2 {
        let (has_begun, beginning) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(move || {
                beginning.recv().unwrap();
                thread::sleep(LENGTH);
                counter.advance(round);
            });
            let watch = Watch { expect: Expect::Thread, wake: Some((counter, round)), subject: None };
            let mut polls = 0;
            let waited = Waiter::new(&settings).until(watch, |_| {
                // The wait's clock starts after its first poll.
                polls += 1;
                if polls == 2 {
                    has_begun.send(()).unwrap();
                }
                (counter.get() == round).then_some(())
            });
            assert!(waited.is_ok());
        });
    }
    let window = Forecast::of_this_thread(Awaited::Thread).window().expect("two waits make a forecast");
    assert!(window.end >= LENGTH, "{window:?}");
}

/// A reader or an idle worker that kept its only core would spin for its whole 200 µs on every round trip.
#[test]
fn a_thread_that_is_held_to_one_core_gives_way_at_once() {
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    let held = move || {
        sched_setaffinity(None, &one).unwrap();
        Neighbours::of_this_thread(Instant::now())
    };
    let neighbours = thread::spawn(held).join().unwrap();
    for expect in [Expect::Thread, Expect::NextInstruction(Duration::MAX)] {
        assert_eq!(Pace::new(Policy::Adaptive, expect, true).step(Duration::ZERO, neighbours), Action::Yield);
    }
}
