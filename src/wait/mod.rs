//! The one waiter, for callers, workers and full queues.
//!
//! `policy` says when to spin, yield and sleep, from the thread's `forecast` and its `neighbours`. `parker` is what a
//! thread sleeps on, and `waiter` runs the loop with the caller's `deadline` and `hooks`. A wait that fails returns a
//! bare outcome: only its caller knows what it was waiting for.

mod deadline;
mod forecast;
mod hooks;
mod neighbours;
mod parker;
mod policy;
mod waiter;

pub use hooks::{InHook, as_hook, in_hook};
pub use parker::{Counter, Raised};
pub use policy::{Expect, LONG};
pub use waiter::{Effort, Subject, Waiter, Watch};

#[cfg(all(test, not(loom)))]
mod tests;
