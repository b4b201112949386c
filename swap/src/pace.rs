//! The swap's two policies: when a wait goes to fvm's waiter first, and when a copy is left to the runtime.

use std::time::{Duration, Instant};

/// Waiting with fvm first costs a few microseconds. It is done once for each `LONG` that the thread has waited.
const LONG: Duration = Duration::from_millis(2);
/// So at most this many short waits pay for the long ones before them.
const MOST_SAVED: i32 = 8;
/// In units of `LONG`: how much a thread waits as stock does, after fvm's waiter has cost it its place in the stream.
const PENALTY: i32 = 200;

/// How many of a thread's next waits go to fvm's waiter first.
#[derive(Clone, Copy)]
pub struct Credit(i32);

impl Credit {
    pub const NONE: Self = Self(0);

    pub fn spend(self) -> Option<Self> {
        (self.0 > 0).then(|| Self(self.0 - 1))
    }

    pub fn after_waiting(self, waited: Duration) -> Self {
        let earned = (waited.as_nanos() / LONG.as_nanos()).min(PENALTY as u128) as i32;
        Self((self.0 + earned).min(MOST_SAVED))
    }

    /// After fvm's waiter, the runtime's own call took `rest` and copied `bytes`. If that was long too, another
    /// thread got its work into the stream meanwhile, which the call alone would not have waited for.
    pub fn after_the_rest(self, rest: Duration, bytes: usize) -> Self {
        if rest > LONG + Duration::from_nanos(bytes as u64) { Self(-PENALTY) } else { self }
    }
}

/// With the runtime's turn that makes a prime period, so each of a loop's copies gets that turn in time.
const MOST_READS: u32 = 16;
const LONGEST: Duration = Duration::from_millis(5);

/// The reads in a context since the runtime last made a copy there. The runtime's own waits also flush kernels'
/// `printf` and trim pools, so it gets a turn now and then.
#[derive(Default)]
pub struct Streak {
    reads: u32,
    since: Option<Instant>,
}

impl Streak {
    /// Whether the copy that starts `now` may be a read.
    pub fn goes_on(&mut self, now: Instant) -> bool {
        self.reads += 1;
        let goes_on = self.reads <= MOST_READS && now - *self.since.get_or_insert(now) < LONGEST;
        if !goes_on {
            *self = Self::default();
        }
        goes_on
    }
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
    fn a_shared_stream_is_left_to_the_runtime_for_a_while() {
        let (credit, rest) = (Credit(1), Duration::from_millis(10));
        assert_eq!(eased(credit.after_the_rest(rest, 0), &[10_000; 50]).iter().position(|&eased| eased), Some(41));
        assert_eq!(eased(credit.after_the_rest(rest, 100 << 20), &[10_000]), [true]);
    }

    #[test]
    fn the_runtime_gets_a_turn_after_many_reads_or_a_while() {
        let turns = |step: u64| {
            let (mut streak, start) = (Streak::default(), Instant::now());
            (0..40).filter(|i| !streak.goes_on(start + Duration::from_micros(i * step))).take(2).collect::<Vec<_>>()
        };
        assert_eq!([turns(10), turns(1000), turns(1_000_000)], [[16, 33], [5, 11], [1, 3]]);
    }
}
