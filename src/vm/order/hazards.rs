//! Records the tickets that last used a storage, and works out which of them a new use must wait for.
//!
//! A read waits for the last write. A write also waits for the reads since then. A stream runs in order, so an
//! instruction never depends on a ticket of its own stream.

use std::mem::MaybeUninit;

use std::sync::Arc;

use qcell::QCell;

use super::aliases::{SharedUses, Sharer, Use};
use super::core::{Core, Step};
use super::timeline::{Ticket, Tickets, Timeline};

/// The uses of one storage. The submitter writes this record while workers read the rest of the storage, so it has its
/// own cache lines. It gets them by padding, because an aligned allocation takes several times as long.
#[repr(C)]
pub struct Uses {
    _before: Padding,
    record: QCell<Record>,
    _after: Padding,
}

type Padding = MaybeUninit<[u8; 120]>;

#[derive(Default)]
struct Record {
    write: Option<Ticket>,
    /// Set once another storage has been found to cover some of the same memory.
    alias: Option<Arc<Alias>>,
    /// The last read on each stream since that write.
    reads: Tickets,
}

struct Alias {
    shared: Arc<SharedUses>,
    storage: Sharer,
}

impl Uses {
    pub fn new(core: &Core) -> Self {
        Self {
            _before: Padding::uninit(),
            record: core.guard(Record::default()).into_inner(),
            _after: Padding::uninit(),
        }
    }

    /// The uses that were made through this storage itself.
    pub fn own<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = &'a Ticket> {
        self.record.ro(&step.key).all()
    }

    /// Visits the writes that a read must wait for. There are several only if the memory has other storages too.
    #[inline]
    pub fn before_read<'a>(&'a self, step: &'a Step, mut visit: impl FnMut(&'a Ticket)) {
        let record = self.record.ro(&step.key);
        record.write.iter().for_each(&mut visit);
        record.alias.iter().for_each(|alias| alias.before(step, false, &mut visit));
    }

    /// Visits the uses that a write must wait for.
    #[inline]
    pub fn before_write<'a>(&'a self, step: &'a Step, mut visit: impl FnMut(&'a Ticket)) {
        let record = self.record.ro(&step.key);
        record.all().for_each(&mut visit);
        record.alias.iter().for_each(|alias| alias.before(step, true, &mut visit));
    }

    /// The uses in any VM that a read conflicts with, or a write. There are none unless the memory has other storages.
    pub fn shared_conflicts(&self, step: &Step, is_write: bool) -> Vec<Use> {
        let alias = self.record.ro(&step.key).alias.as_ref();
        alias.into_iter().flat_map(|alias| alias.shared.conflicts(step, &alias.storage, is_write)).cloned().collect()
    }

    /// One of the writes that a read must wait for, unless all are known to have finished.
    #[inline]
    pub fn unfinished_write<'a>(&'a self, step: &'a Step) -> Option<&'a Ticket> {
        let record = self.record.ro(&step.key);
        let own = record.write.as_ref().filter(|write| !write.is_known_finished());
        own.or_else(|| record.alias.as_ref()?.unfinished_write(step))
    }

    #[inline]
    pub fn add_read(&self, step: &mut Step, on: &Arc<Timeline>, number: u64, dependencies: &mut Tickets) {
        let record = self.record.rw(&mut step.key);
        record.write.iter().filter(|write| !write.is_on(on)).for_each(|write| depend(dependencies, write));
        if let Some(read) = record.reads.iter_mut().find(|read| read.is_on(on)) {
            read.number = number;
        } else {
            // Forget finished reads. Otherwise a tensor that is never written, such as a weight, would remember every
            // stream that ever read it.
            record.reads.retain(|read| !read.is_known_finished());
            record.reads.push(Ticket { on: on.clone(), number });
        }
        if record.alias.is_some() {
            self.add_shared(step, on, number, false, dependencies);
        }
    }

    #[inline]
    pub fn add_write(&self, step: &mut Step, on: &Arc<Timeline>, number: u64, dependencies: &mut Tickets) {
        let record = self.record.rw(&mut step.key);
        record.all().filter(|earlier| !earlier.is_on(on)).for_each(|earlier| depend(dependencies, earlier));
        // A ticket of this stream is renumbered and not replaced, because changing a reference count takes an atomic
        // instruction.
        record.reads.retain(|read| read.is_on(on));
        match &mut record.write {
            Some(write) if write.is_on(on) => write.number = number,
            write => *write = Some(Ticket { on: on.clone(), number }),
        }
        if record.alias.is_some() {
            self.add_shared(step, on, number, true, dependencies);
        }
    }

    #[cold]
    #[inline(never)]
    fn add_shared(&self, step: &mut Step, on: &Arc<Timeline>, number: u64, is_write: bool, dependencies: &mut Tickets) {
        let Some(alias) = self.record.ro(&step.key).alias.clone() else { return };
        alias.before(step, is_write, &mut |earlier| {
            if !earlier.is_on(on) {
                depend(dependencies, earlier);
            }
        });
        alias.shared.add_ordered(step, &alias.storage, Ticket { on: on.clone(), number }, is_write);
    }

    /// From now on, orders the uses of this storage with the others in `shared`.
    pub fn share(&self, step: &mut Step, shared: &Arc<SharedUses>, storage: Sharer) {
        let record = self.record.rw(&mut step.key);
        let (write, reads, bytes) = (record.write.clone(), record.reads.clone(), storage.bytes.clone());
        record.alias = Some(Arc::new(Alias { shared: shared.clone(), storage }));
        let tickets = write.into_iter().map(|write| (write, true)).chain(reads.into_iter().map(|read| (read, false)));
        shared.add_unordered(step, tickets.map(|(ticket, is_write)| Use { ticket, bytes: bytes.clone(), is_write }));
    }
}

impl Record {
    #[inline]
    fn all(&self) -> impl Iterator<Item = &Ticket> {
        self.write.iter().chain(&self.reads)
    }
}

impl Alias {
    #[cold]
    #[inline(never)]
    fn unfinished_write<'a>(&'a self, step: &'a Step) -> Option<&'a Ticket> {
        self.shared.before(step, &self.storage, false).find(|write| !write.is_known_finished())
    }

    #[cold]
    #[inline(never)]
    fn before<'a>(&'a self, step: &'a Step, is_write: bool, visit: &mut dyn FnMut(&'a Ticket)) {
        self.shared.before(step, &self.storage, is_write).for_each(visit);
    }
}

pub fn depend(dependencies: &mut Tickets, on: &Ticket) {
    match dependencies.iter_mut().find(|known| known.is_on(&on.on)) {
        Some(known) => known.number = known.number.max(on.number),
        None if on.is_known_finished() => {}
        None => dependencies.push(on.clone()),
    }
}
