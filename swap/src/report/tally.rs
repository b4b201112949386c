//! What is kept of the waits at one place, and the loop that such tallies show. A tally's size does not depend on how
//! many calls there were, but for one mark each time that their number doubles. All times are nanoseconds.

use crate::kind::{Kind, Service};

/// A place with fewer calls happens once.
const FEWEST_IN_A_LOOP: u64 = 3;
/// A place with this many calls can show where the loop is.
const MANY: u64 = 8;

/// A wait, or all those of one call from Python. It is `fvm_report_waits` in `python/native/report/swap.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Waits {
    pub kind: Kind,
    pub service: Service,
    pub end: i64,
    pub waited: i64,
    /// It began right behind another read.
    pub follows_a_read: bool,
    /// The what-if experiment has made it longer.
    pub is_disturbed: bool,
}

impl Waits {
    pub fn new(kind: Kind, service: Service, end: i64, waited: i64) -> Self {
        Self { kind, service, end, waited, follows_a_read: false, is_disturbed: false }
    }
}

/// Running totals, up to the call that ended at `time`.
#[derive(Clone, Copy, Default)]
struct Mark {
    time: i64,
    calls: u64,
    waited: i64,
    plain_calls: u64,
    plain_waited: i64,
}

impl Mark {
    /// The mean wait since `earlier`. The calls that the experiment has left alone stand for all.
    fn mean_wait_since(&self, earlier: &Self) -> f64 {
        match self.plain_calls - earlier.plain_calls {
            0 => (self.waited - earlier.waited) as f64 / (self.calls - earlier.calls) as f64,
            calls => (self.plain_waited - earlier.plain_waited) as f64 / calls as f64,
        }
    }

    fn mean_gap_since(&self, earlier: &Self) -> f64 {
        (self.time - earlier.time) as f64 / (self.calls - earlier.calls).max(1) as f64
    }
}

#[derive(Default)]
pub struct Tally {
    last: Mark,
    /// After calls 1, 2, 4 and so on.
    marks: Vec<Mark>,
    /// How many of the times from one call to the next had each binary logarithm.
    gaps: Vec<u64>,
    services: [u64; Service::CouldBePutOff as usize + 1],
    following_a_read: u64,
}

/// When a place was in use and how long it waited, had its slow first calls been like the others.
#[derive(Clone, Copy)]
pub struct Span {
    start: f64,
    end: f64,
    pub waited: f64,
    calls: u64,
    /// A burst of calls is one step.
    steps: u64,
}

impl Tally {
    pub fn add(&mut self, waits: &Waits) {
        let last = &mut self.last;
        if last.calls > 0 {
            let index = (waits.end - last.time).max(1).ilog2() as usize;
            self.gaps.resize(self.gaps.len().max(index + 1), 0);
            self.gaps[index] += 1;
        }
        last.time = last.time.max(waits.end);
        last.calls += 1;
        last.waited += waits.waited;
        if !waits.is_disturbed {
            last.plain_calls += 1;
            last.plain_waited += waits.waited;
        }
        if last.calls.is_power_of_two() {
            self.marks.push(*last);
        }
        self.services[waits.service as usize] += 1;
        self.following_a_read += u64::from(waits.follows_a_read);
    }

    pub fn calls(&self) -> u64 {
        self.last.calls
    }

    pub fn waited(&self) -> f64 {
        self.last.mean_wait_since(&Mark::default()) * self.last.calls as f64
    }

    pub fn served(&self, service: Service) -> u64 {
        self.services[service as usize]
    }

    pub fn follows_a_read(&self) -> bool {
        2 * self.following_a_read > self.last.calls
    }

    /// `None` for a place that happens once. Up to an eighth of the calls are taken for a warm-up, if they were slow.
    pub fn span(&self) -> Option<Span> {
        let Mark { calls, time, .. } = Some(self.last).filter(|last| last.calls >= FEWEST_IN_A_LOOP)?;
        let early = &self.marks[..=(calls / 8).max(1).ilog2() as usize];
        let settled = early.last()?;
        let is_warm = |mark: &&Mark| settled.mean_gap_since(mark) <= 1.25 * self.last.mean_gap_since(settled);
        let warm = early.iter().find(is_warm)?;
        let gap = self.last.mean_gap_since(warm);
        let long_gaps = self.gaps.iter().skip(((gap / 4.0) as u64).max(1).ilog2() as usize);
        Some(Span {
            start: time as f64 - gap * calls as f64,
            end: time as f64,
            waited: self.last.mean_wait_since(warm) * calls as f64,
            calls,
            steps: 1 + long_gaps.sum::<u64>(),
        })
    }
}

impl Span {
    fn length(&self) -> f64 {
        (self.end - self.start).max(1.0)
    }
}

/// The stretches of time in which the program repeats its waits. Training and then evaluating makes two.
pub struct Loop {
    stretches: Vec<(f64, f64)>,
    pub steps: u64,
    pub step: f64,
}

impl Loop {
    /// The main place repeats longest and most often. Others of a like length and rate widen the loop, while a burst
    /// of uploads at start-up and a helper that is called now and then do not.
    pub fn find(mut spans: Vec<Span>) -> Option<Self> {
        let fewest = spans.iter().map(|span| span.calls).max()?.min(MANY);
        spans.retain(|span| span.calls >= fewest);
        // An integer logarithm spares every program the loading of libm.
        let weight = |span: &Span| span.length() * f64::from(span.calls.ilog2());
        let main = *spans.iter().max_by(|one, other| weight(one).total_cmp(&weight(other)))?;
        spans.retain(|span| span.length() >= main.length() / 4.0 && span.calls >= main.calls / 100);

        spans.sort_by(|one, other| one.start.total_cmp(&other.start));
        let mut stretches: Vec<(f64, f64)> = Vec::new();
        for span in &spans {
            match stretches.last_mut() {
                Some((_, end)) if span.start <= *end => *end = end.max(span.end),
                _ => stretches.push((span.start, span.start + span.length())),
            }
        }
        let most = spans.iter().map(|span| span.waited).fold(0.0, f64::max);
        let pace = spans.iter().filter(|span| span.waited >= most / 10.0).max_by_key(|span| span.steps)?;
        Some(Self { stretches, steps: pace.steps, step: pace.length() / pace.steps as f64 })
    }

    pub fn length(&self) -> f64 {
        self.stretches.iter().map(|(start, end)| end - start).sum()
    }

    pub fn holds(&self, span: &Span) -> bool {
        let overlap = |&(start, end): &(f64, f64)| (span.end.min(end) - span.start.max(start)).max(0.0);
        self.stretches.iter().map(overlap).sum::<f64>() >= (span.end - span.start) / 2.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: i64 = 1_000_000;

    /// Takes the end and the length of each wait.
    fn span(waits: impl IntoIterator<Item = (i64, i64)>) -> Span {
        let mut tally = Tally::default();
        waits.into_iter().for_each(|(end, waited)| tally.add(&Waits::new(Kind::Stream, Service::Driver, end, waited)));
        tally.span().unwrap()
    }

    fn steps(start: i64, count: i64, step: i64, waited: i64) -> impl Iterator<Item = (i64, i64)> {
        (1..=count).map(move |index| (start + index * step, waited))
    }

    #[test]
    fn start_up_and_a_slow_first_step_are_not_the_loops() {
        let weights = span(steps(0, 400, MS / 4, MS / 5));
        let helper = span(steps(0, 10, 1000 * MS, MS));
        let read = span([(200 * MS, 150 * MS)].into_iter().chain(steps(9000 * MS, 300, 9 * MS, 3 * MS)));
        let found = Loop::find(vec![weights, read]).unwrap();
        assert_eq!((found.holds(&weights), found.holds(&helper), found.holds(&read)), (false, false, true));
        assert_eq!((found.steps, found.step, read.waited / found.length()), (301, 9e6, 1.0 / 3.0));
    }

    #[test]
    fn a_burst_of_calls_is_one_step_and_a_rare_line_is_none() {
        let uploads = span((0..300).map(|index| (index / 3 * 20 * MS + index % 3 * MS / 20, MS / 50)));
        let logging = span(steps(0, 10, 200 * MS, MS));
        let found = Loop::find(vec![uploads, logging]).unwrap();
        assert_eq!((found.steps, (found.step / 1e6).round(), found.holds(&logging)), (100, 20.0, true));
    }

    #[test]
    fn the_pause_between_two_loops_is_left_out() {
        let (train, evaluate) = (span(steps(0, 100, 10 * MS, MS)), span(steps(5000 * MS, 100, 5 * MS, MS)));
        assert_eq!(Loop::find(vec![train, evaluate]).unwrap().length(), 1500e6);
    }

    #[test]
    fn the_calls_that_the_experiment_has_left_alone_stand_for_all() {
        let mut tally = Tally::default();
        for (waited, is_disturbed) in [(2, false), (50, true), (4, false)] {
            tally.add(&Waits { is_disturbed, ..Waits::new(Kind::Item, Service::Read, 0, waited) });
        }
        assert_eq!(tally.waited(), 9.0);
    }
}
