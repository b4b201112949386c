//! A stream query, which after a blocking copy must find the stream idle.
//!
//! A read returns when its value lands, microseconds before the stream is done with it. So a query that finds a stream
//! busy soon after a read is asked again for a while. The program has then shown that it asks, and its later reads wait
//! until their stream is idle. Events need no such care, since `libfvm` sees to those that come before a read.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::call::Call;
use crate::driver::{Code, NOT_READY};

/// Far longer than a stream takes to finish with a read. A program loses this at most once.
const GRACE: Duration = Duration::from_millis(5);

static PROGRAM_ASKS: AtomicBool = AtomicBool::new(false);
/// Until this many nanoseconds after `ORIGIN`, a stream may be busy only because of a read.
static DOUBTFUL_UNTIL: AtomicU64 = AtomicU64::new(0);
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

fn nanoseconds(time: Instant) -> u64 {
    time.saturating_duration_since(*ORIGIN).as_nanos() as u64
}

pub fn program_asks() -> bool {
    PROGRAM_ASKS.load(SeqCst)
}

/// Call this after a read that has not waited for its stream to be idle.
pub fn note_read(ended: Instant) {
    DOUBTFUL_UNTIL.fetch_max(nanoseconds(ended + GRACE), SeqCst);
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_cudart_note_read() -> bool {
    note_read(Instant::now());
    program_asks()
}

pub fn run(call: &Call) -> Code {
    let until = DOUBTFUL_UNTIL.load(SeqCst);
    loop {
        let is_doubtful = until != 0 && nanoseconds(Instant::now()) < until;
        match call.forward() {
            NOT_READY if is_doubtful => PROGRAM_ASKS.store(true, SeqCst),
            code => return code,
        }
    }
}
