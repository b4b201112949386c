//! What a stream's unfinished instructions are, so that a slow wait can say where it is stuck.

use std::sync::{Mutex, Weak};
use std::time::Instant;

use smallvec::SmallVec;

use super::name::Name;
use crate::sync::lock;

/// A ring by ticket. A read that depends on no other stream has no entry.
pub struct Journal<Stream>(Mutex<Box<[Entry<Stream>]>>);

/// An op's name, and when it started.
pub type Started = (Name, Instant);

pub struct Entry<Stream> {
    pub ticket: u64,
    /// `None` for a read.
    pub op: Option<Started>,
    /// Weak, since two streams can each have waited for the other.
    pub dependencies: SmallVec<[(Weak<Stream>, u64); 2]>,
}

impl<Stream> Journal<Stream> {
    /// `length` is a power of two, and no more instructions are ever unfinished.
    pub fn new(length: u64) -> Self {
        Self(Mutex::new((0..length).map(|_| Entry { ticket: 0, op: None, dependencies: SmallVec::new() }).collect()))
    }

    #[inline]
    pub fn note(&self, entry: Entry<Stream>) {
        let mut ring = lock(&self.0);
        let place = entry.ticket as usize & (ring.len() - 1);
        ring[place] = entry;
    }

    pub fn find(&self, ticket: u64) -> Option<Entry<Stream>> {
        let ring = lock(&self.0);
        let Entry { ticket: noted, op, dependencies } = &ring[ticket as usize & (ring.len() - 1)];
        (*noted == ticket).then(|| Entry { ticket, op: op.clone(), dependencies: dependencies.clone() })
    }
}
