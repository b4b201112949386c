//! The unfinished uses of memory that several storages cover, as when one array is wrapped twice.
//!
//! Each use is recorded with the bytes of its storage, so two storages are ordered only if they overlap each other.
//! The storages may belong to different VMs. So these records are behind one lock for the whole process, which a
//! [`Step`] takes when it first meets one and keeps until it ends.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use qcell::QCell;

use super::callback::{self, VmId};
use super::core::Step;
use super::timeline::Ticket;

/// A stream keeps this many reads apart, and this many writes. Beyond that, its oldest are merged into one use of all
/// their bytes, so that a long queue does not make each submit slower.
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

    /// Whether an instruction of `vm` that uses `bytes` comes after this one. An op may run a second VM on its own
    /// operands from inside its callback, and that VM's instructions must not wait for the op.
    fn precedes(&self, bytes: &Range<usize>, vm: VmId) -> bool {
        let own_vm = self.ticket.on.core.id();
        overlap(&self.bytes, bytes) && (own_vm == vm || !callback::is_running_for(own_vm))
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

pub struct SharedUses {
    uses: QCell<Vec<Use>>,
    /// Set once a new storage has bridged this memory and other shared memory. The uses are there from then on.
    moved_to: OnceLock<Arc<SharedUses>>,
}

impl SharedUses {
    pub fn new(step: &Step) -> Arc<Self> {
        Arc::new(Self { uses: step.shared_key().cell(Vec::new()), moved_to: OnceLock::new() })
    }

    fn current(&self) -> &QCell<Vec<Use>> {
        self.moved_to.get().map_or(&self.uses, |successor| successor.current())
    }

    /// The tickets that an instruction of `vm` must wait for before it reads `bytes`, or before it writes them.
    pub fn before<'a>(
        &'a self,
        step: &'a Step,
        (bytes, vm): (&'a Range<usize>, VmId),
        is_write: bool,
    ) -> impl Iterator<Item = &'a Ticket> {
        // The lock comes first, since `moved_to` is set under it.
        let key = step.shared_key();
        let conflicts = move |earlier: &&Use| (is_write || earlier.is_write) && earlier.precedes(bytes, vm);
        self.current().ro(key).iter().filter(conflicts).map(|earlier| &earlier.ticket)
    }

    /// Records an instruction that waits for all that [`Self::before`] gave, and so can stand for those uses.
    pub fn add_ordered(&self, step: &mut Step, new: Use) {
        let (key, vm) = (step.shared_key_mut(), new.ticket.on.core.id());
        let uses = self.current().rw(key);
        if new.is_write {
            uses.retain(|earlier| !(contains(&new.bytes, &earlier.bytes) && earlier.precedes(&new.bytes, vm)));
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

/// A stream is in order, so its later ticket can always stand for an earlier one.
fn insert(uses: &mut Vec<Use>, new: Use) {
    let is_covered =
        |old: &Use| old.is_like(&new) && old.ticket.number <= new.ticket.number && contains(&new.bytes, &old.bytes);
    uses.retain(|old| !old.ticket.is_known_finished() && !is_covered(old));
    let mut alike = (0..uses.len()).filter(|&index| uses[index].is_like(&new));
    if let (Some(oldest), Some(next), Some(_)) = (alike.next(), alike.next(), alike.nth(DISTINCT_USES - 3)) {
        let Use { ticket, bytes, .. } = uses.remove(next);
        let merged = &mut uses[oldest];
        (merged.ticket.number, merged.bytes) = (merged.ticket.number.max(ticket.number), hull(&merged.bytes, &bytes));
    }
    uses.push(new);
}
