//! The graph captures that are under way.
//!
//! A capture makes waits on other streams fail too, by rules that only the driver knows. So while there is one, every
//! wait is left to the driver.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::context::Context;
use crate::driver::{Code, PER_THREAD, Stream};
use crate::lock;
use crate::thread::Thread;
use crate::unseen::{self, Power};

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
static MAY_BE_ANY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Capture {
    stream: Stream,
    /// For the per-thread stream, the thread and the context that its handle means this stream to.
    home: Option<(u64, u64)>,
}

impl Capture {
    fn on(stream: Stream, thread: &Thread, context: Context) -> Self {
        Self { stream, home: (stream <= PER_THREAD).then(|| (thread.id(), context.id)) }
    }
}

fn change<T>(edit: impl FnOnce(&mut Vec<Capture>) -> T) -> T {
    let mut captures = lock(&CAPTURES);
    let result = edit(&mut captures);
    MAY_BE_ANY.store(!captures.is_empty(), SeqCst);
    result
}

/// Makes a call that begins or ends a capture on `stream`, and notes what it did.
pub fn track(thread: &Thread, context: Context, stream: Stream, call: impl FnOnce() -> Code) -> Code {
    change(|captures| {
        MAY_BE_ANY.store(true, SeqCst);
        let (code, capture) = (call(), Capture::on(stream, thread, context));
        captures.retain(|other| *other != capture);
        if context.driver.is_capturing(stream) == Some(true) {
            captures.push(capture);
        }
        code
    })
}

/// Call this before `stream` is destroyed, or with `None` before any stream may be.
pub fn forget(stream: Option<Stream>) {
    if may_be_any() {
        change(|captures| captures.retain(|capture| stream.is_some_and(|stream| capture.stream != stream)));
    }
}

pub fn may_be_any() -> bool {
    MAY_BE_ANY.load(SeqCst)
}

/// Whether a capture is under way. The program is handing `stream` to the driver, if there is one.
pub fn any(thread: &Thread, context: Context, stream: Option<Stream>) -> bool {
    may_be_any()
        && change(|captures| {
            // Unseen code may have ended one. The driver can be asked about a stream only if it is sure to exist still.
            let all_exist = !unseen::can(Power::DestroysStreams);
            captures.retain(|capture| {
                let can_ask = *capture == Capture::on(capture.stream, thread, context)
                    && (all_exist || capture.home.is_some() || stream == Some(capture.stream));
                !can_ask || context.driver.is_capturing(capture.stream) != Some(false)
            });
            !captures.is_empty()
        })
}
