//! The memory that tensors view. Ordering and poison belong to it, not to a view.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::graveyard::{Need, Needs};
use super::handle::StreamHandle;
use super::machine::Guarded;
use super::scheduler::{Dependencies, Uses};
use super::stream::{Ownership, Ticket};
use crate::device::cpu::Buffer;
use crate::device::{Memory, cuda};
use crate::error::{Error, FVM_ERR_CAPTURING, Result};
use crate::sync::lock;

/// The host's function, and what to pass it.
pub struct Deleter {
    pub run: unsafe extern "C" fn(*mut c_void),
    pub context: *mut c_void,
}

// SAFETY: the header says that a deleter runs on the thread of some later call.
unsafe impl Send for Deleter {}
// SAFETY: it is only run by value.
unsafe impl Sync for Deleter {}

impl Deleter {
    pub(super) fn call(self) {
        // SAFETY: the host's callback, with its own context, once.
        unsafe { (self.run)(self.context) };
    }
}

pub enum Owner {
    Heap(#[allow(dead_code, reason = "freed when dropped")] Buffer),
    /// Allocated on the home stream.
    Device,
    /// The same, from that stream's own scalars.
    Scalar,
    /// The deleter is set last, so that a wrap which fails never runs it.
    Host(OnceLock<Deleter>),
}

pub struct Storage {
    /// The stream that it was made on. Its reads and built-in ops go there.
    pub home: Arc<StreamHandle>,
    pub bytes: Range<*mut u8>,
    pub memory: Memory,
    pub owner: Owner,
    pub read_only: bool,
    pub uses: Guarded<Uses>,
    /// Set if it could not be freed when it was released, after which the host may destroy an adopted stream.
    outlives_home: AtomicBool,
    /// Only an instruction in its turn touches the poison, so tickets order it as they order the data.
    poisoned: AtomicBool,
    poison: Mutex<Option<Error>>,
}

// SAFETY: the memory is only touched by instructions, which the scheduler orders.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    pub fn new(
        home: &Arc<StreamHandle>,
        bytes: Range<*mut u8>,
        memory: Memory,
        owner: Owner,
        read_only: bool,
    ) -> Arc<Self> {
        let (uses, outlives_home, poisoned, poison) = Default::default();
        Arc::new(Self { home: home.clone(), bytes, memory, owner, read_only, uses, outlives_home, poisoned, poison })
    }

    #[inline]
    pub fn check_poison(&self) -> Result<()> {
        if self.poisoned.load(Relaxed) { lock(&self.poison).clone().map_or(Ok(()), Err) } else { Ok(()) }
    }

    pub fn poison(&self, error: &Error) {
        *lock(&self.poison) = Some(error.clone());
        self.poisoned.store(true, Relaxed);
    }

    #[inline]
    pub fn clear_poison(&self) {
        // Looking first keeps the cache line shared with the submitter.
        if self.poisoned.load(Relaxed) {
            self.poisoned.store(false, Relaxed);
        }
    }

    /// What must happen before a tensor of this storage, released now, can go.
    pub fn needs(&self) -> Needs {
        let home = &self.home.stream;
        let tickets = || -> Dependencies {
            let mut step = self.home.vm.step_even_if_closed();
            let Uses { write, reads } = self.uses.get(&mut step);
            write.iter().chain(&*reads).cloned().collect()
        };
        if self.is_freed_at_home() && home.ownership == Ownership::Adopted {
            let settled = |use_: &Ticket| {
                if use_.is_on(home) { use_.is_launched() } else { use_.stream.poll(use_.number).is_some() }
            };
            if !tickets().iter().all(settled) || self.free_would_be_captured() {
                self.outlives_home.store(true, Relaxed);
            }
        }
        // Taken after that store, so that they include every use by a view whose own release missed it.
        let tickets = tickets();
        let at_home = self.is_freed_at_home();
        tickets.into_iter().map(|ticket| Need { launch_is_enough: at_home && ticket.is_on(home), ticket }).collect()
    }

    pub fn has_deleter(&self) -> bool {
        matches!(&self.owner, Owner::Host(deleter) if deleter.get().is_some())
    }

    pub fn is_device_allocation(&self) -> bool {
        matches!(self.owner, Owner::Device | Owner::Scalar)
    }

    fn is_freed_at_home(&self) -> bool {
        self.is_device_allocation() && !self.outlives_home.load(Relaxed)
    }

    pub fn free_would_be_captured(&self) -> bool {
        self.is_freed_at_home() && self.home.stream.enter().is_err_and(|error| error.status() == FVM_ERR_CAPTURING)
    }

    /// # Safety
    /// It is a device allocation whose needs are met.
    unsafe fn free(&self, home: &cuda::Stream) -> Result<()> {
        // SAFETY: by the contract above, and the spare stream is used here alone.
        unsafe {
            let free_on = |stream: &cuda::Stream| stream.enter().and_then(|_current| stream.free(self.bytes.start));
            if self.is_freed_at_home() {
                return free_on(home);
            }
            let spare = cuda::Stream::create(home.context)?;
            let freed = free_on(&spare);
            spare.destroy();
            freed
        }
    }
}

/// A storage that was ever used is dropped only by the graveyard.
impl Drop for Storage {
    fn drop(&mut self) {
        match (&mut self.owner, self.home.stream.native()) {
            (Owner::Host(deleter), _) => deleter.take().into_iter().for_each(Deleter::call),
            // SAFETY: the graveyard has met its needs. In a context that is gone or has faulted, nothing can free it.
            (Owner::Device, Some(home)) => drop(unsafe { self.free(home) }),
            // SAFETY: the graveyard has met its needs.
            (Owner::Scalar, _) => unsafe { self.home.stream.scalars.give_back(self.bytes.start) },
            _ => {}
        }
    }
}
