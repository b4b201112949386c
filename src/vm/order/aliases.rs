//! The unfinished uses of memory that several storages cover, as when one array is wrapped twice.
//!
//! Each use is recorded with the bytes of its storage, so two storages are ordered only if they overlap each other.
//! The storages may belong to different VMs. So these records are behind one lock for the whole process, which a
//! [`Step`] takes when it first meets one and keeps until it ends.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use qcell::QCell;
use smallvec::SmallVec;

use super::callback::{self, Scope, VmId};
use super::core::Step;
use super::timeline::Ticket;

/// A stream keeps this many reads apart, and this many writes. Beyond that, the two nearest are merged into one use
/// of all their bytes, so that a long queue does not make each submit slower.
const DISTINCT_USES: usize = 16;

#[derive(Clone)]
pub struct Use {
    pub ticket: Ticket,
    pub bytes: Range<usize>,
    pub is_write: bool,
}

impl Use {
    fn is_like(&self, other: &Self) -> bool {
        self.is_write == other.is_write && self.ticket.is_on(&other.ticket.on)
    }

    /// Whether an instruction that uses `storage` comes after this use, which overlaps it.
    ///
    /// An op may run a second VM on its own operands while its callback waits, and that VM must not wait for the op in
    /// turn. fvm knows that a call is part of a callback if it is made on the callback's thread, or through an operand
    /// that the callback wrapped. `exec/nested.rs` orders such a call behind the uses that came before the op.
    fn precedes(&self, storage: &Sharer) -> bool {
        let vm = self.ticket.on.core.id();
        let is_part_of_callback = || {
            callback::is_running_for(vm) || storage.wrapped_in.iter().any(|scope| scope.vm == vm && scope.is_running())
        };
        vm == storage.vm || !is_part_of_callback()
    }
}

/// A storage that shares its memory with others.
pub struct Sharer {
    pub vm: VmId,
    pub bytes: Range<usize>,
    /// The callbacks that it was wrapped inside, directly or through the ops of other VMs.
    pub wrapped_in: Vec<Scope>,
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn intersection(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

pub fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

pub struct SharedUses {
    uses: QCell<Vec<Use>>,
    /// Set when a new storage overlaps both this memory and other shared memory. The uses are kept in that other record
    /// from then on.
    moved_to: OnceLock<Arc<SharedUses>>,
}

impl SharedUses {
    pub fn new(step: &Step) -> Arc<Self> {
        Arc::new(Self { uses: step.shared_key().cell(Vec::new()), moved_to: OnceLock::new() })
    }

    fn current(&self) -> &QCell<Vec<Use>> {
        self.moved_to.get().map_or(&self.uses, |successor| successor.current())
    }

    /// The tickets that an instruction must wait for before it reads `storage`, or before it writes it.
    pub fn before<'a>(
        &'a self,
        step: &'a Step,
        storage: &'a Sharer,
        is_write: bool,
    ) -> impl Iterator<Item = &'a Ticket> {
        self.conflicts(step, storage, is_write)
            .filter(|earlier| earlier.precedes(storage))
            .map(|earlier| &earlier.ticket)
    }

    /// The uses that a read of `storage` conflicts with, or a write. A call inside a callback may pass over some of them.
    pub fn conflicts<'a>(
        &'a self,
        step: &'a Step,
        storage: &'a Sharer,
        is_write: bool,
    ) -> impl Iterator<Item = &'a Use> {
        // Take the lock first, because `moved_to` is set under it.
        let key = step.shared_key();
        let conflicts = move |other: &&Use| (is_write || other.is_write) && overlap(&other.bytes, &storage.bytes);
        self.current().ro(key).iter().filter(conflicts)
    }

    /// Records an instruction that waits for all the tickets that [`Self::before`] gave. A write then replaces the uses
    /// that it covers, since waiting for the write implies waiting for them.
    pub fn add_ordered(&self, step: &mut Step, storage: &Sharer, ticket: Ticket, is_write: bool) {
        let (key, new) = (step.shared_key_mut(), Use { ticket, bytes: storage.bytes.clone(), is_write });
        let uses = self.current().rw(key);
        if new.is_write {
            uses.retain(|earlier| !(contains(&new.bytes, &earlier.bytes) && earlier.precedes(storage)));
        }
        insert(uses, new);
    }

    /// Records uses that were made before their storage was known to share its memory.
    pub fn add_unordered(&self, step: &mut Step, earlier: impl IntoIterator<Item = Use>) {
        let key = step.shared_key_mut();
        let uses = self.current().rw(key);
        earlier.into_iter().for_each(|earlier| insert(uses, earlier));
    }

    pub fn move_to(&self, step: &mut Step, successor: &Arc<Self>) {
        let uses = std::mem::take(self.uses.rw(step.shared_key_mut()));
        successor.add_unordered(step, uses);
        self.moved_to.get_or_init(|| successor.clone());
    }
}

/// Adds a use, and drops those that it makes redundant. A stream runs in order, so waiting for a later ticket implies
/// waiting for its earlier ones.
fn insert(uses: &mut Vec<Use>, new: Use) {
    let is_covered =
        |old: &Use| old.is_like(&new) && old.ticket.number <= new.ticket.number && contains(&new.bytes, &old.bytes);
    uses.retain(|old| !old.ticket.is_known_finished() && !is_covered(old));
    uses.push(new);
    let mut alike: SmallVec<[usize; DISTINCT_USES + 1]> =
        (0..uses.len()).filter(|&index| uses[index].is_like(&uses[uses.len() - 1])).collect();
    if alike.len() > DISTINCT_USES {
        // A merged use also covers the bytes between the two, whose readers then wait for nothing. So the gap is kept small.
        alike.sort_unstable_by_key(|&index| uses[index].bytes.start);
        let gap = |pair: &&[usize]| uses[pair[1]].bytes.start.saturating_sub(uses[pair[0]].bytes.end);
        if let Some(&[kept, merged]) = alike.windows(2).min_by_key(gap) {
            uses[kept].ticket.number = uses[kept].ticket.number.max(uses[merged].ticket.number);
            uses[kept].bytes = hull(&uses[kept].bytes, &uses[merged].bytes);
            uses.swap_remove(merged);
        }
    }
}
