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
use crate::context::Context;
use crate::driver::{Code, NOT_READY};
use crate::ledger;

/// Far longer than a stream takes to finish with a read. A program loses this at most once.
const GRACE: Duration = Duration::from_millis(5);
/// Used in place of `GRACE` where the program is known to have no work on the stream, so that asking again loses
/// nothing. It outlasts the time slices of other processes on the device.
const GRACE_WITHOUT_WORK: Duration = Duration::from_secs(5);

static PROGRAM_ASKS: AtomicBool = AtomicBool::new(false);
/// When the latest read ended, in nanoseconds after `ORIGIN`. It is 0 before the first.
static LAST_READ: AtomicU64 = AtomicU64::new(0);
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn program_asks() -> bool {
    PROGRAM_ASKS.load(SeqCst)
}

/// Call this after a read that has not waited for its stream to be idle.
pub fn note_read(ended: Instant) {
    let nanoseconds = ended.saturating_duration_since(*ORIGIN).as_nanos() as u64;
    LAST_READ.fetch_max(nanoseconds.max(1), SeqCst);
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_cudart_note_read() -> bool {
    note_read(Instant::now());
    program_asks()
}

pub fn run(call: &Call, context: Option<Context>) -> Code {
    let last_read = LAST_READ.load(SeqCst);
    let has_no_work = || context.zip(call.stream()).is_some_and(|(it, stream)| ledger::has_no_work_on(it, stream));
    let is_doubtful = |since_read| since_read < GRACE || (since_read < GRACE_WITHOUT_WORK && has_no_work());
    loop {
        let since_read = (last_read != 0).then(|| ORIGIN.elapsed().saturating_sub(Duration::from_nanos(last_read)));
        match call.forward() {
            NOT_READY if since_read.is_some_and(is_doubtful) => PROGRAM_ASKS.store(true, SeqCst),
            code => return code,
        }
    }
}
