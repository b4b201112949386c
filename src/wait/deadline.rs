//! The timeout of one wait. This module reads no clock, so tests can run it in simulated time.
//!
//! The clock keeps running while a job is suspended by Ctrl-Z, a debugger or a scheduler, but the work that the job
//! waits for may not. Nothing tells a library that it was suspended. So a wait checks its deadline at short intervals,
//! and a gap between two checks counts as two intervals at most.

use std::time::Duration;

use super::policy::LONG;

/// Even a wait that another thread will wake checks on its subject this often.
pub const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Deadline {
    progress: Option<u64>,
    /// How long the wait had lasted at the last look.
    looked_at: Duration,
    /// The time that counts, since the last progress.
    counted: Duration,
}

impl Deadline {
    /// Returns how soon to check again, or `None` if the wait has timed out. A change of `progress` restarts the
    /// timeout.
    pub fn look(&mut self, timeout: Duration, waited: Duration, progress: Option<u64>) -> Option<Duration> {
        let interval = (timeout / 16).clamp(LONG, LOOK_EVERY);
        self.counted += (waited - std::mem::replace(&mut self.looked_at, waited)).min(2 * interval);
        if std::mem::replace(&mut self.progress, progress).is_some_and(|before| Some(before) != progress) {
            self.counted = Duration::ZERO;
        }
        (self.counted < timeout).then(|| interval.min(timeout - self.counted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long a wait runs until it times out, if its look number `stopped_at` comes an hour late.
    fn running_time(timeout: Duration, stopped_at: usize) -> Duration {
        let (mut deadline, mut ran, mut stopped) = (Deadline::default(), Duration::ZERO, Duration::ZERO);
        for look in 0.. {
            stopped += Duration::from_secs(if look == stopped_at { 3600 } else { 0 });
            let Some(interval) = deadline.look(timeout, ran + stopped, None) else { break };
            ran += interval;
        }
        ran
    }

    #[test]
    fn a_suspension_takes_at_most_an_eighth_of_the_timeout_and_at_most_a_second() {
        for timeout in [10, 1000, 60_000].map(Duration::from_millis) {
            assert_eq!(running_time(timeout, usize::MAX), timeout);
            for stopped_at in 0..130 {
                assert!(timeout - running_time(timeout, stopped_at) <= (timeout / 8).min(Duration::from_secs(1)));
            }
        }
    }
}
