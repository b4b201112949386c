//! Copies. A small one to the host that blocks anyway becomes a read, and one that would not have blocked never starts to.

use std::cell::LazyCell;
use std::time::Instant;

use super::plan::{self, Circumstances, CopyClass, Shape};
use super::query;
use super::sync::{self, Pair, Rest};
use crate::call::Call;
use crate::context::Context;
use crate::driver::{Code, LEGACY, Memory, SUCCESS, Stream};
use crate::ease::{self, Target};
use crate::kind::{Kind, Service};
use crate::lazy::{self, Ends};
use crate::ledger::{self, KernelRead};
use crate::libfvm::Libfvm;
use crate::observe::Wait;
use crate::printing::Printing;
use crate::role::{Direction, Opaque};
use crate::thread::Thread;
use crate::unfinished::StreamWork;
use crate::unseen::{self, Power};
use crate::{captures, pair, pools, printing, pytorch, settings};

/// The driver stages an upload from pageable memory of up to this size, so its source may be changed at once.
const MOST_NOWAIT: usize = 64 << 10;

struct Copy<'a> {
    call: &'a Call<'a>,
    thread: &'a Thread,
    context: Option<Context>,
    stream: Stream,
    /// The return address of the sync that is sure to follow, in PyTorch's blocking copy.
    paired_sync: Option<usize>,
}

/// The direction of this call of a function whose role gives `direction`.
#[inline]
pub fn resolve(call: &Call, direction: Direction) -> Direction {
    // The numbers are those of `cudaMemcpyKind`.
    match (direction, call.arguments[3] as u32) {
        (Direction::ByKind, 1) => Direction::Up,
        (Direction::ByKind, 2) => Direction::Down,
        (Direction::ByKind, 3) => Direction::Across,
        (Direction::ByKind, 4) => Direction::Any,
        _ => direction,
    }
}

/// In PyTorch's loops, a read with a wait of the driver's behind it is slower than the copy and its sync. Under a redirect
/// that wait is the flush of what kernels may have printed. Without a redirect it is PyTorch's own sync.
#[inline]
pub fn a_read_is_slower(call: &Call, is_redirected: bool, context: Context) -> bool {
    if is_redirected { printing::is_known_to_print(context) } else { call.is_async() && pytorch::is_loaded() }
}

pub fn run(call: &Call, thread: &Thread, context: Option<Context>, direction: Direction) -> Code {
    let ([dst, src, bytes, ..], direction) = (*call.arguments, resolve(call, direction));
    let may_be_paired = call.redirect.is_some() && call.is_async();
    // SAFETY: a redirected library stays loaded.
    let paired_sync = may_be_paired.then(|| unsafe { pair::sync_after(call.return_address) }).flatten();
    let copy = Copy { call, thread, context, stream: call.stream().unwrap_or(LEGACY), paired_sync };

    // Tuned programs copy to the same pinned word at each step. If it were pinned no longer, only a read would be missed.
    if call.is_async() && paired_sync.is_none() && dst == thread.pinned_target.get() && !lazy::is_on() {
        return copy.enqueue(Ends::Other);
    }
    let locate = |address| context.map_or(Memory::Other, |context| context.memory(address, bytes));
    let (to, from) = (LazyCell::new(|| locate(dst)), LazyCell::new(|| locate(src)));
    let is_async = call.is_async() && paired_sync.is_none();
    let stages_pageable = context.is_some_and(|context| !context.uses_host_page_tables);
    let shape = Shape { direction, bytes, is_async, stages_pageable };
    let class = plan::classify(shape, || *to, || *from);
    let ends = || match (*to, *from) {
        (Memory::Device, Memory::Device) => Ends::OnDevice,
        (Memory::Pinned, _) | (_, Memory::Pinned) => Ends::Shared(Opaque::PinnedMemory),
        (Memory::Managed, _) | (_, Memory::Managed) => Ends::Shared(Opaque::ManagedMemory),
        _ if matches!(class, CopyClass::Download { .. }) => Ends::Download,
        _ => Ends::Other,
    };
    let ends = if lazy::is_on() { ends() } else { Ends::Other };

    let is_staged = || bytes <= MOST_NOWAIT && *from == Memory::Pageable;
    match class {
        CopyClass::Enqueued => {
            if direction == Direction::Down && *to == Memory::Pinned {
                thread.pinned_target.set(dst);
            }
            lazy::before_copy(call, thread, context, ends);
            copy.enqueue(ends)
        }
        CopyClass::Upload { .. } if copy.need_not_wait(is_staged) => copy.leave(call.forward(), Rest::NoWait),
        CopyClass::Upload { waits_for_its_stream } => {
            let wait = Wait::begin(call, Kind::Upload);
            lazy::before_copy(call, thread, context, ends);
            // A pair's own sync is the call that waits.
            let is_eased = waits_for_its_stream && paired_sync.is_none();
            copy.finish(wait, if is_eased { copy.eased(|| copy.enqueue(ends)) } else { copy.enqueue(ends) }, Rest::Wait)
        }
        CopyClass::OddDownload => {
            let wait = Wait::begin(call, Kind::Download);
            lazy::before_copy(call, thread, context, ends);
            copy.finish(wait, copy.enqueue(ends), Rest::Wait)
        }
        CopyClass::Download { fits_a_read } => {
            let wait = Wait::begin(call, Kind::Download);
            lazy::before_copy(call, thread, context, ends);
            copy.download(wait, fits_a_read, *to)
        }
    }
}

impl Copy<'_> {
    /// Passes the call on as one that may leave work on its stream.
    fn enqueue(&self, ends: Ends) -> Code {
        let work =
            if self.call.is_async() && ends != Ends::OnDevice { StreamWork::HOST_MEMORY } else { StreamWork::PLAIN };
        ledger::add(self.thread, self.context, Some(self.stream), work);
        let code = self.call.forward();
        if code != SUCCESS {
            lazy::pay(self.thread);
        }
        code
    }

    fn eased(&self, call: impl FnOnce() -> Code) -> Code {
        ease::wait(self.thread, self.context, Target::Stream(self.stream), call)
    }

    fn download(&self, mut wait: Wait, fits_a_read: bool, to: Memory) -> Code {
        let Some(context) = self.context else { return self.call.forward() };
        let start = wait.start;
        let has_arrived = || {
            lazy::after_download(start);
            ledger::finish(self.thread, context, Some(self.stream), false);
        };
        // A read that is slower than the copy can still sleep through a long wait.
        let is_slower = a_read_is_slower(self.call, self.call.redirect.is_some(), context);
        if fits_a_read && is_slower && !self.thread.waits_long(wait.start) {
            wait.service = Service::ReadIsSlower;
        } else if fits_a_read && self.read(context, wait.start) {
            has_arrived();
            return self.finish(Wait { service: Service::Read, ..wait }, SUCCESS, Rest::Nothing);
        }
        if self.call.is_async() {
            // The driver does not promise that such a copy has finished when it returns.
            lazy::pay(self.thread);
            let enqueue = || self.enqueue(Ends::Other);
            return match to {
                Memory::Pageable => self.finish(wait, self.eased(enqueue), Rest::Confirm),
                _ => self.finish(wait, enqueue(), Rest::Wait),
            };
        }
        let code = self.eased(|| self.call.forward());
        match code {
            SUCCESS => has_arrived(),
            _ => _ = lazy::pay(self.thread),
        }
        self.finish(wait, code, Rest::Confirm)
    }

    /// Whether fvm has made the copy.
    fn read(&self, context: Context, start: Instant) -> bool {
        let Some(libfvm) = Libfvm::get() else { return false };
        let (thread, driver) = (self.thread, context.driver);
        // A reset that the swap has not seen changes only the context's id. The next call will meet the new context.
        if driver.current_context_id() != Some(context.id) {
            thread.context.set(None);
            return false;
        }
        let sees_a_capture = captures::any(thread, context, Some(self.stream));
        // After long waits a kernel gains nothing that counts.
        let wants_a_kernel = !sees_a_capture && !thread.credit.get().expects_long_waits();
        let by_kernel = wants_a_kernel.then(|| KernelRead::begin(thread, context, self.stream)).flatten();
        // Unseen code may have begun a capture on this stream. There is no such code if a kernel is allowed.
        let is_capturing = sees_a_capture || (by_kernel.is_none() && driver.is_capturing(self.stream) != Some(false));
        let printing = if is_capturing { Printing::Unknown } else { printing::ask(context) };
        // A redirected library's own queries are seen.
        let asks_unseen = || by_kernel.is_none() && self.call.redirect.is_none() && unseen::can(Power::QueriesStreams);
        let Some(manner) = plan::read(Circumstances {
            scheduling: driver.scheduling(),
            is_capturing,
            printing,
            // A redirect does not see the frees of other libraries, so it asks the pool that they most likely use.
            has_freed_to_a_pool: pools::take_turn(self.stream)
                || (self.call.redirect.is_some() && !is_capturing && driver.default_pool_may_shrink(context.ordinal)),
            queries_streams: query::program_asks() || asks_unseen(),
            safe_transport: by_kernel.as_ref().map(|_| settings::get().transport),
        }) else {
            return false;
        };
        thread.credit.update(|credit| credit.spend().unwrap_or(credit));

        let [dst, src, bytes, ..] = *self.call.arguments;
        // SAFETY: the target is host memory, which the program has asked the driver to write as many bytes to.
        let is_read = unsafe { libfvm.read(context.ordinal, self.stream, src, bytes, dst, manner) };
        let now = Instant::now();
        if !manner.drains {
            query::note_read(now);
        }
        by_kernel.into_iter().for_each(|read| read.end(libfvm, now - start));
        if is_read {
            printing.flush(context);
        }
        is_read
    }

    /// Whether this is a small upload of PyTorch's that the user has allowed to return without its sync.
    fn need_not_wait(&self, is_staged: impl Fn() -> bool) -> bool {
        self.paired_sync.is_some()
            && self.call.redirect.is_some_and(|redirect| !redirect.uploads_wait)
            && settings::get().swap
            && is_staged()
            && self.context.is_some_and(|context| {
                !captures::any(self.thread, context, Some(self.stream))
                    && context.driver.is_capturing(self.stream) == Some(false)
            })
    }

    /// Ends the wait, or leaves the `rest` of it to the pair's sync.
    fn finish(&self, wait: Wait, code: Code, rest: fn(Wait) -> Rest) -> Code {
        match self.paired_sync {
            Some(_) => self.leave(code, rest(wait)),
            None => sync::finish(self.thread, &wait, wait.start.elapsed(), code),
        }
    }

    fn leave(&self, code: Code, rest: Rest) -> Code {
        if let (Some(sync), Some(redirect), SUCCESS) = (self.paired_sync, self.call.redirect, code) {
            sync::expect(Pair { sync, epoch: redirect.epoch, rest });
        }
        code
    }
}
