//! The waiter, which serves every wait in fvm: those of callers, of workers, and for room in a queue.
//!
//! `policy` decides when to spin, yield and sleep, from the thread's `forecast` and its `neighbours`. `parker` is what
//! a thread sleeps on. `waiter` runs the loop, with the caller's `deadline` and `hooks`. A wait that fails returns no
//! message, because only its caller knows what it was waiting for.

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
