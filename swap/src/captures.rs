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

#[derive(Clone, Copy)]
struct Capture {
    stream: Stream,
    context: u64,
    /// Some context has been destroyed since it began, perhaps with this stream.
    may_be_gone: bool,
    /// For the per-thread stream, the thread to which its handle means this stream.
    thread: Option<u64>,
}

impl Capture {
    fn on(stream: Stream, thread: &Thread, context: Context) -> Self {
        Self { stream, context: context.id, may_be_gone: false, thread: (stream <= PER_THREAD).then(|| thread.id()) }
    }

    fn is(&self, other: Self) -> bool {
        self.stream == other.stream
            && (self.thread.is_none() || (self.thread, self.context) == (other.thread, other.context))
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
        captures.retain(|other| !other.is(capture));
        if context.driver.is_capturing(stream) == Some(true) {
            captures.push(capture);
        }
        code
    })
}

/// Call this before `stream` is destroyed, or with `None` before any stream may be.
pub fn forget(stream: Option<Stream>) {
    if may_be_any() {
        change(|captures| match stream {
            Some(stream) => captures.retain(|capture| capture.stream != stream),
            None => captures.iter_mut().for_each(|capture| capture.may_be_gone = true),
        });
    }
}

/// Call this once `context` is known to be dead.
pub fn forget_context(context: Context) {
    change(|captures| captures.retain(|capture| capture.context != context.id));
}

fn may_be_any() -> bool {
    MAY_BE_ANY.load(SeqCst)
}

/// Whether a capture is under way. The program is handing `stream` to the driver, if there is one.
pub fn any(thread: &Thread, context: Context, stream: Option<Stream>) -> bool {
    may_be_any()
        && change(|captures| {
            // Unseen code may have ended one. The driver can be asked about a stream only if it is sure to exist still.
            let all_exist = !unseen::can(Power::DestroysStreams);
            captures.retain(|capture| {
                let exists =
                    (all_exist && !capture.may_be_gone) || capture.thread.is_some() || stream == Some(capture.stream);
                let can_ask = exists && capture.is(Capture::on(capture.stream, thread, context));
                !can_ask || context.driver.is_capturing(capture.stream) != Some(false)
            });
            !captures.is_empty()
        })
}
