//! The whole rule of lazy syncs: what each call does to the debt. It is pure.
//!
//! A sync that is put off returns at once, and the swap *owes* its wait. An event marks the work that the sync would
//! have waited for. To *pay* is to wait for that event, and for nothing later. The program cannot tell, for three reasons.
//!
//! 1. **The device keeps the program's order.** Work that is enqueued during a debt *follows* it: its stream first
//!    waits for the event. A launch that could start before its stream gets there pays instead.
//! 2. **The host sees results only through calls.** Whatever would let it see them otherwise *ends* laziness for good,
//!    at the call that sets it up: memory that the host or anyone else shares with the device, host functions, and
//!    a second thread. So does anything that the swap cannot follow, such as a call that `role.rs` does not list.
//! 3. **Every call that shows a result pays first**, or is ordered behind the debt and waits for the device itself. So
//!    does a call that fails, since a fault may be the cause. `watch.rs` adds clocks, new code and exits, and
//!    `signals.rs` keeps them from paying in a signal's handler.
//!
//! Some facts about the whole process rule laziness out too. `obstacle` in `mod.rs` lists them.

use std::time::Duration;

use crate::pace::LONG;
use crate::role::{Opaque, Role, SyncScope};

/// Laziness starts after this many syncs in a row have each been shorter than [`SHORT`]. Long ones have nothing to gain.
/// It pauses once the [`LONG`] syncs outnumber the others by as many, and can then start again. Syncs that are paid
/// together share their wait equally. The swap frees the core only in waits of a steady length, and payments for several
/// long syncs at a time are not steady.
const RUN: u32 = 64;
const SHORT: Duration = Duration::from_micros(100);
/// The host never gets further ahead of the device than this many syncs.
const MOST_IN_A_ROW: u32 = 16;

/// The `CUlaunchAttributeID` values that leave a kernel in its stream's order: ignore, access policy window,
/// cooperative, synchronization policy, the two for clusters, priority, the two for memory domains, preferred cluster
/// dimension and shared memory carveout.
pub const ORDERLY_ATTRIBUTES: [u32; 11] = [0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 14];

/// Why laziness has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Call(Opaque),
    Graph,
    Company,
    SecondThread,
    SecondContext,
    ContextEnds,
    Unseen,
    LibcUnseen,
    HiddenHandler,
    HostPageTables,
    Printing,
    FailedSync,
}

/// The two ends of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ends {
    OnDevice,
    /// From the device to pageable memory, and the call returns only once the bytes are there.
    Download,
    /// Pinned or managed memory is one of them.
    Shared(Opaque),
    #[default]
    Other,
}

/// What is known of a call besides its role.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallFacts {
    /// Another thread has enqueued work.
    pub is_second_thread: bool,
    /// Another context has been used.
    pub is_second_context: bool,
    /// The call takes a stream.
    pub has_stream: bool,
    /// A launch has an attribute that is not one of [`ORDERLY_ATTRIBUTES`].
    pub may_overlap: bool,
    /// A recorded event may be one that takes the time.
    pub is_timed: bool,
    pub ends: Ends,
    /// For a sync: something about the process that rules laziness out.
    pub obstacle: Option<Reason>,
    /// For a sync: an event can mark exactly its work, none of which uses the host's memory or frees to a pool.
    pub can_be_marked: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SyncHistory {
    short_syncs: u32,
    /// Since laziness started, a long sync has added one to this, and any other has taken one off.
    long_syncs: u32,
    put_off_in_a_row: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// The call's stream waits for the debt on the device, and then the call passes.
    Follow,
    PutOff,
    Pay,
    /// Pays, and no later sync is put off.
    End(Reason),
}

pub fn decide(role: Role, facts: &CallFacts, history: SyncHistory) -> Verdict {
    let step = match role {
        Role::Untouched | Role::Lookup | Role::Question => return Verdict::Pass,
        Role::Opaque(opaque) => return Verdict::End(Reason::Call(opaque)),
        Role::Capture | Role::GraphLaunch => return Verdict::End(Reason::Graph),
        Role::EndContext => return Verdict::End(Reason::ContextEnds),
        _ if facts.is_second_context => return Verdict::End(Reason::SecondContext),
        _ if facts.is_second_thread && enqueues(role, facts) => return Verdict::End(Reason::SecondThread),

        Role::Allocate if !facts.has_stream => Verdict::Pass,
        Role::Allocate | Role::DeviceWork => Verdict::Follow,
        Role::Launch if !facts.may_overlap => Verdict::Follow,
        Role::Record if !facts.is_timed => Verdict::Follow,
        Role::Copy(_) => match facts.ends {
            Ends::OnDevice | Ends::Download => Verdict::Follow,
            Ends::Shared(opaque) => return Verdict::End(Reason::Call(opaque)),
            Ends::Other => Verdict::Pay,
        },

        Role::Sync(SyncScope::Stream | SyncScope::Device | SyncScope::NamedContext) if history.has_started() => {
            match facts.obstacle {
                Some(reason) => return Verdict::End(reason),
                None if facts.can_be_marked && history.put_off_in_a_row < MOST_IN_A_ROW => Verdict::PutOff,
                None => Verdict::Pay,
            }
        }

        Role::Launch | Role::Record | Role::OtherCopy | Role::PoolFree | Role::Sync(_) | Role::StreamQuery => {
            Verdict::Pay
        }
        Role::Start | Role::SetUp | Role::Limit | Role::Variable => Verdict::Pay,
        Role::NewEvent | Role::EndEvent | Role::EndStream => Verdict::Pay,
    };
    if facts.is_second_thread { Verdict::Pay } else { step }
}

/// Whether a call puts work on a stream.
pub fn enqueues(role: Role, facts: &CallFacts) -> bool {
    facts.has_stream && !matches!(role, Role::Sync(_) | Role::StreamQuery | Role::EndStream)
}

impl SyncHistory {
    pub const NEW: Self = Self { short_syncs: 0, long_syncs: 0, put_off_in_a_row: 0 };

    pub fn has_started(self) -> bool {
        self.short_syncs >= RUN
    }

    pub fn after_putting_off(self) -> Self {
        Self { put_off_in_a_row: self.put_off_in_a_row + 1, ..self }
    }

    pub fn after_paying(self, waited: Duration) -> Self {
        self.after_waiting_for(self.put_off_in_a_row, waited)
    }

    /// After a stream or device sync that the driver has made.
    pub fn after_a_sync(self, waited: Duration) -> Self {
        if self.has_started() {
            return self.after_waiting_for(1, waited);
        }
        Self { short_syncs: if waited < SHORT { self.short_syncs + 1 } else { 0 }, ..self }
    }

    fn after_waiting_for(self, syncs: u32, waited: Duration) -> Self {
        let long_syncs =
            if waited >= LONG * syncs { self.long_syncs + syncs } else { self.long_syncs.saturating_sub(syncs) };
        if long_syncs < RUN { Self { long_syncs, put_off_in_a_row: 0, ..self } } else { Self::NEW }
    }
}

#[cfg(test)]
mod tests;
