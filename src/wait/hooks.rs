//! Runs the host's hooks during a long wait: releasing the host's lock, and asking whether to cancel.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::policy::LONG;
use crate::config::{Released, Settings};

const CANCEL_EVERY: Duration = Duration::from_millis(10);

/// Whether a thread is inside a hook. A cancel check may run a signal handler, which may call fvm again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum InHook {
    No,
    Yes,
    /// Inside a hook of a call that holds a stream's turn. A nested wait might be waiting for that turn to end.
    HoldingTurn,
}

thread_local!(static IN_HOOK: Cell<InHook> = const { Cell::new(InHook::No) });

#[inline]
pub fn in_hook() -> InHook {
    IN_HOOK.get()
}

/// Runs a callback of the host's, and marks the thread as being inside a hook meanwhile.
#[inline]
pub fn as_hook<T>(kind: InHook, callback: impl FnOnce() -> T) -> T {
    let outer = IN_HOOK.replace(IN_HOOK.get().max(kind));
    let result = callback();
    IN_HOOK.set(outer);
    result
}

/// The hooks of one call. They are timed over the whole call, because many short waits also make a call long.
pub struct Hooks<'a> {
    settings: &'a Settings,
    pub holding_turn: bool,
    /// False while neither a cancellation nor a timeout may end a wait.
    pub(super) may_stop: bool,
    due: Option<Instant>,
    released: Option<Released>,
}

impl<'a> Hooks<'a> {
    #[inline]
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, holding_turn: false, may_stop: true, due: None, released: None }
    }

    #[inline]
    pub fn due_in(&mut self, now: Instant) -> Duration {
        let idle = self.settings.cancel.is_none() && (self.settings.hooks.is_none() || self.released.is_some());
        if idle { Duration::MAX } else { *self.due.get_or_insert(now + LONG) - now }
    }

    /// Runs the hooks if they are due. Returns whether the wait is cancelled.
    pub fn run(&mut self) -> bool {
        if !self.due_in(Instant::now()).is_zero() {
            return false;
        }
        self.release_lock();
        let cancel = self.settings.cancel.filter(|_| self.may_stop);
        let cancelled = cancel.is_some_and(|cancel| self.call(|| cancel.ask()));
        self.due = Some(Instant::now() + CANCEL_EVERY);
        cancelled
    }

    /// Does nothing if the lock is released already.
    pub fn release_lock(&mut self) {
        if let (Some(hooks), None) = (self.settings.hooks, &self.released) {
            self.released = Some(self.call(|| hooks.release()));
        }
    }

    #[inline]
    pub fn retake_lock(&mut self) {
        if let Some(released) = self.released.take() {
            self.call(|| released.retake());
        }
    }

    fn call<T>(&self, hook: impl FnOnce() -> T) -> T {
        as_hook(if self.holding_turn { InHook::HoldingTurn } else { InHook::Yes }, hook)
    }
}

impl Drop for Hooks<'_> {
    #[inline]
    fn drop(&mut self) {
        self.retake_lock();
    }
}
