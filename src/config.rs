//! How to read and wait, and the environment variables that give the defaults.
//!
//! There is no global setter: two libraries in one process must be able to choose differently.

use std::ffi::c_void;
use std::time::Duration;

use once_cell::race::OnceBox;

use crate::error::Result;
use crate::{process, trace};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(7200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Poll,
    Sync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Adaptive,
    Spin,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Auto,
    Copy,
    Kernel,
}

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

/// The host's lock, while it is released.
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
    /// `None` leaves it to the device.
    pub route: Option<Route>,
    /// `None` leaves it to how the context was prepared.
    pub transport: Option<Transport>,
    pub policy: Policy,
    /// `Duration::MAX` is for ever.
    pub timeout: Duration,
    pub cancel: Option<Cancel>,
    pub hooks: Option<LockHooks>,
    /// Whether a caller is there to get an error.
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

    /// Whether the caller has asked that a wait can end before the default timeout.
    #[inline]
    pub fn has_deadline(&self) -> bool {
        self.timeout < DEFAULT_TIMEOUT || self.cancel.is_some()
    }

    pub fn never_ends_a_wait(&self) -> bool {
        self.timeout == Duration::MAX && self.cancel.is_none()
    }

    /// The defaults of calls that have no VM, read once. No lock is taken, so a fork cannot strand one.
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
    /// Every way into fvm passes here first, so it also sets up the process.
    pub fn read() -> Result<Self> {
        process::set_up();
        trace::set_up();
        Self::parse(|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    fn parse(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let policy = variable(&lookup, "FVM_WAIT", "adaptive, spin or block", |text| match text {
            "adaptive" => Some(Policy::Adaptive),
            "spin" => Some(Policy::Spin),
            "block" => Some(Policy::Block),
            _ => None,
        })?;
        let route = variable(&lookup, "FVM_ROUTE", "auto, poll or sync", |text| match text {
            "auto" => Some(None),
            "poll" => Some(Some(Route::Poll)),
            "sync" => Some(Some(Route::Sync)),
            _ => None,
        })?;
        let transport = variable(&lookup, "FVM_TRANSPORT", "auto, copy or kernel", |text| match text {
            "auto" => Some(Transport::Auto),
            "copy" => Some(Transport::Copy),
            "kernel" => Some(Transport::Kernel),
            _ => None,
        })?;
        // Zero is refused: it means "no timeout" to some and "at once" to others.
        let timeout = variable(&lookup, "FVM_TIMEOUT_SECONDS", "a number above 0, such as 0.5, or inf", |text| {
            duration(text, 1.0).filter(|timeout| !timeout.is_zero())
        })?;
        let worker_online = variable(&lookup, "FVM_WORKER_ONLINE_US", "a number such as 0 or 200, or inf", |text| {
            duration(text, 1e-6)
        })?;
        let settings = Settings {
            route: route.flatten(),
            transport,
            attended: true,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            ..Settings::unattended(policy.unwrap_or(Policy::Adaptive))
        };
        Ok(Self { settings, worker_online })
    }
}

/// Parses a variable without regard to case or surrounding space. One that is unset or empty gives `None`.
fn variable<T>(
    lookup: &impl Fn(&str) -> Option<String>,
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let value = lookup(name).unwrap_or_default();
    match value.trim().to_lowercase().as_str() {
        "" => Ok(None),
        text => {
            parse(text).map(Some).ok_or_else(|| error!(FVM_ERR_INVALID_ARGUMENT, "{name} is {value:?}: use {expected}"))
        }
    }
}

fn duration(text: &str, unit_in_seconds: f64) -> Option<Duration> {
    let count: f64 = text.parse().ok().filter(|count| *count >= 0.0)?;
    Some(Duration::try_from_secs_f64(count * unit_in_seconds).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Environment> {
        Environment::parse(|asked| (asked == name).then(|| value.to_owned()))
    }

    #[test]
    fn settings_are_understood_as_people_type_them() {
        assert_eq!(with("FVM_WAIT", " Block\r").unwrap().settings.policy, Policy::Block);
        assert_eq!(with("FVM_ROUTE", "SYNC").unwrap().settings.route, Some(Route::Sync));
        assert_eq!(with("FVM_TRANSPORT", "Kernel ").unwrap().settings.transport, Some(Transport::Kernel));
        assert_eq!(with("FVM_WORKER_ONLINE_US", "0").unwrap().worker_online, Some(Duration::ZERO));
        for (text, timeout) in [
            (" 60 ", Duration::from_secs(60)),
            ("0.5", Duration::from_millis(500)),
            ("1e3", Duration::from_secs(1000)),
            ("Inf", Duration::MAX),
            ("1e300", Duration::MAX),
            ("", DEFAULT_TIMEOUT),
        ] {
            assert_eq!(with("FVM_TIMEOUT_SECONDS", text).unwrap().settings.timeout, timeout, "{text:?}");
        }
    }

    #[test]
    fn a_bad_setting_names_its_variable_and_value() {
        for name in ["FVM_WAIT", "FVM_ROUTE", "FVM_TRANSPORT", "FVM_TIMEOUT_SECONDS", "FVM_WORKER_ONLINE_US"] {
            for text in ["1,5", "soon", "-1", "nan", "5s"] {
                let error = with(name, text).err().unwrap();
                assert!(error.message().contains(name) && error.message().contains(text), "{}", error.message());
            }
        }
        assert!(with("FVM_TIMEOUT_SECONDS", "0").is_err());
    }
}
