//! The tickets that last used a storage, and which of them a new use must wait for.
//!
//! A stream is in order, so its own tickets are never dependencies.

use std::sync::Arc;

use super::timeline::{Ticket, Tickets, Timeline};

#[derive(Default)]
pub struct Uses {
    pub write: Option<Ticket>,
    /// Since that write, the last read on each stream.
    reads: Tickets,
}

impl Uses {
    pub fn all(&self) -> impl Iterator<Item = &Ticket> {
        self.write.iter().chain(&self.reads)
    }

    #[inline]
    pub fn add_read(&mut self, on: &Arc<Timeline>, number: u64, dependencies: &mut Tickets) {
        self.write.iter().filter(|write| !write.is_on(on)).for_each(|write| depend(dependencies, write));
        if let Some(read) = self.reads.iter_mut().find(|read| read.is_on(on)) {
            return read.number = number;
        }
        // Else a weight would remember every stream that ever read it.
        self.reads.retain(|read| !read.is_known_finished());
        self.reads.push(Ticket { on: on.clone(), number });
    }

    #[inline]
    pub fn add_write(&mut self, on: &Arc<Timeline>, number: u64, dependencies: &mut Tickets) {
        self.all().filter(|earlier| !earlier.is_on(on)).for_each(|earlier| depend(dependencies, earlier));
        // Tickets on this stream are kept and renumbered, since counting a reference takes a locked instruction.
        self.reads.retain(|read| read.is_on(on));
        match &mut self.write {
            Some(write) if write.is_on(on) => write.number = number,
            write => *write = Some(Ticket { on: on.clone(), number }),
        }
    }
}

pub fn depend(dependencies: &mut Tickets, on: &Ticket) {
    match dependencies.iter_mut().find(|known| known.is_on(&on.on)) {
        Some(known) => known.number = known.number.max(on.number),
        None if on.is_known_finished() => {}
        None => dependencies.push(on.clone()),
    }
}
