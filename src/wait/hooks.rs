//! The host's side of a long wait: releasing its lock, and asking whether to cancel.

use std::cell::Cell;
use std::ffi::c_void;
use std::time::{Duration, Instant};

use super::policy::LONG;
use crate::config::Settings;

const CANCEL_EVERY: Duration = Duration::from_millis(10);

/// Where a thread is. A cancel check may run a signal handler, which may call fvm again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum InHook {
    No,
    Yes,
    /// In a hook of a call that holds a stream's turn, which a nested wait might be waiting for.
    HoldingTurn,
}

thread_local!(static IN_HOOK: Cell<InHook> = const { Cell::new(InHook::No) });

#[inline]
pub fn in_hook() -> InHook {
    IN_HOOK.get()
}

/// The hooks of one call. They go by the call's clock, since many short waits also make it long.
pub struct Hooks<'a> {
    settings: &'a Settings,
    pub holding_turn: bool,
    /// False while neither a cancellation nor a timeout may end a wait.
    pub(super) may_stop: bool,
    due: Option<Instant>,
    /// What the hook that released the host's lock returned.
    released: Option<*mut c_void>,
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

    /// Runs them if they are due. Returns whether the wait is cancelled.
    pub fn run(&mut self) -> bool {
        if !self.due_in(Instant::now()).is_zero() {
            return false;
        }
        self.release_lock();
        let cancel = self.settings.cancel.filter(|_| self.may_stop);
        // SAFETY: the host's callback, with its own context.
        let cancelled = cancel.is_some_and(|cancel| self.call(|| unsafe { (cancel.check)(cancel.context) }));
        self.due = Some(Instant::now() + CANCEL_EVERY);
        cancelled
    }

    /// Does nothing if the lock is released already.
    pub fn release_lock(&mut self) {
        if let (Some(hooks), None) = (self.settings.hooks, self.released) {
            // SAFETY: the host's callback, with its own context.
            self.released = Some(self.call(|| unsafe { (hooks.release)(hooks.context) }));
        }
    }

    #[inline]
    pub fn retake_lock(&mut self) {
        if let (Some(token), Some(hooks)) = (self.released.take(), &self.settings.hooks) {
            // SAFETY: the host's callback, with its own context and token.
            self.call(|| unsafe { (hooks.retake)(hooks.context, token) });
        }
    }

    fn call<T>(&self, hook: impl FnOnce() -> T) -> T {
        let outer = IN_HOOK.get();
        IN_HOOK.set(outer.max(if self.holding_turn { InHook::HoldingTurn } else { InHook::Yes }));
        let result = hook();
        IN_HOOK.set(outer);
        result
    }
}

impl Drop for Hooks<'_> {
    #[inline]
    fn drop(&mut self) {
        self.retake_lock();
    }
}
