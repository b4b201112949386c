//! Times a read, and adds the result to its thread's [`History`].

use std::cell::Cell;
use std::ffi::c_void;
use std::time::{Duration, Instant};

use super::front::Front;
use super::plan::{DETOUR, History, Observation, Went};
use crate::counters::Count;
use crate::device::cuda;
use crate::error::Result;

/// A kernel that has not run this long after the work in front of it finished has found no free multiprocessor. A batch
/// gets extra time, as much as copying its values would take.
const STARVED: Duration = Duration::from_micros(100);
/// This is less than a launch takes. For about this long after a read, `cuStreamQuery` would also still say that the
/// stream is busy.
const BACK_TO_BACK: Duration = Duration::from_micros(2);

/// What a thread knows from its earlier reads.
#[derive(Clone, Copy, Default)]
pub struct Past {
    pub history: History,
    /// When the last timed read ended, and on which stream.
    last: Option<(Instant, *mut c_void)>,
}

thread_local!(static PAST: Cell<Past> = Cell::default());

impl Past {
    #[inline]
    pub fn of_this_thread() -> Self {
        PAST.get()
    }

    /// Whether the thread's last read on `stream` ended too recently for it to have launched anything since.
    #[inline]
    pub fn has_just_drained(&self, stream: &cuda::Stream) -> bool {
        self.last.is_some_and(|(ended, handle)| handle == stream.handle() && ended.elapsed() < BACK_TO_BACK)
    }
}

#[derive(Default)]
pub struct Stopwatch {
    running: Option<(Instant, Went)>,
    front_seen_done: Option<Instant>,
}

impl Stopwatch {
    #[inline]
    pub fn start(&mut self, went: Went) {
        self.running = Some((Instant::now(), went));
        self.front_seen_done = None;
    }

    /// Checks whether the read's kernel is starved of a multiprocessor. Call this now and then, just after seeing that
    /// the values had not arrived at the time `looked`.
    pub fn note_absence(&mut self, values: usize, looked: Instant, front: &mut Front) -> Result<()> {
        let Some((_, went @ (Went::Kernel | Went::Starved(_)))) = &mut self.running else { return Ok(()) };
        match self.front_seen_done {
            None => self.front_seen_done = front.is_done()?.then(Instant::now),
            Some(done) if looked - done >= STARVED + DETOUR * values as u32 => *went = Went::Starved(looked - done),
            Some(_) => {}
        }
        Ok(())
    }

    /// Tells this thread's history how the read went, if it was timed.
    #[inline]
    pub fn stop(&mut self, values: usize, stream: &cuda::Stream) {
        let Some((started, went)) = self.running.take() else { return };
        let now = Instant::now();
        Count::KernelsStarved.add(matches!(went, Went::Starved(_)).into());
        let history = PAST.get().history.after(Observation { values, went, waited: now - started });
        PAST.set(Past { history, last: Some((now, stream.handle())) });
    }
}
