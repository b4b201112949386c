//! Decides whether a read uses a copy or a kernel, from the request and from how the thread's recent reads went. The
//! decision is a pure function.
//!
//! A copy is faster when the value is ready, and when the device is full or is shared with another process. A kernel is
//! faster behind running work, because the device retries a waiting copy only every 10 µs. It is also faster beside a
//! large download.

use std::time::Duration;

use super::pool::SLOT_BYTES;
use crate::config::{Route, Transport};
use crate::device::cuda::Launch;

/// From this many values on, a batch uses the kernel. At this size, one kernel takes within a microsecond of a copy for
/// each value.
const BATCH: usize = 3;
/// A read that waits longer than this was behind running work.
const LATE: Duration = Duration::from_micros(8);
/// A copy on an idle stream that waits longer than this was behind another stream's copy.
const SLOW: Duration = Duration::from_micros(50);
/// Roughly the time that a read loses, for each value, by using the slower of the two means.
pub const DETOUR: Duration = Duration::from_micros(3);
const LONGEST_BAN: Duration = Duration::from_secs(1);

/// When the caller will wait for a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    Now,
    /// After the caller has enqueued more work, which may overwrite the source.
    Later,
}

#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub values: usize,
    pub bytes: usize,
    /// Whether the kernel is loaded, and can fetch every source.
    pub suits_kernel: bool,
    pub timing: Timing,
    pub route: Route,
    /// `None` until the host has allowed single reads by kernel.
    pub transport: Option<Transport>,
    /// False if the stream is known to be idle, or if it is a lane, whose reads overtake running kernels.
    pub may_be_busy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    Copy,
    Kernel(Launch),
    /// Query the stream, and use the kernel if it is busy. The query costs nothing behind running work, but would make
    /// the read of a ready value a third slower.
    KernelIfBusy(Launch),
}

/// What tells the reader that the values have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Slot,
    Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub means: Means,
    pub signal: Signal,
    /// Whether the history chose the means, and so should be told how the read went.
    pub reports: bool,
}

#[inline]
pub fn signal(route: Route, bytes: usize) -> Signal {
    if route == Route::Poll && (1..=SLOT_BYTES).contains(&bytes) { Signal::Slot } else { Signal::Event }
}

#[inline]
pub fn plan(request: &ReadRequest, history: &History) -> Plan {
    let &ReadRequest { values, bytes, suits_kernel, timing, route, transport, may_be_busy } = request;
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
pub struct Observation {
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

/// A summary of one thread's recent reads. Copies or kernels can be banned for a while. A ban is a budget of time, and
/// lasts until the [`DETOUR`]s that it causes have used that budget up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// From 0 to [`Self::MOST`]. One late read adds as much as four quick reads take off, because querying the stream
    /// pays from that ratio on.
    lateness: u8,
    last_copy_was_slow: bool,
    copy_ban: Duration,
    kernel_ban: Duration,
    /// The length of the last ban on kernels, less the time that kernels have saved since. The next ban is at least
    /// twice this.
    last_kernel_ban: Duration,
}

impl History {
    const MOST: u8 = 32;

    #[inline]
    pub fn is_late(&self) -> bool {
        self.lateness > Self::MOST / 2
    }

    pub fn after(mut self, Observation { values, went, waited }: Observation) -> Self {
        let detour = DETOUR * values as u32;
        match went {
            Went::Starved(lost) => {
                self.last_kernel_ban = (4 * lost).max(2 * self.last_kernel_ban).min(LONGEST_BAN);
                (self.kernel_ban, self.copy_ban) = (self.last_kernel_ban, Duration::ZERO);
            }
            Went::Kernel => self.last_kernel_ban = self.last_kernel_ban.saturating_sub(detour),
            Went::Copy | Went::CopyOnIdleStream => self.kernel_ban = self.kernel_ban.saturating_sub(detour),
        }
        if values >= BATCH {
            return self;
        }
        self.copy_ban = self.copy_ban.saturating_sub(detour);
        if matches!(went, Went::Copy | Went::CopyOnIdleStream) {
            // Ban copies only after two slow ones in a row, since one may only mean that the thread was preempted.
            let slow = matches!(went, Went::CopyOnIdleStream) && waited > SLOW;
            if std::mem::replace(&mut self.last_copy_was_slow, slow) && slow {
                self.copy_ban = waited.min(LONGEST_BAN);
            }
        }
        self.lateness = match went {
            Went::CopyOnIdleStream if waited <= SLOW => self.lateness.saturating_sub(4),
            _ if waited > LATE => (self.lateness + Self::MOST / 2).min(Self::MOST),
            // A quick kernel does not show how a copy would have done. So lateness falls slowly, and now and then a
            // copy is tried.
            Went::Kernel => self.lateness.saturating_sub(1),
            _ => self.lateness.saturating_sub(4),
        };
        self
    }
}

#[cfg(test)]
mod tests;
