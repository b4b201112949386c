//! Syncs. Each reaches the driver, unless it is put off or belongs to a blocking copy of PyTorch's.

use std::cell::Cell;
use std::time::Duration;

use crate::call::Call;
use crate::context::Context;
use crate::driver::{Code, SUCCESS};
use crate::ease::{self, Target};
use crate::kind::{Kind, Service};
use crate::observe::{self, Wait};
use crate::role::SyncScope;
use crate::thread::Thread;
use crate::{lazy, ledger};

/// A blocking copy of PyTorch's, between its `cudaMemcpyAsync` and its `cudaStreamSynchronize`.
#[derive(Clone, Copy)]
pub struct Pair {
    /// The sync's return address.
    pub sync: usize,
    pub epoch: usize,
    pub rest: Rest,
}

/// What is left for a pair's sync to do.
#[derive(Clone, Copy)]
pub enum Rest {
    /// The copy may only have been enqueued.
    Wait(Wait),
    /// The runtime's copy has waited already, so its sync will be short.
    Confirm(Wait),
    /// The copy was a read.
    Nothing(Wait),
    /// The upload is not waited for at all.
    NoWait,
}

thread_local!(static PAIR: Cell<Option<Pair>> = const { Cell::new(None) });

/// The pair holds only for the thread's very next call.
pub fn expect(pair: Pair) {
    PAIR.set(Some(pair));
}

pub fn expects_a_pair() -> bool {
    PAIR.get().is_some()
}

pub fn take_pair() -> Option<Pair> {
    PAIR.take()
}

/// Accounts for a wait that has ended with `code`, and returns that.
pub fn finish(thread: &Thread, wait: &Wait, waited: Duration, code: Code) -> Code {
    if code == SUCCESS {
        thread.note_a_wait(wait.start, waited);
        wait.end(waited);
    }
    code
}

pub fn run(call: &Call, thread: &Thread, context: Option<Context>, scope: SyncScope, pair: Option<Pair>) -> Code {
    let first = call.arguments[0];
    let context = context.filter(|context| scope != SyncScope::NamedContext || [0, context.handle].contains(&first));
    let (kind, target) = match call.stream() {
        Some(stream) => (Kind::Stream, Target::Stream(stream)),
        None if scope == SyncScope::Event => (Kind::Event, Target::Event(first)),
        None => (Kind::Device, Target::Device),
    };
    let end = |wait: Wait, code| finish(thread, &wait, wait.start.elapsed(), code);

    let epoch = call.redirect.map(|redirect| redirect.epoch);
    let rest = pair.filter(|pair| (pair.sync, Some(pair.epoch)) == (call.return_address, epoch)).map(|pair| pair.rest);
    let begun = match rest {
        Some(Rest::NoWait) => return SUCCESS,
        Some(Rest::Nothing(wait)) if wait.stream == call.stream() => return end(wait, SUCCESS),
        Some(Rest::Confirm(wait)) if wait.stream == call.stream() => return end(wait, call.forward()),
        Some(Rest::Wait(wait)) if wait.stream == call.stream() => Some(wait),
        _ => observe::is_on().then(|| Wait::begin(call, kind)),
    };
    if lazy::before(call, thread, context) {
        return begun.map_or(SUCCESS, |wait| end(Wait { service: Service::PutOff, ..wait }, SUCCESS));
    }

    let wait = begun.unwrap_or_else(|| Wait::begin(call, kind));
    let code = ease::wait(thread, context, target, || call.forward());
    let waited = wait.start.elapsed();
    if scope != SyncScope::Event {
        lazy::after_sync(call, thread, code, waited);
        if let Some(context) = context.filter(|_| code == SUCCESS) {
            ledger::finish(thread, context, target.stream(), true);
        }
    }
    finish(thread, &wait, waited, code)
}
