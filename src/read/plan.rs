//! Decides how a read is fetched, from what is asked and how the thread's recent reads went. It is all pure.
//!
//! A copy wins when the value is ready, and when the device is full or shared. A kernel wins behind running work,
//! where the device tries a waiting copy again only every 10 µs, and beside a large download.

use std::time::Duration;

use super::pool::SLOT_BYTES;
use crate::config::{Route, Transport};
use crate::device::cuda::Launch;

/// For this many ready values, one kernel is within a microsecond of a copy for each.
const BATCH: usize = 3;
/// A read that waits longer than this was behind running work.
const LATE: Duration = Duration::from_micros(8);
/// A copy on an idle stream that waits longer than this was behind another stream's copy.
const SLOW: Duration = Duration::from_micros(50);
/// About what a read loses, for each value, by going the way that is not the best.
pub const DETOUR: Duration = Duration::from_micros(3);
const LONGEST_BAN: Duration = Duration::from_secs(1);

/// When the caller will wait for a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    Now,
    /// After it has enqueued more work, which may overwrite the source.
    Later,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub values: usize,
    pub bytes: usize,
    /// Whether the kernel is loaded, and can fetch every source.
    pub suits_kernel: bool,
    pub timing: Timing,
    pub route: Route,
    /// `None` until the host has allowed single reads by kernel.
    pub transport: Option<Transport>,
    /// False if the stream is known to be idle, or is a side stream that goes past running kernels.
    pub may_be_busy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    Copy,
    Kernel(Launch),
    /// Asking the stream is free behind running work, but would cost a ready value a third of its time.
    KernelIfBusy(Launch),
}

/// What says that the values have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Slot,
    Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub means: Means,
    pub signal: Signal,
    /// Whether the history chose the means, and so should hear how the read went.
    pub reports: bool,
}

#[inline]
pub fn signal(route: Route, bytes: usize) -> Signal {
    if route == Route::Poll && (1..=SLOT_BYTES).contains(&bytes) { Signal::Slot } else { Signal::Event }
}

#[inline]
pub fn plan(request: &Request, history: &History) -> Plan {
    let &Request { values, bytes, suits_kernel, timing, route, transport, may_be_busy } = request;
    let launch = if route == Route::Poll && transport.is_some() { Launch::Dependent } else { Launch::Plain };
    let chooses_for_one = transport.is_some() && timing == Timing::Now && route == Route::Poll;
    let (means, reports) = match transport {
        _ if !suits_kernel || bytes == 0 || (values == 1 && timing == Timing::Later) => (Means::Copy, false),
        Some(Transport::Copy) => (Means::Copy, false),
        Some(Transport::Kernel) => (Means::Kernel(launch), false),
        _ if values < BATCH && !chooses_for_one => (Means::Copy, false),
        _ if !history.kernel_ban.is_zero() => (Means::Copy, true),
        _ if values >= BATCH || !history.copy_ban.is_zero() => (Means::Kernel(launch), true),
        _ if history.is_late() && may_be_busy => (Means::KernelIfBusy(launch), true),
        _ => (Means::Copy, true),
    };
    Plan { means, signal: signal(route, bytes), reports }
}

/// How a read went.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub values: usize,
    pub went: Went,
    /// From its launch until it ended.
    pub waited: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Went {
    Copy,
    CopyOnIdleStream,
    Kernel,
    /// The kernel had still not run, this long after the work in front of it had finished.
    Starved(Duration),
}

/// One thread's recent reads. A ban is a budget: it lasts until the detours that it causes have cost that much.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// From 0 to [`Self::MOST`]. A late read adds as much as four quick ones take off, which is where asking pays.
    lateness: u8,
    last_copy_was_slow: bool,
    copy_ban: Duration,
    kernel_ban: Duration,
    /// The last ban on kernels, less what they have saved since.
    grudge: Duration,
}

impl History {
    const MOST: u8 = 32;

    #[inline]
    pub fn is_late(&self) -> bool {
        self.lateness > Self::MOST / 2
    }

    pub fn after(mut self, Report { values, went, waited }: Report) -> Self {
        let detour = DETOUR * values as u32;
        match went {
            Went::Starved(lost) => {
                self.grudge = (4 * lost).max(2 * self.grudge).min(LONGEST_BAN);
                (self.kernel_ban, self.copy_ban) = (self.grudge, Duration::ZERO);
            }
            Went::Kernel => self.grudge = self.grudge.saturating_sub(detour),
            Went::Copy | Went::CopyOnIdleStream => self.kernel_ban = self.kernel_ban.saturating_sub(detour),
        }
        if values >= BATCH {
            return self;
        }
        self.copy_ban = self.copy_ban.saturating_sub(detour);
        if matches!(went, Went::Copy | Went::CopyOnIdleStream) {
            // Two in a row, since one may only mean that the thread was preempted.
            let slow = matches!(went, Went::CopyOnIdleStream) && waited > SLOW;
            if std::mem::replace(&mut self.last_copy_was_slow, slow) && slow {
                self.copy_ban = waited.min(LONGEST_BAN);
            }
        }
        self.lateness = match went {
            Went::CopyOnIdleStream if waited <= SLOW => self.lateness.saturating_sub(4),
            _ if waited > LATE => (self.lateness + Self::MOST / 2).min(Self::MOST),
            // A quick kernel does not show how a copy would have done, so now and then one is tried.
            Went::Kernel => self.lateness.saturating_sub(1),
            _ => self.lateness.saturating_sub(4),
        };
        self
    }
}

#[cfg(test)]
mod tests;
