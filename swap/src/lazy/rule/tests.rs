use super::Verdict::*;
use super::*;
use crate::role::{Function, On};

type Change = fn(&mut CallFacts);

const LAZY: SyncHistory = SyncHistory { short_syncs: RUN, ..SyncHistory::NEW };

/// The step for the driver's function `symbol`, when nothing else stands in the way but what `change` adds.
fn step(symbol: &str, history: SyncHistory, change: Change) -> Verdict {
    let Function { role, on, .. } = Function::exported_as(symbol);
    let mut facts = CallFacts { has_stream: on != On::Nothing, can_be_marked: true, ..CallFacts::default() };
    change(&mut facts);
    decide(role, &facts, history)
}

fn check(table: &[(&str, Change, Verdict)]) {
    for (row, &(symbols, change, expected)) in table.iter().enumerate() {
        for symbol in symbols.split_whitespace() {
            assert_eq!(step(symbol, LAZY, change), expected, "row {row}, {symbol}");
        }
    }
}

#[test]
fn work_that_stays_on_the_device_follows_the_debt() {
    check(&[
        ("cuCtxGetCurrent cuFuncGetAttribute cuPointerGetAttributes cuMemAlloc_v2", |_| {}, Pass),
        ("cuLaunchKernel cuLaunchKernelEx cuMemsetD8_v2 cuMemsetD32Async cuMemAllocAsync", |_| {}, Follow),
        ("cuEventRecord cuStreamWaitEvent", |_| {}, Follow),
        ("cuMemcpyDtoDAsync_v2 cuMemcpy", |facts| facts.ends = Ends::OnDevice, Follow),
        ("cuMemcpyDtoH_v2 cuMemcpyAsync", |facts| facts.ends = Ends::Download, Follow),
    ]);
}

#[test]
fn whatever_could_show_progress_pays() {
    check(&[
        ("cuStreamQuery cuEventQuery cuEventElapsedTime cuEventSynchronize cuMemGetInfo_v2", |_| {}, Pay),
        ("cuMemFree_v2 cuMemFreeAsync cuStreamDestroy_v2 cuEventDestroy_v2 cuModuleUnload", |_| {}, Pay),
        ("cuInit cuStreamCreate cuEventCreate cuModuleLoadData cuFuncSetAttribute cuCtxSetLimit", |_| {}, Pay),
        ("cuMemcpyHtoD_v2 cuMemcpyDtoHAsync_v2 cuMemcpy2DAsync_v2 cuModuleGetGlobal_v2", |_| {}, Pay),
        ("cuLaunchKernelEx", |facts| facts.may_overlap = true, Pay),
        ("cuEventRecord", |facts| facts.is_timed = true, Pay),
        (
            "cuStreamSynchronize cuCtxSynchronize cuMemAlloc_v2 cuStreamQuery",
            |facts| facts.is_second_thread = true,
            Pay,
        ),
    ]);
}

#[test]
fn whatever_the_swap_cannot_follow_ends_laziness() {
    let by = |opaque| End(Reason::Call(opaque));
    check(&[
        (
            "cuSomethingNew cuStreamSynchronize_v2 cuMemCreate cuMemPoolCreate cuStreamWriteValue32",
            |_| {},
            by(Opaque::Unknown),
        ),
        ("cuMemHostAlloc cuMemAllocHost_v2 cuMemHostRegister_v2", |_| {}, by(Opaque::PinnedMemory)),
        ("cuMemAllocManaged cuLibraryGetManaged", |_| {}, by(Opaque::ManagedMemory)),
        ("cuIpcGetMemHandle cuCtxEnablePeerAccess", |_| {}, by(Opaque::SharedMemory)),
        ("cuLaunchHostFunc cuStreamAddCallback", |_| {}, by(Opaque::HostFunction)),
        ("cuMemcpyAsync", |facts| facts.ends = Ends::Shared(Opaque::PinnedMemory), by(Opaque::PinnedMemory)),
        ("cuGraphLaunch cuStreamBeginCapture_v2", |_| {}, End(Reason::Graph)),
        ("cuDevicePrimaryCtxReset_v2 cuCtxDestroy_v2", |_| {}, End(Reason::ContextEnds)),
        ("cuLaunchKernel cuMemcpyDtoH_v2", |facts| facts.is_second_thread = true, End(Reason::SecondThread)),
        (
            "cuLaunchKernel cuMemAlloc_v2 cuStreamCreate",
            |facts| facts.is_second_context = true,
            End(Reason::SecondContext),
        ),
        ("cuCtxSynchronize", |facts| facts.obstacle = Some(Reason::Unseen), End(Reason::Unseen)),
    ]);
}

#[test]
fn a_sync_is_put_off_only_if_an_event_can_stand_for_it() {
    const SYNCS: &str = "cuStreamSynchronize cuStreamSynchronize_ptsz cuCtxSynchronize cuCtxSynchronize_v2";
    check(&[(SYNCS, |_| {}, PutOff), (SYNCS, |facts| facts.can_be_marked = false, Pay)]);
}

/// Which of these syncs, each of so many microseconds, are put off.
fn put_off(syncs: impl IntoIterator<Item = u64>) -> Vec<bool> {
    let (mut history, mut owed) = (SyncHistory::NEW, Duration::ZERO);
    let sync = |micros| {
        let waited = Duration::from_micros(micros);
        let is_put_off = step("cuCtxSynchronize", history, |_| {}) == PutOff;
        (history, owed) = if is_put_off {
            (history.after_putting_off(), owed + waited)
        } else {
            (history.after_paying(owed).after_a_sync(waited), Duration::ZERO)
        };
        is_put_off
    };
    syncs.into_iter().map(sync).collect()
}

#[test]
fn laziness_starts_after_a_run_of_short_syncs_and_every_17th_is_made() {
    let expected = [vec![false; 64], vec![true; 16], vec![false], vec![true; 16], vec![false]].concat();
    assert_eq!(put_off([99; 98]), expected);
}

#[test]
fn long_syncs_keep_it_from_starting() {
    assert!(!put_off((0..1000).map(|index| if index % 64 == 63 { 100 } else { 5 })).contains(&true));
}

#[test]
fn it_pauses_while_syncs_are_long_and_starts_again_after_a_run_of_short_ones() {
    let phases = put_off([[5; 200], [2000; 200], [5; 200]].concat());
    assert_eq!(phases[300..464], [false; 164]);
    assert_eq!(phases[464..480], [true; 16]);
}

#[test]
fn neither_syncs_too_short_to_sleep_in_nor_a_few_long_ones_pause_it() {
    let is_never_paused =
        |syncs: Vec<u64>| put_off([vec![5; 64], syncs].concat())[64..].windows(2).all(|pair| pair.contains(&true));
    assert!(is_never_paused(vec![1999; 1000]));
    assert!(is_never_paused([vec![1_000_000; 34], vec![5; 68]].concat().repeat(10)));
}
