//! The settings of a read or a wait, and their defaults from the environment.
//!
//! There is no global setter, because two libraries in one process must be able to choose different settings.

use std::ffi::c_void;
use std::time::Duration;

pub use fvm_common::settings::{Policy, Route, Transport};
use once_cell::race::OnceBox;

use crate::error::Result;
use crate::{floats, process, trace};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(7200);

#[derive(Clone, Copy)]
pub struct Cancel(unsafe extern "C" fn(*mut c_void) -> bool, *mut c_void);

impl Cancel {
    /// # Safety
    /// `check` may be called with `context` on any waiting thread, for as long as this or a copy of it is used.
    pub unsafe fn new(check: unsafe extern "C" fn(*mut c_void) -> bool, context: *mut c_void) -> Self {
        Self(check, context)
    }

    pub fn ask(self) -> bool {
        // SAFETY: the contract of `new`.
        unsafe { (self.0)(self.1) }
    }
}

type Release = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Retake = unsafe extern "C" fn(*mut c_void, *mut c_void);

#[derive(Clone, Copy)]
pub struct LockHooks(Release, Retake, *mut c_void);

/// Stands for the host's lock while a wait has released it.
pub struct Released(LockHooks, *mut c_void);

impl LockHooks {
    /// # Safety
    /// As for [`Cancel::new`].
    pub unsafe fn new(release: Release, retake: Retake, context: *mut c_void) -> Self {
        Self(release, retake, context)
    }

    pub fn release(self) -> Released {
        // SAFETY: the contract of `new`.
        Released(self, unsafe { (self.0)(self.2) })
    }
}

impl Released {
    pub fn retake(self) {
        let Self(LockHooks(_, retake, context), token) = self;
        // SAFETY: the contract of `LockHooks::new`, with the token that releasing gave.
        unsafe { retake(context, token) }
    }
}

#[derive(Clone)]
pub struct Settings {
    /// `None` means the default route of the device.
    pub route: Option<Route>,
    /// `None` means that the flags given to `fvm_prepare_with` decide.
    pub transport: Option<Transport>,
    pub policy: Policy,
    /// `Duration::MAX` means no timeout.
    pub timeout: Duration,
    pub cancel: Option<Cancel>,
    pub hooks: Option<LockHooks>,
    /// Whether a caller is waiting who can be given an error. This is false on a worker.
    pub attended: bool,
}

// SAFETY: the contexts are only passed back to the host's callbacks, which the header says run on any waiting thread.
unsafe impl Send for Settings {}
// SAFETY: as above.
unsafe impl Sync for Settings {}

impl Settings {
    /// For a wait that has nobody to report to, such as a worker's.
    pub const fn unattended(policy: Policy) -> Self {
        Self {
            route: None,
            transport: None,
            policy,
            timeout: Duration::MAX,
            cancel: None,
            hooks: None,
            attended: false,
        }
    }

    /// Whether the caller has asked for a cancel check, or for a timeout shorter than the default.
    #[inline]
    pub fn has_deadline(&self) -> bool {
        self.timeout < DEFAULT_TIMEOUT || self.cancel.is_some()
    }

    pub fn never_ends_a_wait(&self) -> bool {
        self.timeout == Duration::MAX && self.cancel.is_none()
    }

    /// The defaults of calls that have no VM. The environment is read once, without a lock, so a fork cannot leave a
    /// lock held.
    #[inline]
    pub fn from_environment() -> Result<&'static Self> {
        static SETTINGS: OnceBox<Settings> = OnceBox::new();
        SETTINGS.get_or_try_init(|| Ok(Box::new(Environment::read()?.settings)))
    }
}

pub struct Environment {
    pub settings: Settings,
    pub worker_online: Option<Duration>,
}

impl Environment {
    /// Reads the `FVM_` variables. Every use of fvm comes here first, so this also does the process-wide set-up.
    pub fn read() -> Result<Self> {
        process::set_up();
        trace::set_up();
        let settings = Settings {
            route: get(&fvm_common::settings::ROUTE)?.flatten(),
            transport: get(&fvm_common::settings::TRANSPORT)?,
            attended: true,
            timeout: get(&fvm_common::settings::TIMEOUT)?.unwrap_or(DEFAULT_TIMEOUT),
            ..Settings::unattended(get(&fvm_common::settings::WAIT)?.unwrap_or(Policy::Adaptive))
        };
        Ok(Self { settings, worker_online: get(&fvm_common::settings::WORKER_ONLINE)? })
    }
}

fn get<T>(variable: &fvm_common::settings::Variable<T>) -> Result<Option<T>> {
    floats::in_default_environment(|| variable.get()).map_err(|bad| error!(FVM_ERR_INVALID_ARGUMENT, "{bad}"))
}
