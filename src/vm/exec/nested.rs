//! Orders a second VM behind the op whose callback is using it.
//!
//! That VM cannot wait for the first one's tickets, since the op's own is among them. But on CUDA, the ops before the
//! callback have only been launched, and may still be writing its operands.

use crate::error::Result;
use crate::read::TargetStream;
use crate::vm::memory::view::View;
use crate::vm::order::callback;
use crate::wait::Waiter;

/// Call this before using `views`. Inside another VM's callback, it waits for all that is on that callback's stream,
/// which includes the op's dependencies. It does nothing unless one of the views shares its memory.
#[inline]
pub fn wait_for_enclosing_ops(views: &[&View], waiter: &mut Waiter) -> Result<()> {
    #[cold]
    fn wait(views: &[&View], waiter: &mut Waiter) -> Result<()> {
        let is_shared = |view: &&&View| view.storage.uses.is_shared(&view.storage.home.core.step_even_if_closed());
        let Some(view) = views.iter().find(is_shared) else { return Ok(()) };
        callback::native_streams_outside(view.storage.home.core.id()).iter().try_for_each(|native| {
            let _current = native.enter()?;
            TargetStream::of_host(native).barrier(waiter)
        })
    }
    if callback::is_running() { wait(views, waiter) } else { Ok(()) }
}
