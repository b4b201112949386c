//! Bounds the memory of the copies that fvm makes for a stream's unfinished ops: the bytes given to
//! `fvm_tensor_write`, and the contiguous temporaries of strided transfers.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::error::Result;
use crate::sync::lock;
use crate::vm::order::callback;
use crate::vm::order::timeline::{Ticket, Timeline};
use crate::wait::Waiter;

/// How many bytes of temporary copies fvm holds for one stream's unfinished writes and copies before the next such call
/// waits. See `fvm_tensor_write`.
pub const FVM_MAX_STAGED_BYTES: usize = 67108864;
/// Copies up to this size are not counted, because the length of the stream's queue already bounds their memory.
pub(super) const UNCOUNTED_BYTES: usize = 4096;

#[derive(Default)]
pub struct Backlog(Mutex<Copies>);

#[derive(Default)]
struct Copies {
    /// The last use and the size of each copy, oldest first.
    held: VecDeque<(Ticket, usize)>,
    bytes: usize,
}

impl Backlog {
    /// Waits until another `bytes` fit within the limit, or until fvm holds no other copy for the stream.
    pub fn make_room(&self, home: &Timeline, bytes: usize, waiter: &mut Waiter) -> Result<()> {
        while let Some(oldest) = self.obstacle(bytes) {
            // Do not wait inside a callback or a graph capture. The ops that hold the memory may be waiting for this
            // thread to leave it.
            if callback::is_running() || home.is_capturing() {
                break;
            }
            oldest.on.wait_finished(oldest.number, waiter)?;
            // After a device fault a ticket ends without counting as finished, so its copies are removed here.
            lock(&self.0).drop_while(|ticket| ticket.is_on(&oldest.on) && ticket.number <= oldest.number);
        }
        Ok(())
    }

    fn obstacle(&self, bytes: usize) -> Option<Ticket> {
        let mut copies = lock(&self.0);
        copies.drop_while(Ticket::is_known_finished);
        let is_full = copies.bytes.saturating_add(bytes) > FVM_MAX_STAGED_BYTES;
        copies.held.front().filter(|_| is_full).map(|(ticket, _)| ticket.clone())
    }

    /// Counts `bytes` until `last_use` has finished.
    pub fn hold(&self, last_use: Ticket, bytes: usize) {
        let mut copies = lock(&self.0);
        copies.bytes += bytes;
        copies.held.push_back((last_use, bytes));
    }
}

impl Copies {
    fn drop_while(&mut self, has_ended: impl Fn(&Ticket) -> bool) {
        while let Some(&(_, bytes)) = self.held.front().filter(|(ticket, _)| has_ended(ticket)) {
            self.held.pop_front();
            self.bytes -= bytes;
        }
    }
}
