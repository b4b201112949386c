//! A record of a stream's unfinished instructions. It lets a timeout say where the stream is stuck, and tells an
//! abandoned VM which memory is still in use.

use std::ops::Range;
use std::sync::{Mutex, Weak};
use std::time::Instant;

use smallvec::SmallVec;

use super::name::Name;
use crate::sync::lock;

/// A ring of entries, indexed by ticket. A read that depends on no other stream has no entry.
pub struct Journal<Stream>(Mutex<Box<[JournalEntry<Stream>]>>);

/// An op's name, and when it started.
pub type Started = (Name, Instant);

pub struct JournalEntry<Stream> {
    pub ticket: u64,
    /// `None` for a read.
    pub op: Option<Started>,
    /// Covers all the operands of an op.
    pub addresses: Range<usize>,
    /// The references are weak, because two streams can each have waited for the other.
    pub dependencies: SmallVec<[(Weak<Stream>, u64); 2]>,
}

impl<Stream> Journal<Stream> {
    /// `length` is a power of two, and is the most instructions that are ever unfinished at once.
    pub fn new(length: u64) -> Self {
        Self(Mutex::new(
            (0..length)
                .map(|_| JournalEntry { ticket: 0, op: None, addresses: 0..0, dependencies: SmallVec::new() })
                .collect(),
        ))
    }

    /// Records that an instruction has started. An entry is large, so it is updated in place.
    #[inline]
    pub fn note(
        &self,
        ticket: u64,
        op: Option<&Name>,
        addresses: Range<usize>,
        dependencies: impl Iterator<Item = (Weak<Stream>, u64)>,
    ) {
        let mut ring = lock(&self.0);
        let place = ticket as usize & (ring.len() - 1);
        let entry = &mut ring[place];
        (entry.ticket, entry.op) = (ticket, op.map(|&name| (name, Instant::now())));
        entry.addresses = addresses;
        entry.dependencies.clear();
        dependencies.for_each(|dependency| entry.dependencies.push(dependency));
    }

    pub fn find(&self, ticket: u64) -> Option<JournalEntry<Stream>> {
        let ring = lock(&self.0);
        let JournalEntry { ticket: noted, op, addresses, dependencies } = &ring[ticket as usize & (ring.len() - 1)];
        (*noted == ticket).then(|| JournalEntry {
            ticket,
            op: *op,
            addresses: addresses.clone(),
            dependencies: dependencies.clone(),
        })
    }

    /// The addresses of the instructions with a later ticket than `finished`.
    pub fn addresses_after(&self, finished: u64) -> Vec<Range<usize>> {
        lock(&self.0).iter().filter(|entry| entry.ticket > finished).map(|entry| entry.addresses.clone()).collect()
    }
}
