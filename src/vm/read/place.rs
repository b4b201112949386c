//! Decides where a read runs: right behind its tensors' writes on their home stream, or on a lane. It is all pure.
//!
//! A *lane* is a side stream that carries only reads, so they go ahead of unrelated work. Reads that may take long keep
//! off the lane of those that cannot.

use crate::vm::exec::executor::Runner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// For reads whose writes have finished, so it is never held up.
    Ready,
    /// For reads that wait for their writes, one after another.
    Waiting,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pending,
    Blocking,
    /// Its caller keeps the turn while it waits for the device, so it must not take one that ops are waiting for.
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Home(Runner),
    Lane(Lane, Runner),
    /// It would get a better place if its writes were further on.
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
    pub kind: Kind,
    /// Whether the host has the home stream, and so may have put writes there that the scheduler cannot see.
    pub exposed: bool,
    pub home_runner: Runner,
    pub writes: Writes,
    /// Whether all unfinished writes are on the home stream, with no unfinished op behind them.
    pub nothing_between: bool,
    /// Whether the caller could take a turn at once: on the home stream, and on the waiting lane.
    pub home_is_free: bool,
    pub lane_is_free: bool,
    /// Whether all that is on the waiting lane has finished.
    pub lane_is_empty: bool,
    /// Whether the read may still wait for a better place.
    pub patient: bool,
}

#[inline]
pub fn place(facts: &Facts) -> Place {
    let launchable = facts.writes >= Writes::Ready && facts.lane_is_free;
    match *facts {
        // The read goes behind all that is on the stream. The worker launches it if the caller would have to wait.
        Facts { exposed: true, home_runner: Runner::Worker, kind: Kind::Pending | Kind::Blocking, .. }
            if !facts.home_is_free || facts.writes == Writes::Unready =>
        {
            Place::Home(Runner::Worker)
        }
        Facts { exposed: true, .. } => Place::Home(Runner::Caller),
        Facts { kind: Kind::Large, patient: true, writes: Writes::Unready | Writes::Ready, .. } => Place::Undecided,
        Facts { kind: Kind::Large, .. } => Place::Lane(Lane::Large, Runner::Caller),
        // The driver's state for a worker's stream is in the cache of the worker's core. Fetching it costs 0.7 µs.
        Facts { kind: Kind::Blocking, writes: Writes::Finished, home_runner: Runner::Worker, .. } => {
            Place::Lane(Lane::Ready, Runner::Caller)
        }
        Facts { nothing_between: true, home_is_free: true, .. } => Place::Home(Runner::Caller),
        Facts { nothing_between: true, writes: Writes::Unready, home_runner: Runner::Worker, .. } => {
            Place::Home(Runner::Worker)
        }
        Facts { writes: Writes::Finished, .. } => Place::Lane(Lane::Ready, Runner::Caller),
        Facts { patient: true, .. } if !(launchable && facts.lane_is_empty) => Place::Undecided,
        _ => Place::Lane(Lane::Waiting, if launchable { Runner::Caller } else { Runner::Worker }),
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::Runner::{Caller, Worker};
    use super::*;

    /// A blocking read of a finished value, on an idle worker stream.
    const IDLE: Facts = Facts {
        kind: Kind::Blocking,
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
            (IDLE, Place::Lane(Lane::Ready, Caller)),
            (Facts { home_runner: Caller, ..IDLE }, Place::Home(Caller)),
            (Facts { exposed: true, ..IDLE }, Place::Home(Caller)),
            (Facts { exposed: true, ..QUEUED }, Place::Home(Worker)),
            (Facts { exposed: true, kind: Kind::Large, ..QUEUED }, Place::Home(Caller)),
            (QUEUED, Place::Home(Worker)),
            (Facts { home_runner: Caller, ..QUEUED }, Place::Undecided),
            (Facts { exposed: true, ..OVERTAKING }, Place::Home(Caller)),
            (OVERTAKING, Place::Lane(Lane::Waiting, Caller)),
            (Facts { writes: Writes::Finished, ..OVERTAKING }, Place::Lane(Lane::Ready, Caller)),
            (Facts { lane_is_empty: false, ..OVERTAKING }, Place::Undecided),
            (Facts { lane_is_empty: false, patient: false, ..OVERTAKING }, Place::Lane(Lane::Waiting, Caller)),
            (Facts { writes: Writes::Unready, patient: false, ..OVERTAKING }, Place::Lane(Lane::Waiting, Worker)),
            (Facts { kind: Kind::Large, ..IDLE }, Place::Lane(Lane::Large, Caller)),
            (Facts { kind: Kind::Large, ..QUEUED }, Place::Undecided),
            (Facts { kind: Kind::Large, patient: false, ..QUEUED }, Place::Lane(Lane::Large, Caller)),
        ] {
            assert_eq!(place(&facts), expected, "{facts:?}");
        }
    }
}
