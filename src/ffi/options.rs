//! The options of a read or a wait.

use std::borrow::Cow;
use std::ffi::c_void;
use std::time::Duration;

use super::boundary::sized;
use crate::config::{Cancel, LockHooks, Policy, Route, Settings, Transport};
use crate::error::Result;

/// A route is how the host learns that a value has arrived. On this route the CPU polls the pinned buffer that the
/// device writes the value to. It is the default on x86-64, except under WSL and in a confidential virtual machine.
pub const FVM_ROUTE_POLL: u32 = 1;
/// On this route the CPU waits for a CUDA event behind the value. It is about 2 microseconds slower than polling, but
/// the value's arrival then depends only on behaviour that CUDA documents.
pub const FVM_ROUTE_SYNC: u32 = 2;

/// A transport is what moves a value to the host: a copy or a kernel. A copy is faster for a value that is ready, and a
/// kernel is faster for a value that is still being computed. This transport chooses for each read, from how the
/// thread's recent reads went. It always copies unless fvm's kernel has been loaded: see `fvm_prepare_with`.
///
/// The hazard: a read by kernel deadlocks, until its timeout, if another kernel occupies the whole device and will not
/// finish until the host has read the value.
pub const FVM_TRANSPORT_AUTO: u32 = 1;
/// This transport always uses copies, even for a batch.
pub const FVM_TRANSPORT_COPY: u32 = 2;
/// This transport uses a kernel even while the device is full, and has the same hazard as `FVM_TRANSPORT_AUTO`. A read
/// still uses a copy if fvm's kernel has not been loaded, if it is a pending read of a single value, if one of its
/// values has more than 512 bytes, or if kernels cannot access its source.
pub const FVM_TRANSPORT_KERNEL: u32 = 3;

/// A policy is how a thread spends a wait. This one, the default, saves CPU time only where that does not delay the
/// result. The thread sleeps for as long as all of its recent waits have lasted, and is spinning again when the value
/// is due. If its recent waits do not predict this one, it spins for about 25 ms and then takes short naps.
pub const FVM_WAIT_ADAPTIVE: u32 = 1;
/// Under this policy a waiting thread never sleeps. It has the lowest latency, and uses a whole core.
pub const FVM_WAIT_SPIN: u32 = 2;
/// Under this policy a waiting thread sleeps and does not spin. It uses the least CPU time.
pub const FVM_WAIT_BLOCK: u32 = 3;

/// A duration of zero. A field that is 0 means the default, so a real zero needs this constant.
pub const FVM_DURATION_ZERO: i64 = -1;
/// An infinite duration.
pub const FVM_DURATION_FOREVER: i64 = i64::MAX;

/// The options of a read or a wait. A call's options override those of its VM, which override the environment
/// variables.
#[repr(C)]
pub struct fvm_read_options {
    pub struct_size: usize,
    /// An `FVM_ROUTE_` constant. The default comes from the environment variable FVM_ROUTE. Without that, it is the
    /// fastest route that is safe on this machine.
    pub route: u32,
    /// An `FVM_WAIT_` constant. The default comes from the environment variable FVM_WAIT. Without that, it is
    /// `FVM_WAIT_ADAPTIVE`.
    pub policy: u32,
    /// How long a wait may last before it gives `FVM_ERR_TIMEOUT`, in nanoseconds or as an `FVM_DURATION_` constant. On
    /// a VM's stream the count starts again whenever that stream makes progress. Time in which the process is suspended
    /// does not count. The default comes from the environment variable FVM_TIMEOUT_SECONDS. Without that, it is two
    /// hours.
    pub timeout_ns: i64,
    /// The cancel check, which is optional. fvm calls it about every 10 ms during a long wait, after `release_lock`. If
    /// it returns true, the wait ends with `FVM_ERR_CANCELLED`.
    pub cancelled: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// The first of two optional lock hooks. Set both or neither. fvm calls this one once a wait has lasted 200
    /// microseconds, so that you can release a lock of your own, such as Python's GIL. It runs on the waiting thread,
    /// at most once in a call.
    pub release_lock: Option<unsafe extern "C" fn(context: *mut c_void) -> *mut c_void>,
    /// fvm calls this hook to take your lock again, before the call runs an inline op or a deleter, and before it
    /// returns. `token` is what `release_lock` returned.
    pub retake_lock: Option<unsafe extern "C" fn(context: *mut c_void, token: *mut c_void)>,
    /// fvm passes this pointer to the callbacks that are set in this struct.
    pub context: *mut c_void,
    /// An `FVM_TRANSPORT_` constant. The default comes from the environment variable FVM_TRANSPORT. Without that, it is
    /// `FVM_TRANSPORT_AUTO` in a context that was prepared with `FVM_PREPARE_KERNEL_READS`. In any other context reads
    /// use copies, except that `FVM_PREPARE_KERNEL_BATCHES` lets a batch use a kernel.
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
