//! Tells the host's observer and the report of each wait.

use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use crate::function::{Call, Function, Stream};
use crate::report;

type Observer = Option<unsafe extern "C" fn(kind: Kind, stream: Stream, ended: bool)>;
static OBSERVER: AtomicUsize = AtomicUsize::new(0);

/// The header's `FVM_CUDART_WAIT_` constants.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Kind {
    Download = 1,
    Upload = 2,
    Stream = 3,
    Device = 4,
    Event = 5,
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub kind: Kind,
    pub stream: Stream,
    pub function: Function,
    pub caller: usize,
    pub start: Instant,
    pub is_a_read: bool,
}

impl Wait {
    pub fn new(call: &Call, kind: Kind, stream: Stream) -> Self {
        Self { kind, stream, function: call.function, caller: call.caller, start: Instant::now(), is_a_read: false }
    }

    pub fn begin(call: &Call, kind: Kind, stream: Stream) -> Self {
        tell_the_observer(kind, stream, false);
        Self::new(call, kind, stream)
    }
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_observe(observer: Observer) -> Observer {
    from_address(OBSERVER.swap(observer.map_or(0, |observer| observer as usize), AcqRel))
}

pub fn is_on() -> bool {
    OBSERVER.load(Acquire) != 0 || report::is_on()
}

pub fn tell(wait: &Wait, waited: Duration) {
    if report::is_on() {
        report::add(wait.caller, wait.function, wait.is_a_read, waited);
    }
    tell_the_observer(wait.kind, wait.stream, true);
}

fn tell_the_observer(kind: Kind, stream: Stream, ended: bool) {
    if let Some(observer) = from_address(OBSERVER.load(Acquire)) {
        // SAFETY: the header has the host keep it callable.
        unsafe { observer(kind, stream, ended) };
    }
}

fn from_address(address: usize) -> Observer {
    // SAFETY: `OBSERVER` holds only what was an `Observer`.
    unsafe { mem::transmute::<usize, Observer>(address) }
}
