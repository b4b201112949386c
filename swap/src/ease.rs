//! Frees the core during a steady long wait.
//!
//! The driver would spin. So after long waits fvm's waiter goes first, and the driver's own call then returns at once.
//! The waiter only asks how far the device has got, and puts nothing into the program's streams.

use std::time::Instant;

use crate::context::Context;
use crate::driver::{Code, Event, LEGACY, NOT_READY, Scheduling, Stream};
use crate::libfvm::Libfvm;
use crate::thread::Thread;
use crate::{captures, events};

/// What a call waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Stream(Stream),
    Event(Event),
    /// All the work of the current context.
    Device,
}

impl Target {
    pub fn stream(self) -> Option<Stream> {
        if let Self::Stream(stream) = self { Some(stream) } else { None }
    }
}

/// Makes `call`, which is sure to wait for `target`. The caller adds the time to the thread's credit.
pub fn wait(thread: &Thread, context: Option<Context>, target: Target, call: impl FnOnce() -> Code) -> Code {
    let Some(credit) = thread.credit.get().spend() else { return call() };
    thread.credit.set(credit);
    let context = context.filter(|&context| would_spin(thread, context, target));
    let Some((context, libfvm)) = context.zip(Libfvm::get()) else { return call() };
    let driver = context.driver;

    let own_event = (target == Target::Device).then(|| driver.relaxed(|| driver.new_event())).flatten();
    let marked = own_event.filter(|&event| driver.record_context(event, context.handle));
    let is_busy = || match marked.map_or(target, Target::Event) {
        Target::Stream(stream) => driver.query_stream(stream) == NOT_READY,
        Target::Event(event) => driver.query_event(event) == NOT_READY,
        // The driver is too old to mark a context's work. The legacy stream covers all but non-blocking streams.
        Target::Device => driver.query_stream(LEGACY) == NOT_READY,
    };
    let start = Instant::now();
    let is_overdue = || start.elapsed() > credit.patience();
    driver.relaxed(|| libfvm.wait_until(|| !is_busy() || is_overdue()));
    let gave_up = is_overdue();
    let code = call();
    if gave_up && driver.relaxed(is_busy) {
        thread.credit.set(credit.after_losing_time());
    }
    own_event.into_iter().for_each(|event| driver.destroy_event(event));
    code
}

/// Whether the driver would spin without having been asked to, and asking it about `target` does no harm.
fn would_spin(thread: &Thread, context: Context, target: Target) -> bool {
    context.driver.scheduling() == Some(Scheduling::Auto)
        && !captures::any(thread, context, target.stream())
        && match target {
            Target::Stream(stream) => context.driver.is_capturing(stream) == Some(false),
            Target::Event(event) => !events::blocks(event),
            Target::Device => true,
        }
}
