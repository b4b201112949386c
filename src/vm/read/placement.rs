//! Decides where a read runs: on its tensors' home stream, right behind their writes, or on a lane. The decision is a
//! pure function.
//!
//! A *lane* is a side stream that carries only reads, so that they can overtake unrelated work. There are three lanes,
//! so that a read which may take long does not hold up a read which cannot.

use crate::vm::exec::executor::Runner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// For reads whose writes have finished. Nothing ever holds this lane up.
    Ready,
    /// For reads that wait for their writes, one after another.
    Waiting,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadKind {
    Pending,
    Blocking,
    /// The caller of a large read keeps the stream's turn while it waits for the device. So the read must not run on a
    /// stream whose ops would be held up.
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Home(Runner),
    Lane(Lane, Runner),
    /// The read should wait for its writes to get further, and then decide again.
    Undecided,
}

/// How far the last writes of a read's tensors have come. The least advanced one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writes {
    /// The read could not be launched without a wait on the host.
    Unready,
    Ready,
    Finished,
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub kind: ReadKind,
    /// Whether the host has the home stream's native handle, and so may have put writes there that the scheduler cannot
    /// see.
    pub exposed: bool,
    pub home_runner: Runner,
    pub writes: Writes,
    /// Whether all unfinished writes are on the home stream, with no unfinished op behind them.
    pub nothing_between: bool,
    /// Whether the caller could take a turn on the home stream at once. The next field says the same of the waiting
    /// lane.
    pub home_is_free: bool,
    pub lane_is_free: bool,
    /// Whether all that is on the waiting lane has finished.
    pub lane_is_empty: bool,
    /// Whether the read may still wait before it decides.
    pub patient: bool,
}

#[inline]
pub fn place(facts: &Facts) -> Placement {
    let launchable = facts.writes >= Writes::Ready && facts.lane_is_free;
    match *facts {
        // The read goes behind all that is on the stream. The worker launches it if the caller would have to wait.
        Facts { exposed: true, home_runner: Runner::Worker, kind: ReadKind::Pending | ReadKind::Blocking, .. }
            if !facts.home_is_free || facts.writes == Writes::Unready =>
        {
            Placement::Home(Runner::Worker)
        }
        Facts { exposed: true, .. } => Placement::Home(Runner::Caller),
        Facts { kind: ReadKind::Large, patient: true, writes: Writes::Unready | Writes::Ready, .. } => {
            Placement::Undecided
        }
        Facts { kind: ReadKind::Large, .. } => Placement::Lane(Lane::Large, Runner::Caller),
        // The driver's state for a worker's stream is in the cache of the worker's core. Using the home stream would
        // fetch that state, which costs 0.7 µs.
        Facts { kind: ReadKind::Blocking, writes: Writes::Finished, home_runner: Runner::Worker, .. } => {
            Placement::Lane(Lane::Ready, Runner::Caller)
        }
        Facts { nothing_between: true, home_is_free: true, .. } => Placement::Home(Runner::Caller),
        Facts { nothing_between: true, writes: Writes::Unready, home_runner: Runner::Worker, .. } => {
            Placement::Home(Runner::Worker)
        }
        Facts { writes: Writes::Finished, .. } => Placement::Lane(Lane::Ready, Runner::Caller),
        Facts { patient: true, .. } if !(launchable && facts.lane_is_empty) => Placement::Undecided,
        _ => Placement::Lane(Lane::Waiting, if launchable { Runner::Caller } else { Runner::Worker }),
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::Runner::{Caller, Worker};
    use super::*;

    /// A blocking read of a finished value, on an idle worker stream.
    const IDLE: Facts = Facts {
        kind: ReadKind::Blocking,
        exposed: false,
        home_runner: Worker,
        writes: Writes::Finished,
        nothing_between: true,
        home_is_free: true,
        lane_is_free: true,
        lane_is_empty: true,
        patient: true,
    };
    const QUEUED: Facts = Facts { writes: Writes::Unready, home_is_free: false, ..IDLE };
    const OVERTAKING: Facts = Facts { writes: Writes::Ready, nothing_between: false, ..IDLE };

    #[test]
    fn each_read_gets_its_place() {
        for (facts, expected) in [
            (IDLE, Placement::Lane(Lane::Ready, Caller)),
            (Facts { home_runner: Caller, ..IDLE }, Placement::Home(Caller)),
            (Facts { exposed: true, ..IDLE }, Placement::Home(Caller)),
            (Facts { exposed: true, ..QUEUED }, Placement::Home(Worker)),
            (Facts { exposed: true, kind: ReadKind::Large, ..QUEUED }, Placement::Home(Caller)),
            (QUEUED, Placement::Home(Worker)),
            (Facts { home_runner: Caller, ..QUEUED }, Placement::Undecided),
            (Facts { exposed: true, ..OVERTAKING }, Placement::Home(Caller)),
            (OVERTAKING, Placement::Lane(Lane::Waiting, Caller)),
            (Facts { writes: Writes::Finished, ..OVERTAKING }, Placement::Lane(Lane::Ready, Caller)),
            (Facts { lane_is_empty: false, ..OVERTAKING }, Placement::Undecided),
            (Facts { lane_is_empty: false, patient: false, ..OVERTAKING }, Placement::Lane(Lane::Waiting, Caller)),
            (Facts { writes: Writes::Unready, patient: false, ..OVERTAKING }, Placement::Lane(Lane::Waiting, Worker)),
            (Facts { kind: ReadKind::Large, ..IDLE }, Placement::Lane(Lane::Large, Caller)),
            (Facts { kind: ReadKind::Large, ..QUEUED }, Placement::Undecided),
            (Facts { kind: ReadKind::Large, patient: false, ..QUEUED }, Placement::Lane(Lane::Large, Caller)),
        ] {
            assert_eq!(place(&facts), expected, "{facts:?}");
        }
    }
}
