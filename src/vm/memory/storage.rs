//! A storage owns or borrows the memory that tensors view. Ordering and poison belong to the storage, so all its views
//! share them.

use std::ffi::c_void;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::region::Region;
use crate::device::Memory;
use crate::device::cpu::Buffer;
use crate::device::cuda::{self, Scalars};
use crate::error::Result;
use crate::read::Access;
use crate::vm::order::graveyard::{Dropping, Need, Needs};
use crate::vm::order::timeline::{Ticket, Tickets, Timeline};

/// A deleter function of the host's, and the argument to pass to it.
pub struct Deleter(unsafe extern "C" fn(*mut c_void), *mut c_void);

// SAFETY: the header says that a deleter runs on the thread of some later call.
unsafe impl Send for Deleter {}
// SAFETY: it is only run by value.
unsafe impl Sync for Deleter {}

impl Deleter {
    /// # Safety
    /// `run` may be called with `context`, once, on any thread.
    pub unsafe fn new(run: unsafe extern "C" fn(*mut c_void), context: *mut c_void) -> Self {
        Self(run, context)
    }

    pub fn run(self) {
        // SAFETY: the contract of `new`.
        unsafe { (self.0)(self.1) };
    }
}

enum Owner {
    Heap(#[allow(dead_code, reason = "freed when dropped")] Buffer),
    /// The driver's stream-ordered pool. The memory is allocated and freed on the home stream.
    Pool,
    Scalars(Arc<Scalars>),
    /// The host's own memory. The deleter is set as the last step of a wrap, so that a wrap which fails never runs it.
    Host(OnceLock<Deleter>),
}

/// Once an instruction has used a storage, only the graveyard drops it, and only when its [`Storage::needs`] are met.
pub struct Storage {
    region: Region,
    pub memory: Memory,
    pub read_only: bool,
    owner: Owner,
    /// Set if the storage could not be freed at the moment when it was released. The host may destroy an adopted stream
    /// after that, so the storage is then freed on a side stream.
    outlives_home: AtomicBool,
}

// SAFETY: the memory is only touched by instructions, which the scheduler orders.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    fn new(home: &Arc<Timeline>, bytes: Range<*mut u8>, memory: Memory, owner: Owner, read_only: bool) -> Arc<Self> {
        let region = Region::new(home, bytes, matches!(owner, Owner::Host(_)));
        Arc::new(Self { region, memory, owner, read_only, outlives_home: false.into() })
    }

    /// Allocates a storage. If `scalars` is given and has memory to spare, the memory comes from there.
    pub fn allocate(home: &Arc<Timeline>, bytes: usize, scalars: Option<&Arc<Scalars>>) -> Result<Arc<Self>> {
        let _current = home.enter()?;
        let scalar = home.native().zip(scalars).map(|(native, scalars)| scalars.take(native)).transpose()?.flatten();
        let (data, memory, owner) = match (home.native(), scalar.zip(scalars)) {
            (None, _) => Buffer::new(bytes).map(|buffer| (buffer.data(), Memory::Host, Owner::Heap(buffer)))?,
            (_, Some((data, scalars))) => (data, Memory::Device, Owner::Scalars(scalars.clone())),
            (Some(native), None) => (native.allocate(bytes.max(1))?, Memory::Device, Owner::Pool),
        };
        Ok(Self::new(home, data..data.wrapping_add(bytes), memory, owner, false))
    }

    /// # Safety
    /// The bytes are in `memory`, and stay valid until the storage is dropped.
    pub unsafe fn borrow(home: &Arc<Timeline>, bytes: Range<*mut u8>, memory: Memory, read_only: bool) -> Arc<Self> {
        Self::new(home, bytes, memory, Owner::Host(OnceLock::new()), read_only)
    }

    pub fn set_deleter(&self, deleter: Deleter) {
        if let Owner::Host(place) = &self.owner {
            place.get_or_init(|| deleter);
        }
    }

    /// Call once for a borrowed storage, before the host gets its tensor.
    #[inline]
    pub fn publish_wrapped(self: &Arc<Self>) {
        // SAFETY: it stays in its `Arc`, and dropping it withdraws it.
        unsafe { self.region.publish_wrapped() };
    }

    /// Call before the host learns the storage's address, since it can then make another storage for the same memory.
    #[inline]
    pub fn publish(self: &Arc<Self>) {
        // SAFETY: it stays in its `Arc`, and dropping it withdraws it.
        unsafe { self.region.publish() };
    }

    pub fn dropping(&self) -> Dropping {
        match &self.owner {
            Owner::Host(deleter) if deleter.get().is_some() => Dropping::RunsDeleter,
            Owner::Pool | Owner::Scalars(_) => Dropping::FreesDeviceMemory,
            _ => Dropping::Other,
        }
    }

    /// What must happen before a tensor of this storage that is released now can be dropped.
    pub fn needs(&self) -> Needs {
        let home = &self.home;
        let tickets = || -> Tickets { self.uses.own(&home.core.step_even_if_closed()).cloned().collect() };
        if self.is_freed_at_home() && home.access == Access::Shared {
            let settled = |use_: &Ticket| if use_.is_on(home) { use_.is_known_launched() } else { use_.has_ended() };
            if !tickets().iter().all(settled) || home.is_capturing() {
                self.outlives_home.store(true, Relaxed);
            }
        }
        // Read the tickets after that store. They then include every use through another view whose release did not see
        // the store.
        let (tickets, at_home) = (tickets(), self.is_freed_at_home());
        let need =
            |ticket: Ticket| (if at_home && ticket.is_on(home) { Need::Launched } else { Need::Finished }, ticket);
        let frees_later_at_home = matches!(self.owner, Owner::Pool) && home.access != Access::Shared;
        let uncaptured = frees_later_at_home.then(|| (Need::Uncaptured, Ticket { on: home.clone(), number: 0 }));
        uncaptured.into_iter().chain(tickets.into_iter().map(need)).collect()
    }

    fn is_freed_at_home(&self) -> bool {
        self.dropping() == Dropping::FreesDeviceMemory && !self.outlives_home.load(Relaxed)
    }
}

impl Deref for Storage {
    type Target = Region;

    #[inline]
    fn deref(&self) -> &Region {
        &self.region
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.region.withdraw();
        let (data, at_home) = (self.bytes.start, self.is_freed_at_home());
        match (&mut self.owner, self.region.home.native()) {
            (Owner::Host(deleter), _) => deleter.take().into_iter().for_each(Deleter::run),
            // SAFETY: it came from them, and its needs are met.
            (Owner::Scalars(scalars), _) => unsafe { scalars.give_back(data) },
            (Owner::Pool, Some(home)) => {
                let stream = if at_home { Ok(*home) } else { cuda::Stream::side(home.context) };
                // SAFETY: its needs are met: every use is on that stream already, or has finished.
                let freed = stream.and_then(|stream| stream.enter().and_then(|_current| unsafe { stream.free(data) }));
                // If the context is gone or has faulted, the memory cannot be freed by any means.
                drop(freed);
            }
            _ => {}
        }
    }
}
