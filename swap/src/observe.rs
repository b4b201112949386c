//! Tells the host's observer and the report of each wait.

use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use crate::call::{Call, Entry};
use crate::driver::{Code, LEGACY, SUCCESS, Stream};
use crate::kind::{Kind, Service};
use crate::libfvm::MOST_READ;
use crate::report;
use crate::role::{Opaque, Role};

type Observer = Option<unsafe extern "C" fn(kind: Kind, stream: Stream, ended: bool)>;
static OBSERVER: AtomicUsize = AtomicUsize::new(0);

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
        let is_too_large = kind == Kind::Download && call.arguments[2] > MOST_READ;
        let service = if is_too_large { Service::TooLarge } else { Service::Driver };
        report::begin(kind, stream);
        Self { kind, stream, entry: call.entry, start: Instant::now(), service }
    }

    /// Call this only if the wait has succeeded.
    pub fn end(&self, waited: Duration) {
        report::end(self.entry, self.kind, self.stream, self.service, waited);
        tell_the_observer(self.kind, self.stream, true);
    }
}

/// Makes a call by `serve`, and counts it if it is one of the waits that the swap only passes on.
pub fn around(call: &Call, serve: impl FnOnce() -> Option<Code>) -> Option<Code> {
    let is_one_of = |names: &[&str]| names.iter().any(|name| call.entry.name.starts_with(name));
    let kind = match call.role() {
        _ if !report::is_on() || call.redirect.is_some_and(|redirect| redirect.stands_aside) => return serve(),
        Role::OtherCopy if !call.is_async() => Kind::OtherCopy,
        Role::SetUp if call.arguments[0] != 0 && is_one_of(&["cuMemFree", "cudaFree", "cuArrayDestroy"]) => Kind::Free,
        Role::Opaque(Opaque::Unknown) if is_one_of(&["cuMemFreeHost", "cuMemHostUnregister"]) => Kind::Free,
        _ => return serve(),
    };
    let wait = Wait::begin(call, kind);
    // SAFETY: the arguments are the program's, and each of those functions takes only pointers.
    let code = serve().unwrap_or_else(|| unsafe { call.entry.call(call.arguments) });
    if code == SUCCESS {
        wait.end(wait.start.elapsed());
    }
    Some(code)
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_observe(observer: Observer) -> Observer {
    from_address(OBSERVER.swap(observer.map_or(0, |observer| observer as usize), AcqRel))
}

pub fn is_on() -> bool {
    OBSERVER.load(Acquire) != 0 || report::is_on()
}

fn tell_the_observer(kind: Kind, stream: Option<Stream>, ended: bool) {
    if let Some(observer) = from_address(OBSERVER.load(Acquire)).filter(|_| kind as u32 <= Kind::Event as u32) {
        // SAFETY: the header has the host keep it callable.
        unsafe { observer(kind, stream.filter(|&stream| stream != LEGACY).unwrap_or(0), ended) };
    }
}

fn from_address(address: usize) -> Observer {
    // SAFETY: `OBSERVER` holds only what was an `Observer`.
    unsafe { mem::transmute::<usize, Observer>(address) }
}
