//! When a wait goes to fvm's waiter before it goes to the driver. It is pure.

use std::time::Duration;

/// Waiting with fvm first costs a few microseconds. It is done once for each `LONG` that the thread has waited.
pub const LONG: Duration = Duration::from_millis(2);
/// So at most this many short waits pay for the long ones before them.
const MOST_SAVED: i32 = 8;
/// After fvm's waiter has lost some time, the thread waits as stock does for this many times as long.
const PENALTY: u32 = 100;

/// How many of a thread's next waits go to fvm's waiter first, and for how long.
#[derive(Clone, Copy)]
pub struct Credit {
    waits: i32,
    /// The longest of the thread's recent waits.
    longest: Duration,
}

impl Credit {
    pub const NONE: Self = Self { waits: 0, longest: Duration::ZERO };

    pub fn expects_long_waits(self) -> bool {
        self.waits > 0
    }

    pub fn spend(self) -> Option<Self> {
        self.expects_long_waits().then(|| Self { waits: self.waits - 1, ..self })
    }

    /// How long fvm's waiter may take. It waits until a stream is idle, which may never happen if another thread keeps
    /// that stream busy, whereas the driver waits only for the work that it found there.
    pub fn patience(self) -> Duration {
        self.longest.saturating_mul(2)
    }

    pub fn after_waiting(self, waited: Duration) -> Self {
        if waited < LONG {
            return self;
        }
        let waits = self.waits.saturating_add(in_longs(waited)).min(MOST_SAVED);
        Self { waits, longest: waited.max(self.longest - self.longest / 16) }
    }

    /// fvm's waiter ran out of patience, and the stream was busy even after the driver's wait.
    pub fn after_losing_time(self) -> Self {
        Self { waits: -in_longs(self.patience().saturating_mul(PENALTY)), longest: Duration::ZERO }
    }
}

/// For how long after a wait its thread still counts as one that waits long. A thread whose long waits take a tenth of
/// its time counts throughout, however many short waits come between them.
pub fn remembered_for(waited: Duration) -> Option<Duration> {
    (waited >= LONG).then(|| waited.saturating_mul(10).min(Duration::from_secs(1)))
}

fn in_longs(time: Duration) -> i32 {
    (time.as_nanos() / LONG.as_nanos()).try_into().unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of these waits, in microseconds, go to fvm's waiter first.
    fn eased(mut credit: Credit, waits: &[u64]) -> Vec<bool> {
        let step = |&wait| {
            let spent = credit.spend();
            credit = spent.unwrap_or(credit).after_waiting(Duration::from_micros(wait));
            spent.is_some()
        };
        waits.iter().map(step).collect()
    }

    #[test]
    fn only_long_waits_earn_the_waiter() {
        assert_eq!(eased(Credit::NONE, &[1900; 100]), [false; 100]);
        assert_eq!(eased(Credit::NONE, &[2000, 2000, 2000, 10, 10]), [false, true, true, true, false]);
    }

    #[test]
    fn short_waits_between_long_ones_do_not_lose_the_waiter() {
        assert_eq!(eased(Credit::NONE, &[10_000, 10, 10, 10].repeat(25))[1..], [true; 99]);
    }

    #[test]
    fn few_short_waits_pay_for_a_very_long_one() {
        let after = eased(Credit::NONE.after_waiting(Duration::MAX), &[10; 100]);
        assert_eq!(after.iter().filter(|&&eased| eased).count(), 8);
    }

    #[test]
    fn the_waiter_outlasts_the_longest_of_waits_that_vary() {
        let after = |credit: Credit, &ms| credit.after_waiting(Duration::from_millis(ms));
        assert!([50, 3, 3, 0, 3, 3].iter().fold(Credit::NONE, after).patience() > Duration::from_millis(50));
    }

    #[test]
    fn a_stream_that_never_falls_idle_is_left_to_the_driver_for_a_while() {
        let credit = Credit::NONE.after_waiting(Duration::from_millis(10)).after_losing_time();
        assert_eq!(eased(credit, &[10_000; 300]).iter().position(|&eased| eased), Some(201));
    }
}
