//! Tells the host's observer and the report of each wait.

use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use crate::call::{Call, Entry};
use crate::driver::{LEGACY, Stream};
use crate::report::{self, Service};
use crate::settings;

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

/// A wait that has begun.
#[derive(Clone, Copy)]
pub struct Wait {
    pub kind: Kind,
    pub stream: Option<Stream>,
    pub entry: &'static Entry,
    pub start: Instant,
    pub service: Service,
}

impl Wait {
    pub fn begin(call: &Call, kind: Kind) -> Self {
        let stream = call.stream();
        tell_the_observer(kind, stream, false);
        Self { kind, stream, entry: call.entry, start: Instant::now(), service: Service::Driver }
    }

    /// Call this only if the wait has succeeded.
    pub fn end(&self, waited: Duration) {
        report::add(self.entry, self.service, waited);
        tell_the_observer(self.kind, self.stream, true);
    }
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_observe(observer: Observer) -> Observer {
    from_address(OBSERVER.swap(observer.map_or(0, |observer| observer as usize), AcqRel))
}

pub fn is_on() -> bool {
    OBSERVER.load(Acquire) != 0 || settings::get().report
}

fn tell_the_observer(kind: Kind, stream: Option<Stream>, ended: bool) {
    if let Some(observer) = from_address(OBSERVER.load(Acquire)) {
        // SAFETY: the header has the host keep it callable.
        unsafe { observer(kind, stream.filter(|&stream| stream != LEGACY).unwrap_or(0), ended) };
    }
}

fn from_address(address: usize) -> Observer {
    // SAFETY: `OBSERVER` holds only what was an `Observer`.
    unsafe { mem::transmute::<usize, Observer>(address) }
}
