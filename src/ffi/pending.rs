//! The result of a read that was started earlier, at either level.

use std::ffi::c_void;

use super::boundary::{borrow, call, non_null, release, scatter};
use super::options::{fvm_read_options, settings};
use crate::config::Settings;
use crate::error::{Result, Status};
use crate::read::{Pending, Read, Reading};
use crate::vm::Items;
use crate::wait::Waiter;

/// Values that are on their way to the host.
pub struct fvm_pending(Pending<Values>);

pub(super) enum Values {
    Memory(Read),
    Tensors(Box<Items>),
}

impl Reading for Values {
    fn test(&mut self) -> Result<bool> {
        match self {
            Self::Memory(read) => read.test(),
            Self::Tensors(items) => items.test(),
        }
    }

    fn wait(&mut self, waiter: &mut Waiter) -> Result<()> {
        match self {
            Self::Memory(read) => read.wait(waiter),
            Self::Tensors(items) => items.wait(waiter),
        }
    }
}

impl fvm_pending {
    pub(super) fn boxed(values: Values, settings: &Settings) -> *const Self {
        let producer = if let Values::Tensors(items) = &values { Some(items.producer()) } else { None };
        Box::into_raw(Box::new(Self(Pending::new(values, settings.clone(), producer))))
    }
}

/// Sets `*ready` to whether the values have arrived. Never waits. A read that failed gives its error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_pending_test(pending: *mut fvm_pending, ready: *mut bool) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let ready = non_null(ready, "ready")?;
        ready.write(borrow(pending, "pending")?.0.test()?);
        Ok(())
    })
}

/// Waits for the values, and copies value `i` to `outs[i]`. It may be called again, after a timeout too, and gives
/// the same values each time. The route in `options` has no effect here: it was chosen at the start.
///
/// Errors are those of the blocking read. `FVM_ERR_WOULD_DEADLOCK`: this is a hook of a wait for the same handle, or
/// it is a callback of the tensors' VM and their values have not arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_pending_wait(
    pending: *mut fvm_pending,
    options: *const fvm_read_options,
    outs: *const *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let pending = &borrow(pending, "pending")?.0;
        pending.wait(&*settings(options, pending.settings())?, |values| match values {
            Values::Memory(read) => scatter(read.values(), outs),
            Values::Tensors(items) => scatter(items.values(), outs),
        })
    })
}

/// Releases the handle, whether or not the values have arrived. Never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_pending_release(pending: *mut fvm_pending) {
    // SAFETY: it came from `boxed`, and the caller gives it up.
    release(pending, |pending| unsafe { Box::from_raw(pending) }.0.release())
}
