//! fvm's environment variables: their names, the values that they take, and the message for any other value.
//!
//! `libfvm`, the swap and the `fvm` command all read them here, so they agree on every spelling. Each of them chooses
//! its own defaults, and its own way to pass a message on. Case and surrounding space never matter, and an empty
//! variable counts as unset.

pub mod report;

use std::fmt::{self, Display};
use std::time::Duration;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uploads {
    Wait,
    NoWait,
}

pub const WAIT: Variable<Policy> = Variable::new("FVM_WAIT", "adaptive, spin or block", |text| match text {
    "adaptive" => Some(Policy::Adaptive),
    "spin" => Some(Policy::Spin),
    "block" => Some(Policy::Block),
    _ => None,
});

/// `auto` gives `None`, which leaves the choice to the device.
pub const ROUTE: Variable<Option<Route>> = Variable::new("FVM_ROUTE", "auto, poll or sync", |text| match text {
    "auto" => Some(None),
    "poll" => Some(Some(Route::Poll)),
    "sync" => Some(Some(Route::Sync)),
    _ => None,
});

pub const TRANSPORT: Variable<Transport> = Variable::new("FVM_TRANSPORT", "auto, copy or kernel", |text| match text {
    "auto" => Some(Transport::Auto),
    "copy" => Some(Transport::Copy),
    "kernel" => Some(Transport::Kernel),
    _ => None,
});

/// Zero is refused: it means "no timeout" to some and "at once" to others.
pub const TIMEOUT: Variable<Duration> =
    Variable::new("FVM_TIMEOUT_SECONDS", "a number above 0, such as 0.5, or inf", |text| {
        duration(text, 1.0).filter(|timeout| !timeout.is_zero())
    });

pub const WORKER_ONLINE: Variable<Duration> =
    Variable::new("FVM_WORKER_ONLINE_US", "a number such as 0 or 200, or inf", |text| duration(text, 1e-6));

pub const UPLOADS: Variable<Uploads> = Variable::new("FVM_UPLOADS", "wait or nowait", |text| match text {
    "wait" => Some(Uploads::Wait),
    "nowait" => Some(Uploads::NoWait),
    _ => None,
});

pub const SWAP: Variable<bool> = switch("FVM_SWAP");
pub const LAZY_SYNCS: Variable<bool> = switch("FVM_LAZY_SYNCS");
pub const REPORT: Variable<bool> = switch("FVM_REPORT");
/// Python reads this one, in `_fvm_startup.py`, before any library is loaded. It is here to be checked.
pub const TORCH: Variable<bool> = switch("FVM_TORCH");

/// Returns the name of each variable, with its value in this process if that is bad. A new variable must be added here.
pub fn check_all() -> [(&'static str, Option<BadValue>); 10] {
    [
        WAIT.check(),
        ROUTE.check(),
        TRANSPORT.check(),
        TIMEOUT.check(),
        WORKER_ONLINE.check(),
        UPLOADS.check(),
        SWAP.check(),
        LAZY_SYNCS.check(),
        REPORT.check(),
        TORCH.check(),
    ]
}

/// An environment variable whose value is a `T`.
pub struct Variable<T> {
    pub name: &'static str,
    expected: &'static str,
    /// Takes text that is trimmed and in lower case.
    understand: fn(&str) -> Option<T>,
}

impl<T> Variable<T> {
    const fn new(name: &'static str, expected: &'static str, understand: fn(&str) -> Option<T>) -> Self {
        Self { name, expected, understand }
    }

    /// Reads the variable from the environment. One that is unset or empty gives `None`.
    pub fn get(&self) -> Result<Option<T>, BadValue> {
        self.parse(&std::env::var_os(self.name).unwrap_or_default().to_string_lossy())
    }

    fn check(&self) -> (&'static str, Option<BadValue>) {
        (self.name, self.get().err())
    }

    fn parse(&self, value: &str) -> Result<Option<T>, BadValue> {
        let bad = || BadValue { name: self.name, value: value.to_owned(), expected: self.expected };
        match value.trim().to_lowercase().as_str() {
            "" => Ok(None),
            text => (self.understand)(text).map(Some).ok_or_else(bad),
        }
    }
}

/// Displays as `FVM_WAIT is "spinn": use adaptive, spin or block`.
#[derive(Debug, PartialEq, Eq)]
pub struct BadValue {
    name: &'static str,
    value: String,
    expected: &'static str,
}

impl Display for BadValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} is {:?}: use {}", self.name, self.value, self.expected)
    }
}

const fn switch(name: &'static str) -> Variable<bool> {
    Variable::new(name, "1 or 0 (or on or off, true or false, yes or no)", |text| match text {
        "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" => Some(false),
        _ => None,
    })
}

/// A duration too long to hold, such as `inf`, gives `Duration::MAX`.
fn duration(text: &str, unit_in_seconds: f64) -> Option<Duration> {
    let count: f64 = text.parse().ok().filter(|count| *count >= 0.0)?;
    Some(Duration::try_from_secs_f64(count * unit_in_seconds).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_understood_as_people_type_them() {
        assert_eq!(WAIT.parse(" Block\r"), Ok(Some(Policy::Block)));
        assert_eq!(ROUTE.parse("SYNC"), Ok(Some(Some(Route::Sync))));
        assert_eq!(TRANSPORT.parse("Kernel "), Ok(Some(Transport::Kernel)));
        assert_eq!(UPLOADS.parse("NoWait"), Ok(Some(Uploads::NoWait)));
        assert_eq!(WORKER_ONLINE.parse("0"), Ok(Some(Duration::ZERO)));
        for (text, timeout) in [
            (" 60 ", Some(Duration::from_secs(60))),
            ("0.5", Some(Duration::from_millis(500))),
            ("1e3", Some(Duration::from_secs(1000))),
            ("Inf", Some(Duration::MAX)),
            ("1e300", Some(Duration::MAX)),
            (" ", None),
        ] {
            assert_eq!(TIMEOUT.parse(text), Ok(timeout), "{text:?}");
        }
    }

    #[test]
    fn every_switch_takes_the_same_spellings() {
        for switch in [SWAP, LAZY_SYNCS, REPORT, TORCH] {
            for (on, off) in [("1", "0"), ("On", "OFF"), (" true", "False "), ("yes", "no")] {
                assert_eq!((switch.parse(on), switch.parse(off)), (Ok(Some(true)), Ok(Some(false))), "{}", switch.name);
            }
        }
    }

    #[test]
    fn a_bad_value_is_named_with_its_variable() {
        fn refuses<T>(variable: Variable<T>, text: &str) {
            let message = variable.parse(text).err().unwrap().to_string();
            assert!(message.starts_with(&format!("{} is \"{text}\": use ", variable.name)), "{message}");
        }
        for text in ["1,5", "soon", "-1", "nan", "5s"] {
            refuses(WAIT, text);
            refuses(ROUTE, text);
            refuses(TRANSPORT, text);
            refuses(TIMEOUT, text);
            refuses(WORKER_ONLINE, text);
            refuses(UPLOADS, text);
            refuses(SWAP, text);
        }
        refuses(TIMEOUT, "0");
    }
}
