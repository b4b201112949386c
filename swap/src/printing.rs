//! Keeps what kernels print from being lost.
//!
//! Kernels print to a buffer that only the driver's own waits empty. So once a context has launched a kernel that can
//! print or assert, such a wait follows each of its reads. That wait is for an event which has never been recorded, so
//! it cannot be held up by work that another thread has enqueued meanwhile.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, RwLock};

use crate::context::Context;
use crate::driver::Event;
use crate::lock;

/// Asking sets a limit to the value that it has, which must not undo another thread's change of it.
static LIMITS: RwLock<()> = RwLock::new(());
/// The event of each context that can print, by the context's id.
static EVENTS: Mutex<BTreeMap<u64, Event>> = Mutex::new(BTreeMap::new());
/// `compute-sanitizer` would report the refused call as an error of the program's. So under it any kernel may print.
static IS_SANITIZED: LazyLock<bool> = LazyLock::new(|| {
    std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_INJECTION"))
});

thread_local!(static LAST: Cell<Option<(u64, Event)>> = const { Cell::new(None) });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Printing {
    No,
    /// A wait for this event prints what is in the buffer.
    Possible(Event),
    /// The driver would not say, as it will not during a capture.
    Unknown,
}

/// Runs the program's own change of a limit.
pub fn while_nobody_asks<T>(change: impl FnOnce() -> T) -> T {
    let _limits = LIMITS.write();
    change()
}

/// Whether a kernel that `context` has launched so far can print. Asking takes a seventh of a microsecond.
pub fn ask(context: Context) -> Printing {
    if let Some((_, event)) = LAST.get().filter(|&(id, _)| id == context.id) {
        return Printing::Possible(event);
    }
    let _limits = LIMITS.read();
    match if *IS_SANITIZED { Some(true) } else { context.driver.has_launched_a_printing_kernel() } {
        Some(false) => Printing::No,
        Some(true) => event_of(context).map_or(Printing::Unknown, Printing::Possible),
        None => Printing::Unknown,
    }
}

/// Whether this thread's last question about `context` found that it can print. This calls no driver.
pub fn is_known_to_print(context: Context) -> bool {
    LAST.get().is_some_and(|(id, _)| id == context.id)
}

fn event_of(Context { driver, id, .. }: Context) -> Option<Event> {
    let mut events = lock(&EVENTS);
    let event = events.get(&id).copied().or_else(|| driver.relaxed(|| driver.new_event()))?;
    events.insert(id, event);
    LAST.set(Some((id, event)));
    Some(event)
}

impl Printing {
    /// Prints what kernels have. Call this after a read.
    pub fn flush(self, Context { driver, .. }: Context) {
        if let Self::Possible(event) = self {
            // The value has arrived, and a later fault is reported by the program's next call.
            driver.relaxed(|| driver.synchronize_event(event));
        }
    }
}
