//! `cudaStreamQuery`, which after a blocking copy must find the stream idle.
//!
//! A read returns when its value lands, microseconds before the stream is done with it. So once a program has shown
//! that it asks, its reads wait for that too. Only the first query can come too early, and it gives the stream time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::context::{self, Context};
use crate::function::{Call, Code, Stream};

const GRACE: Duration = Duration::from_millis(1);
static ASKS: AtomicBool = AtomicBool::new(false);

pub fn program_asks() -> bool {
    ASKS.load(Relaxed)
}

pub fn run(call: &Call, stream: Stream) -> Code {
    if !program_asks() {
        ASKS.store(true, Relaxed);
        if let Some(Context { driver, .. }) = Context::current()
            && context::any_wait_was_skipped()
            && driver.is_capturing(stream) == Some(false)
        {
            let start = Instant::now();
            while driver.is_busy(stream) && start.elapsed() < GRACE {}
        }
    }
    call.forward()
}
