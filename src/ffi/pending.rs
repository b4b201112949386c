//! The result of a read that was started earlier, of the caller's own memory or of tensors.

use std::ffi::c_void;

use super::boundary::{borrow, call, non_null, release, scatter};
use super::options::{fvm_read_options, settings};
use crate::config::Settings;
use crate::error::{Result, Status};
use crate::read::{Pending, Read, Reading};
use crate::vm::Items;
use crate::wait::Waiter;

/// A pending read: values that have been requested, and may not have reached the host yet.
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
        let streams = if let Values::Tensors(items) = &values { Some(items.streams()) } else { None };
        Box::into_raw(Box::new(Self(Pending::new(values, settings.clone(), streams))))
    }
}

/// Sets `*ready` to whether the values have arrived, and never waits. If the read has failed, it returns the read's
/// error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_pending_test(pending: *mut fvm_pending, ready: *mut bool) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let ready = non_null(ready, "ready")?;
        ready.write(borrow(pending, "pending")?.0.test()?);
        Ok(())
    })
}

/// Waits for the values of a pending read, and copies value `i` to `outs[i]`. You may call it again, even after a
/// timeout, and it gives the same values each time. The route in `options` has no effect here, because the route was
/// chosen when the read started.
///
/// The errors are those of the corresponding blocking read. It also gives `FVM_ERR_WOULD_DEADLOCK` in two cases: in a
/// cancel check or lock hook of another wait for the same handle, and in a callback of the tensors' VM if the values
/// have not arrived yet.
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

/// Releases a pending read, whether or not its values have arrived. It never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_pending_release(pending: *mut fvm_pending) {
    // SAFETY: it came from `boxed`, and the caller gives it up.
    release(pending, |pending| unsafe { Box::from_raw(pending) }.0.release())
}
