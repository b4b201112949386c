//! Copies. One that would not have blocked never starts to.

use std::cell::LazyCell;

use super::thread::{Pair, Rest, Thread};
use super::{query, sync};
use crate::context::{self, Context};
use crate::driver::{Driver, Memory, Scheduling};
use crate::function::{Call, Code, Role, SUCCESS, Stream};
use crate::libfvm::{Libfvm, Manner};
use crate::observe::{self, Kind, Wait};
use crate::pair;

/// A slot. A larger read is no faster than the runtime's copy.
const MOST_READ: usize = 512;
/// The runtime stages a pageable upload of up to this size, and returns without waiting.
const MOST_STAGED: usize = 64 << 10;
/// Nor has one of up to this size been seen to wait for the stream, so it is not reported as a wait.
const MOST_UNSEEN: usize = 1 << 20;

// `cudaMemcpyKind`
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const DEFAULT: u32 = 4;

struct Copy<'a> {
    call: &'a Call,
    dst: usize,
    /// A symbol, if there is an offset.
    src: usize,
    offset: Option<usize>,
    bytes: usize,
    kind: u32,
    stream: Stream,
    is_async: bool,
}

pub fn run(call: &Call, thread: &Thread) -> Code {
    let [dst, src, bytes, fourth, fifth, sixth] = call.arguments;
    let (offset, kind, stream) = match call.function.role() {
        Role::Copy => (None, fourth, None),
        Role::CopyAsync => (None, fourth, Some(fifth)),
        Role::FromSymbol => (Some(fourth), fifth, None),
        _ => (Some(fourth), fifth, Some(sixth)),
    };
    let (is_async, stream) = (stream.is_some(), call.stream(stream.unwrap_or(0)));
    let copy = Copy { call, dst, src, offset, bytes, kind: kind as u32, stream, is_async };
    let Some(driver) = context::driver().filter(|_| bytes != 0) else { return call.forward() };
    match copy.direction(driver) {
        Some(DEVICE_TO_HOST) => copy.download(driver, thread),
        Some(HOST_TO_DEVICE) => copy.upload(driver, thread),
        _ => call.forward(),
    }
}

impl Copy<'_> {
    fn direction(&self, driver: &Driver) -> Option<u32> {
        if self.kind != DEFAULT {
            return Some(self.kind);
        }
        let on_host = |address| matches!(driver.memory(address, self.bytes), Memory::Pageable | Memory::Pinned);
        match (self.offset.is_none() && on_host(self.src), on_host(self.dst)) {
            (false, true) => Some(DEVICE_TO_HOST),
            (true, false) => Some(HOST_TO_DEVICE),
            _ => None,
        }
    }

    fn download(&self, driver: &Driver, thread: &Thread) -> Code {
        let sync = self.paired_sync();
        // Asking the driver about an address costs a twentieth of a read, so each is asked about only if that matters.
        let target = LazyCell::new(|| driver.memory(self.dst, self.bytes));
        let blocks = || !self.is_async || *target == Memory::Pageable;
        // The runtime may refuse any other copy at once, or serve it without waiting for the stream.
        let plain = LazyCell::new(|| {
            let context = Context::current().filter(|_| matches!(*target, Memory::Pageable | Memory::Pinned))?;
            Some((context, self.source_in(context)?))
        });
        if sync.is_none() && !blocks() {
            return self.call.forward();
        }
        let mut wait = Wait::begin(self.call, Kind::Download, self.stream);
        // A pair's target is a tensor on the host. Its sync waits whatever the source is, and fvm refuses a bad one.
        let is_vouched_for = sync.is_some() && self.kind == DEVICE_TO_HOST && self.dst != 0;
        let readable = || if is_vouched_for { Context::current().map(|context| (context, self.src)) } else { *plain };
        wait.is_a_read =
            self.bytes <= MOST_READ && readable().is_some_and(|(context, source)| self.read(context, source, &wait));
        let (code, rest) = if wait.is_a_read {
            (SUCCESS, Rest::Nothing)
        } else if thread.has_credit() && plain.is_some() && blocks() {
            (thread.forward_gently(self.call, self.stream, self.bytes), Rest::Confirm)
        } else {
            (self.call.forward(), Rest::Wait)
        };
        match sync {
            Some(sync) => self.leave(thread, code, sync, wait, rest),
            None => thread.finish(&wait, code),
        }
    }

    /// The source's address, if all of it is plain device memory of this context.
    fn source_in(&self, context: &Context) -> Option<usize> {
        let address = match self.offset {
            Some(offset) => self.call.locate_symbol(self.src, offset, self.bytes)?,
            None => self.src,
        };
        context.owns(context.driver.memory(address, self.bytes)).then_some(address)
    }

    /// Whether fvm has made the copy.
    fn read(&self, context: &Context, source: usize, wait: &Wait) -> bool {
        if let Some(scheduling @ (Scheduling::Auto | Scheduling::Spin)) = context.driver.scheduling()
            && let Some(libfvm) = Libfvm::get()
            && context.may_read(wait.start)
        {
            context.skip_a_wait();
            let manner = Manner { spins: scheduling == Scheduling::Spin, drains: query::program_asks() };
            // SAFETY: the target is host memory, which the program has asked the runtime to write as many bytes to.
            return unsafe { libfvm.read(context.ordinal, self.stream, source, self.bytes, self.dst, manner) };
        }
        false
    }

    fn upload(&self, driver: &Driver, thread: &Thread) -> Code {
        let is_pageable = || driver.is_pageable(self.src);
        let Some(sync) = self.paired_sync() else {
            let waits = !self.is_async || (self.bytes > MOST_UNSEEN && observe::is_on() && is_pageable());
            return if waits { sync::observed(self.call, Kind::Upload, self.stream) } else { self.call.forward() };
        };
        let (wait, rest) = if self.call.redirect.is_some_and(|redirect| !redirect.uploads_wait)
            && self.bytes <= MOST_STAGED
            && is_pageable()
            && let Some(context) = Context::current()
            && driver.is_capturing(self.stream) == Some(false)
        {
            context.skip_a_wait();
            (Wait::new(self.call, Kind::Upload, self.stream), Rest::NoWait)
        } else {
            (Wait::begin(self.call, Kind::Upload, self.stream), Rest::Wait)
        };
        self.leave(thread, self.call.forward(), sync, wait, rest)
    }

    /// The return address of the sync that is sure to follow.
    fn paired_sync(&self) -> Option<usize> {
        // SAFETY: a redirected library stays loaded.
        self.call.redirect.filter(|_| self.is_async).and_then(|_| unsafe { pair::sync_after(self.call.caller) })
    }

    /// Leaves the `rest` of the wait to the pair's sync, and returns `code`.
    fn leave(&self, thread: &Thread, code: Code, sync: usize, wait: Wait, rest: Rest) -> Code {
        let redirect = self.call.redirect.filter(|_| code == SUCCESS);
        thread.pair.set(redirect.map(|redirect| Pair { sync, epoch: redirect.epoch, wait, rest }));
        code
    }
}
