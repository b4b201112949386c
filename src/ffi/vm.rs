//! The VM's handle.

use std::sync::Arc;

use super::boundary::{borrow, call, create, sized};
use super::options::{duration, fvm_read_options, settings};
use crate::config::Environment;
use crate::error::Status;
use crate::vm::Vm;

/// The VM, an executor for a framework's ops. It orders the ops and reads of its streams by the tensors that they use.
pub struct fvm_vm(Arc<Vm>);

/// The options of `fvm_vm_create`.
#[repr(C)]
pub struct fvm_vm_options {
    pub struct_size: usize,
    /// The default options for all of this VM's reads and waits, or null. fvm copies the struct, but its `context` must
    /// stay valid until all of the VM's handles have been released.
    pub defaults: *const fvm_read_options,
    /// How long an idle worker stays awake in case another op arrives. The default comes from the environment variable
    /// FVM_WORKER_ONLINE_US. Without that, it is 200 microseconds, or zero under `FVM_WAIT_BLOCK`.
    ///
    /// With 200 microseconds or more, the worker also stays awake while a caller is spinning for the stream's device.
    /// With 200 microseconds or less, a worker that has to share its core with another thread sleeps at once.
    pub worker_online_ns: i64,
}

/// Creates a VM. It starts no thread and uses no device until you create a stream. End it with `fvm_vm_destroy`.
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

/// Finishes the VM's queued work, stops its workers and releases its handle. Streams and tensors that are left give
/// `FVM_ERR_CLOSED` from then on, and you must still release them. This call runs deleters.
///
/// The handle is released even if the call fails by a timeout, a cancellation, a device fault, or `FVM_ERR_CAPTURING`,
/// which means that a graph capture keeps a queued op from being launched (see `fvm_stream_flush`). Ops that have not
/// started then never run. Memory that a running op still uses is freed after that op has ended, by a later call that
/// runs deleters, on any VM.
///
/// The handle stays valid only after `FVM_ERR_WOULD_DEADLOCK`, which means that one of the VM's own callbacks made the
/// call.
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
