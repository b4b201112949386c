//! The options of a read or a wait.

use std::borrow::Cow;
use std::ffi::c_void;
use std::time::Duration;

use super::boundary::sized;
use crate::config::{Cancel, LockHooks, Policy, Route, Settings, Transport};
use crate::error::Result;

/// Route: poll the pinned slot for the value. The default on x86-64, except under WSL and in a confidential VM.
pub const FVM_ROUTE_POLL: u32 = 1;
/// Route: wait for an event. The value's arrival then rests on nothing that CUDA does not document. About 2 microseconds slower.
pub const FVM_ROUTE_SYNC: u32 = 2;

/// Transport: a copy or a kernel, chosen for each read from how the thread's recent reads went. A copy is faster for a
/// value that is ready, and a kernel behind running work. It copies unless `fvm_prepare_with` has loaded
/// the kernel. The hazard: a read by kernel deadlocks if another kernel fills the device until the host has read.
pub const FVM_TRANSPORT_AUTO: u32 = 1;
/// Transport: always copies, for batches too.
pub const FVM_TRANSPORT_COPY: u32 = 2;
/// Transport: always a kernel, even while the device is full, with the same hazard as `FVM_TRANSPORT_AUTO`. A read
/// still copies if `fvm_prepare_with` has not loaded the kernel, if it is a single pending read or has over 512 bytes in
/// one value, or if kernels cannot reach its source.
pub const FVM_TRANSPORT_KERNEL: u32 = 3;

/// Policy: save CPU only where that costs no time. A wait sleeps through the time that the thread's recent waits have
/// all lasted, and is spinning when the value is due. A wait that nothing foretold spins for about 25 ms. The default.
pub const FVM_WAIT_ADAPTIVE: u32 = 1;
/// Policy: never sleep. Lowest latency, one core.
pub const FVM_WAIT_SPIN: u32 = 2;
/// Policy: never spin. Least CPU.
pub const FVM_WAIT_BLOCK: u32 = 3;

/// A duration of no time at all, since 0 means the default.
pub const FVM_DURATION_ZERO: i64 = -1;
/// A duration that never ends.
pub const FVM_DURATION_FOREVER: i64 = i64::MAX;

/// How to read and how to wait. A call's options beat its VM's, which beat the environment.
#[repr(C)]
pub struct fvm_read_options {
    pub struct_size: usize,
    /// An `FVM_ROUTE_` constant. Default: the variable FVM_ROUTE, or else the best that is safe here.
    pub route: u32,
    /// An `FVM_WAIT_` constant. Default: the variable FVM_WAIT, or else adaptive.
    pub policy: u32,
    /// Counted from the start of a wait, or on a VM's stream from the last instruction that it ran.
    /// Time in which the job is suspended does not count.
    /// Default: the variable FVM_TIMEOUT_SECONDS, or else two hours.
    pub timeout_ns: i64,
    /// Asked about every 10 ms during a long wait, after `release_lock`. True ends the wait with `FVM_ERR_CANCELLED`.
    pub cancelled: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// Releases the host's lock, such as Python's GIL, once a wait has lasted 200 microseconds. Runs on the waiting
    /// thread, at most once in a call. Set both hooks or neither.
    pub release_lock: Option<unsafe extern "C" fn(context: *mut c_void) -> *mut c_void>,
    /// Retakes it before that call runs an inline op or deleters, or returns. `token` is what `release_lock` returned.
    pub retake_lock: Option<unsafe extern "C" fn(context: *mut c_void, token: *mut c_void)>,
    /// Passed to the callbacks that this struct sets.
    pub context: *mut c_void,
    /// An `FVM_TRANSPORT_` constant. Default: the variable FVM_TRANSPORT; or else auto in a context that was prepared
    /// with `FVM_PREPARE_KERNEL_READS`; or else copies, with a kernel for a batch after `FVM_PREPARE_KERNEL_BATCHES`.
    pub transport: u64,
}

/// `base`, with whatever `options` sets.
///
/// # Safety
/// `options` is null or valid.
#[inline(always)]
pub(super) unsafe fn settings(options: *const fvm_read_options, base: &Settings) -> Result<Cow<'_, Settings>> {
    if options.is_null() {
        return Ok(Cow::Borrowed(base));
    }
    // SAFETY: by the contract above.
    unsafe { overridden(options, base) }.map(Cow::Owned)
}

#[inline(never)]
unsafe fn overridden(options: *const fvm_read_options, base: &Settings) -> Result<Settings> {
    // SAFETY: the contract of `settings`.
    let options = unsafe { sized(options)? };
    let context = options.context;
    Ok(Settings {
        route: match options.route {
            0 => base.route,
            FVM_ROUTE_POLL => Some(Route::Poll),
            FVM_ROUTE_SYNC => Some(Route::Sync),
            other => {
                return Err(error!(FVM_ERR_INVALID_ARGUMENT, "`route` is {other}: use an FVM_ROUTE_ constant"));
            }
        },
        transport: match u32::try_from(options.transport) {
            Ok(0) => base.transport,
            Ok(FVM_TRANSPORT_AUTO) => Some(Transport::Auto),
            Ok(FVM_TRANSPORT_COPY) => Some(Transport::Copy),
            Ok(FVM_TRANSPORT_KERNEL) => Some(Transport::Kernel),
            _ => {
                let other = options.transport;
                return Err(error!(FVM_ERR_INVALID_ARGUMENT, "`transport` is {other}: use an FVM_TRANSPORT_ constant"));
            }
        },
        policy: match options.policy {
            0 => base.policy,
            FVM_WAIT_ADAPTIVE => Policy::Adaptive,
            FVM_WAIT_SPIN => Policy::Spin,
            FVM_WAIT_BLOCK => Policy::Block,
            other => {
                return Err(error!(FVM_ERR_INVALID_ARGUMENT, "`policy` is {other}: use an FVM_WAIT_ constant"));
            }
        },
        timeout: duration(options.timeout_ns, "timeout_ns")?.unwrap_or(base.timeout),
        attended: true,
        // SAFETY: the header's contract for the callbacks of these options.
        cancel: options.cancelled.map(|check| unsafe { Cancel::new(check, context) }).or(base.cancel),
        hooks: match (options.release_lock, options.retake_lock) {
            // SAFETY: as above.
            (Some(release), Some(retake)) => Some(unsafe { LockHooks::new(release, retake, context) }),
            (None, None) => base.hooks,
            _ => {
                return Err(error!(FVM_ERR_INVALID_ARGUMENT, "set both `release_lock` and `retake_lock`, or neither"));
            }
        },
    })
}

/// `None` means the default.
pub(super) fn duration(nanoseconds: i64, name: &str) -> Result<Option<Duration>> {
    match nanoseconds {
        0 => Ok(None),
        FVM_DURATION_ZERO => Ok(Some(Duration::ZERO)),
        FVM_DURATION_FOREVER => Ok(Some(Duration::MAX)),
        1.. => Ok(Some(Duration::from_nanos(nanoseconds as u64))),
        _ => Err(error!(
            FVM_ERR_INVALID_ARGUMENT,
            "`{name}` is {nanoseconds}: use a positive count or an FVM_DURATION_ constant"
        )),
    }
}
