//! Syncs. Only that of a pair is ever skipped.

use super::thread::{Pair, Rest, Thread};
use crate::function::{Call, Code, SUCCESS, Stream};
use crate::observe::{self, Kind, Wait};

pub fn stream(call: &Call, stream: Stream, pair: Option<Pair>, thread: &Thread) -> Code {
    let epoch = call.redirect.map(|redirect| redirect.epoch);
    let pair = pair.filter(|pair| (pair.sync, pair.wait.stream, Some(pair.epoch)) == (call.caller, stream, epoch));
    let (wait, rest) = pair.map_or_else(|| (Wait::begin(call, Kind::Stream, stream), Rest::Wait), |p| (p.wait, p.rest));
    match rest {
        Rest::Wait => thread.finish(&wait, thread.forward_gently(call, stream, 0)),
        Rest::Confirm => thread.finish(&wait, call.forward()),
        Rest::Nothing => thread.finish(&wait, SUCCESS),
        Rest::NoWait => SUCCESS,
    }
}

/// Forwards a wait that fvm cannot serve, and times it only if somebody is looking.
pub fn observed(call: &Call, kind: Kind, stream: Stream) -> Code {
    let wait = observe::is_on().then(|| Wait::begin(call, kind, stream));
    let code = call.forward();
    if let Some(wait) = wait.filter(|_| code == SUCCESS) {
        observe::tell(&wait, wait.start.elapsed());
    }
    code
}
