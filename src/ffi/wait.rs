//! The waiter, for a framework's own waits.

use std::ffi::c_void;

use super::boundary::call;
use super::options::{fvm_read_options, settings};
use crate::config::Settings;
use crate::error::Status;
use crate::exit::OpenWait;
use crate::wait::{InHook, Waiter, Watch, as_hook};

/// Waits until `condition(context)` returns true. It replaces a spin loop of your own, and nothing has to signal it. It
/// waits as a read does, with the policy, the timeout, the cancel check and the lock hooks of `options`. The timeout
/// counts from the start of the call.
///
/// `condition` runs many times, on this thread, so it should be quick. It may run after `release_lock` has released
/// your lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_wait_until(
    condition: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    context: *mut c_void,
    options: *const fvm_read_options,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let condition = condition.ok_or_else(|| error!(FVM_ERR_INVALID_ARGUMENT, "`condition` is null"))?;
        let settings = settings(options, Settings::from_environment()?)?;
        let mut wait = OpenWait::default();
        let outcome = Waiter::new(&settings).until(Watch::condition(), |_| {
            let holds = as_hook(InHook::Yes, || condition(context));
            if !holds {
                wait.note_wait();
            }
            holds.then_some(())
        });
        outcome.map_err(|stop| stop.error("the caller's condition"))
    })
}
