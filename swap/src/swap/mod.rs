//! What the swap does with a call, whichever way it came in.
//!
//! Only success is ever the swap's own answer. Whatever fvm refuses or fails at goes to the runtime, which then gives
//! its own code and sets its own last error.

mod copy;
mod query;
mod sync;
mod thread;

use std::sync::Once;

use crate::context::{self, Context};
use crate::driver::Scheduling;
use crate::function::{Call, Code, Role, SUCCESS};
use crate::libfvm::Libfvm;
use crate::observe::Kind;
use crate::{report, settings};

pub fn run(call: &Call) -> Code {
    thread::with(|thread| {
        // An observer's own call, or one that has come by two ways in.
        if thread.is_inside.replace(true) {
            return call.forward();
        }
        static FIRST_CALL: Once = Once::new();
        FIRST_CALL.call_once(|| {
            // For its warning: only a redirection acts on it.
            settings::uploads_wait();
            report::start();
        });
        let pair = thread.pair.take();
        let stream = || call.stream(call.arguments[0]);
        let code = match call.function.role() {
            Role::Capture => context::track_capture(call, stream()),
            _ if call.redirect.is_some_and(|redirect| redirect.stands_aside) => call.forward(),
            Role::Copy | Role::CopyAsync | Role::FromSymbol | Role::FromSymbolAsync => copy::run(call, thread),
            Role::StreamSync => sync::stream(call, stream(), pair, thread),
            Role::DeviceSync => sync::observed(call, Kind::Device, 0),
            Role::EventSync => sync::observed(call, Kind::Event, 0),
            Role::StreamQuery => query::run(call, stream()),
            Role::Allocate => allocate(call),
        };
        thread.is_inside.set(false);
        code
    })
}

/// Preparing waits for the whole device, which at a context's first allocation has had nothing to work on.
fn allocate(call: &Call) -> Code {
    let code = call.forward();
    if code == SUCCESS
        && let Some(context) = Context::current()
        && context.is_first_allocation()
        && let Some(libfvm) = Libfvm::get()
        && settings::kernel_reads()
        && context.driver.scheduling() != Some(Scheduling::YieldOrBlock)
    {
        libfvm.prepare();
    }
    code
}
