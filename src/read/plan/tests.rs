use super::*;

const ONE: ReadRequest = ReadRequest {
    values: 1,
    bytes: 4,
    suits_kernel: true,
    timing: Timing::Now,
    route: Route::Poll,
    transport: Some(Transport::Auto),
    may_be_busy: true,
};
const MANY: ReadRequest = ReadRequest { values: 8, bytes: 32, ..ONE };
const KERNEL: Means = Means::Kernel(Launch::Dependent);
const ASK: Means = Means::KernelIfBusy(Launch::Dependent);

const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

const fn one(went: Went, waited: u64) -> Observation {
    Observation { values: 1, went, waited: us(waited) }
}

const QUICK: Observation = one(Went::Copy, 3);
const LATE_COPY: Observation = one(Went::Copy, 40);
const SLOW_COPY: Observation = one(Went::CopyOnIdleStream, 3000);
const STARVED: Observation = one(Went::Starved(us(1500)), 1500);

fn after(reports: &[Observation]) -> History {
    reports.iter().copied().fold(History::default(), History::after)
}

/// How many such reads it takes until the plan changes.
fn reads_until_change(request: &ReadRequest, history: &mut History, report: Observation) -> usize {
    let before = plan(request, history);
    let changes = |_: &usize| {
        *history = history.after(report);
        plan(request, history) != before
    };
    (1..1_000_000).find(changes).unwrap()
}

#[test]
fn the_request_and_the_history_choose_the_means() {
    let late = &[LATE_COPY, LATE_COPY][..];
    let forced = ReadRequest { transport: Some(Transport::Kernel), ..ONE };
    let table: [(ReadRequest, &[Observation], Means); 21] = [
        (ONE, &[], Means::Copy),
        (ONE, &[LATE_COPY], Means::Copy),
        (ONE, late, ASK),
        (ONE, &[LATE_COPY, QUICK, LATE_COPY, QUICK], ASK),
        (ONE, &[LATE_COPY, LATE_COPY, SLOW_COPY], ASK),
        (ONE, &[SLOW_COPY, SLOW_COPY], KERNEL),
        (ONE, &[SLOW_COPY, SLOW_COPY, STARVED], Means::Copy),
        (ReadRequest { may_be_busy: false, ..ONE }, late, Means::Copy),
        (ReadRequest { transport: None, ..ONE }, late, Means::Copy),
        (ReadRequest { route: Route::Sync, ..ONE }, late, Means::Copy),
        (ReadRequest { values: 2, ..ONE }, late, ASK),
        (forced, &[STARVED], KERNEL),
        (ReadRequest { route: Route::Sync, ..forced }, &[], Means::Kernel(Launch::Plain)),
        (ReadRequest { suits_kernel: false, ..forced }, late, Means::Copy),
        (ReadRequest { timing: Timing::Later, ..forced }, late, Means::Copy),
        (ReadRequest { bytes: 0, ..forced }, late, Means::Copy),
        (MANY, &[], KERNEL),
        (MANY, &[STARVED], Means::Copy),
        (ReadRequest { transport: None, timing: Timing::Later, ..MANY }, &[], Means::Kernel(Launch::Plain)),
        (ReadRequest { transport: None, ..MANY }, &[STARVED], Means::Copy),
        (ReadRequest { transport: Some(Transport::Copy), ..MANY }, late, Means::Copy),
    ];
    for (row, (request, reports, means)) in table.into_iter().enumerate() {
        assert_eq!(plan(&request, &after(reports)).means, means, "row {row}");
    }
}

#[test]
fn only_a_polled_read_that_fits_a_slot_is_signalled_by_it() {
    use {Route::*, Signal::*};
    for (route, bytes, expected) in
        [(Poll, 1, Slot), (Poll, 512, Slot), (Poll, 513, Event), (Poll, 0, Event), (Sync, 4, Event)]
    {
        assert_eq!(
            plan(&ReadRequest { route, bytes, ..ONE }, &History::default()).signal,
            expected,
            "{route:?}, {bytes}"
        );
    }
}

#[test]
fn ready_values_stop_the_asking_within_a_few_reads() {
    assert_eq!(reads_until_change(&ONE, &mut after(&[LATE_COPY; 100]), one(Went::CopyOnIdleStream, 9)), 4);
    assert_eq!(reads_until_change(&ONE, &mut after(&[LATE_COPY; 100]), one(Went::Kernel, 5)), 16);
}

#[test]
fn a_ban_on_kernels_doubles_while_they_keep_starving_and_is_forgotten_once_they_do_not() {
    let mut history = History::default();
    let spell = |history: &mut History| {
        *history = history.after(STARVED);
        reads_until_change(&MANY, history, Observation { values: 8, ..QUICK })
    };
    assert_eq!([(); 3].map(|()| spell(&mut history)), [250, 500, 1000]);
    history = (0..8000).fold(history, |history, _| history.after(one(Went::Kernel, 40)));
    assert_eq!(spell(&mut history), 250);
}

#[test]
fn a_copy_is_tried_again_once_kernels_have_cost_as_much_as_a_slow_one() {
    let mut history = after(&[SLOW_COPY; 2]);
    assert_eq!(reads_until_change(&ONE, &mut history, one(Went::Kernel, 20)), 1000);
    assert_eq!(plan(&ONE, &history.after(SLOW_COPY)).means, KERNEL);
}
