//! The VM's handle.

use std::sync::Arc;

use super::boundary::{borrow, call, create, sized};
use super::options::{duration, fvm_read_options, settings};
use crate::config::Environment;
use crate::error::Status;
use crate::vm::Vm;

/// An executor. It orders the ops and reads of its streams by the tensors that they use.
pub struct fvm_vm(Arc<Vm>);

#[repr(C)]
pub struct fvm_vm_options {
    pub struct_size: usize,
    /// The defaults for all of this VM's reads and waits. Copied; its `context` must outlive the VM's handles.
    pub defaults: *const fvm_read_options,
    /// How long an idle worker stays awake for the next op. Default: the variable FVM_WORKER_ONLINE_US, or else
    /// 200 microseconds, and none under `FVM_WAIT_BLOCK`. At 200 or more, a caller that spins for the stream's device
    /// also keeps the worker awake. Up to 200, a worker whose core is taken by another thread sleeps at once.
    pub worker_online_ns: i64,
}

/// Makes a VM, with no thread and no device yet. End it with `fvm_vm_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_vm_create(options: *const fvm_vm_options, out: *mut *mut fvm_vm) -> Status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        create(out, || {
            let options = sized(options)?;
            let environment = Environment::read()?;
            let settings = settings(options.defaults, &environment.settings)?.into_owned();
            let online = duration(options.worker_online_ns, "worker_online_ns")?.or(environment.worker_online);
            Ok(Box::into_raw(Box::new(fvm_vm(Vm::new(settings, online)))))
        })
    })
}

/// Finishes the queued work, stops the workers and consumes the handle. Streams and tensors that survive give
/// `FVM_ERR_CLOSED`, and still need releasing. Runs deleters.
///
/// `FVM_ERR_CAPTURING` means that a capture keeps a queued op from being launched: see `fvm_stream_flush`.
/// On that, a timeout, a cancellation or a device fault it consumes the handle all the same, and ops that have not
/// started never run. What is still in use then is freed once its op has ended, by a later call on any VM that is
/// marked "Runs deleters". Only `FVM_ERR_WOULD_DEADLOCK`, from one of the VM's own callbacks, leaves the handle valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_vm_destroy(vm: *mut fvm_vm) -> Status {
    call(|| {
        if vm.is_null() {
            return Ok(());
        }
        // SAFETY: the header's contract.
        unsafe { borrow(vm, "vm")? }.0.core.may_wait("fvm_vm_destroy")?;
        // SAFETY: it came from `fvm_vm_create`, and the caller gives it up.
        unsafe { Box::from_raw(vm) }.0.destroy()
    })
}

impl fvm_vm {
    pub(super) fn vm(&self) -> &Arc<Vm> {
        &self.0
    }
}
