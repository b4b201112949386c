//! Tracks how far a stream has come, by events that are recorded along it.
//!
//! A *mark* is an event with a number, and each mark's number is higher than the last. The VM numbers marks by tickets,
//! and `read/feed.rs` numbers them by driver calls.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use super::context::Context;
use super::event::Event;
use super::stream::Stream;
use crate::error::Result;
use crate::sync::lock;

/// When this many marks have piled up unqueried, recording another one queries an old mark, so that events get reused.
const CATCH_UP: usize = 64;

pub struct Marks {
    context: &'static Context,
    passed: AtomicU64,
    /// This lock is never held during a query, so a waiting thread does not hold up the thread that records.
    events: Mutex<MarkEvents>,
}

#[derive(Default)]
struct MarkEvents {
    recorded: VecDeque<(u64, Event)>,
    /// An event is recorded again only after the stream has passed its mark, and only on this stream. So the worst that
    /// can happen to a thread which is still querying the old mark is one extra "not ready".
    spare: Vec<Event>,
}

impl MarkEvents {
    fn behind(&self, number: u64) -> Option<(u64, Event)> {
        self.recorded.get(self.recorded.partition_point(|mark| mark.0 < number)).copied()
    }
}

impl Marks {
    pub fn new(context: &'static Context) -> Self {
        Self { context: context.owner(), passed: AtomicU64::new(0), events: Mutex::default() }
    }

    /// The highest number that the stream is known to have passed. What the device wrote before it is visible.
    #[inline]
    pub fn passed(&self) -> u64 {
        self.passed.load(Acquire)
    }

    /// Notes that the stream has passed `number`, for a caller that knows this without an event.
    #[inline]
    pub fn pass(&self, number: u64) {
        // Not `fetch_max`, which ThreadSanitizer cannot see.
        let _ = self.passed.fetch_update(Release, Relaxed, |known| (known < number).then_some(number));
    }

    /// Records a mark at the end of `stream`, whose context is current. Only one thread at a time may call this.
    pub fn record(&self, stream: &Stream, number: u64) -> Result<()> {
        let (spare, to_ask_about) = {
            let (MarkEvents { recorded, spare }, passed) = (&mut *lock(&self.events), self.passed());
            spare.extend(recorded.drain(..recorded.partition_point(|mark| mark.0 <= passed)).map(|mark| mark.1));
            let due = !recorded.is_empty() && recorded.len() % CATCH_UP == 0;
            (spare.pop(), due.then(|| recorded[recorded.len() * 3 / 4].0))
        };
        let event = spare.map_or_else(|| self.context.take_event(), Ok)?;
        stream.record(event).inspect_err(|_| lock(&self.events).spare.push(event))?;
        lock(&self.events).recorded.push_back((number, event));
        to_ask_about.map_or(Ok(()), |earlier| self.poll(earlier).map(drop))
    }

    /// Whether the stream has passed `number`, going by the first mark with at least that number. False if there is no
    /// such mark yet.
    pub fn poll(&self, number: u64) -> Result<bool> {
        if number > self.passed() {
            let mark = lock(&self.events).behind(number);
            if let Some((marked, event)) = mark
                && self.context.is_done(event)?
            {
                self.pass(marked);
            }
        }
        Ok(number <= self.passed())
    }

    /// Makes `consumer` wait on the device until this stream has passed `number`. Returns false if there is no mark for
    /// that number.
    pub fn hold(&self, number: u64, consumer: &Stream) -> Result<bool> {
        // Hold the lock throughout. Otherwise the event could be recorded again, behind work that itself waits for the
        // consumer.
        let events = lock(&self.events);
        if number <= self.passed() {
            return Ok(true);
        }
        events.behind(number).map_or(Ok(false), |(_, event)| consumer.wait_for(event, self.context).map(|()| true))
    }

    pub fn is_known_gone(&self) -> bool {
        self.context.is_known_gone()
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        let MarkEvents { recorded, spare } = self.events.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.context.return_events(recorded.iter().map(|mark| mark.1).chain(spare.drain(..)));
    }
}
