//! The waiter, its policy and its forecast together.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::forecast::{Forecast, Of};
use super::{Counter, Expect, Waiter, Watch};
use crate::config::{Policy, Settings};

/// Otherwise the thread would never learn when a steady op ends, and would always have to be woken, late.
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
    let window = Forecast::of_this_thread(Of::Thread).window().expect("two waits make a forecast");
    assert!(window.end >= LENGTH, "{window:?}");
}
