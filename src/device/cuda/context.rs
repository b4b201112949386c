//! What fvm keeps for each CUDA context, and making a context current.
//!
//! A context is identified by its id from `cuCtxGetId`. A reset frees a context's events and pinned memory but keeps
//! its handle, so only the id says whether they still exist. The resources of a dead context are never touched again,
//! not even to free them.
//!
//! A green context has no events or pinned memory of its own, because they would outlive it. It uses those of its
//! [`Context::owner`].

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID;
use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUcontext, CUstream};
use fvm_common::driver::{DEINITIALIZED, INVALID_HANDLE, INVALID_VALUE};
use once_cell::sync::OnceCell;

use super::driver::{Check, Driver};
use super::event::Event;
use super::gather::Gather;
use super::platform;
use crate::config::Route;
use crate::error::Result;
use crate::sync::{keep_for_ever, lock};

/// Events are created this many at a time, because `cuEventCreate` can block for seconds while many threads are
/// launching.
const EVENTS_IN_BULK: usize = 768;
/// The size of the pinned allocation whose disappearance shows that a context has been destroyed.
const WITNESS_BYTES: usize = 64;

/// What fvm keeps for a context. This is never freed, so any reference to it can ask whether the context is still
/// alive.
pub struct Context {
    pub(super) driver: &'static Driver,
    pub(super) raw: CUcontext,
    id: u64,
    /// For a green context, the primary context that it is a part of.
    primary: Option<&'static Context>,
    pub ordinal: i32,
    pub default_route: Route,
    pub has_memory_pools: bool,
    /// Whether the host has allowed single reads by kernel.
    kernel_reads: AtomicBool,
    /// Set once the host has asked for kernels. It then holds `None` if the driver cannot compile the kernel.
    gather: OnceCell<Option<Gather>>,
    /// A stream for copies that wait for nothing, made when the first needs it.
    pub(super) side_stream: OnceCell<CUstream>,
    spare_events: Mutex<Vec<Event>>,
    /// Held while events are created, so that only one thread creates them while the others can still use
    /// `spare_events`.
    making_events: Mutex<()>,
    pinned_bytes: AtomicU64,
    /// The address and the buffer id of the context's first pinned allocation. See [`Self::is_known_gone`].
    first_pinned: OnceCell<(u64, u64)>,
    /// Set by [`Self::expect_destruction`].
    may_be_destroyed: AtomicBool,
}

// SAFETY: the driver's handles work from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
/// The primary contexts that fvm has retained. Like CUDA's runtime, it never releases one.
static PRIMARIES: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

impl Context {
    /// The thread's current context, if it is on that device or no ordinal is given. Otherwise the device's primary
    /// context.
    pub fn for_device(ordinal: Option<i32>) -> Result<&'static Self> {
        let driver = Driver::get()?;
        Self::for_device_given(driver, current(driver)?, ordinal)
    }

    #[inline]
    pub(super) fn for_device_given(
        driver: &'static Driver,
        current: CUcontext,
        ordinal: Option<i32>,
    ) -> Result<&'static Self> {
        if !current.is_null() {
            let context = Self::of(driver, current)?;
            if ordinal.is_none_or(|ordinal| ordinal == context.ordinal) {
                return Ok(context);
            }
        }
        Self::primary(driver, ordinal.unwrap_or(0))
    }

    /// The context of a stream other than a default stream.
    ///
    /// # Safety
    /// `stream` is a CUDA stream.
    #[inline]
    pub(super) unsafe fn of_stream(driver: &'static Driver, stream: CUstream) -> Result<&'static Self> {
        // SAFETY: by the contract above.
        let (raw, green) = unsafe { contexts_of(driver, stream)? };
        match green.filter(|&green| green != raw) {
            Some(green) => Self::of_part(driver, green, Some(raw)),
            None => Self::of(driver, raw),
        }
    }

    #[inline]
    fn of(driver: &'static Driver, raw: CUcontext) -> Result<&'static Self> {
        Self::of_part(driver, raw, None)
    }

    /// Finds or registers a context. If `raw` is a green context that may not be current, `primary` is the context that
    /// it is a part of.
    #[inline]
    fn of_part(driver: &'static Driver, raw: CUcontext, primary: Option<CUcontext>) -> Result<&'static Self> {
        thread_local!(static LAST: Cell<Option<&'static Context>> = const { Cell::new(None) });
        let id = id_of(driver, raw)?;
        match LAST.get() {
            Some(context) if context.id == id => Ok(context),
            _ => Self::register(driver, raw, id, primary).inspect(|&context| LAST.set(Some(context))),
        }
    }

    fn register(driver: &'static Driver, raw: CUcontext, id: u64, primary: Option<CUcontext>) -> Result<&'static Self> {
        let find = |contexts: &[&'static Self]| contexts.iter().rev().copied().find(|context| context.id == id);
        if let Some(context) = find(&lock(&CONTEXTS)) {
            return Ok(context);
        }
        let new = Self::inspect(driver, raw, id, primary)?;
        let mut contexts = lock(&CONTEXTS);
        if let Some(context) = find(&contexts) {
            return Ok(context);
        }
        for gone in contexts.extract_if(.., |old| old.raw == raw || old.is_known_gone()) {
            *lock(&gone.spare_events) = Vec::new();
        }
        let context = keep_for_ever(new);
        contexts.push(context);
        Ok(context)
    }

    fn inspect(driver: &'static Driver, raw: CUcontext, id: u64, whole: Option<CUcontext>) -> Result<Self> {
        let _entered = (Current::enter(driver, whole.unwrap_or(raw), current(driver)?)?, driver.relax()?);
        let mut ordinal = 0;
        // SAFETY: the output is a local.
        unsafe { driver.cuCtxGetDevice(&mut ordinal) }.check()?;
        // SAFETY: null is the current context's stream.
        let (primary, green) = unsafe { contexts_of(driver, ptr::null_mut())? };
        let concurrent = attribute(driver, ordinal, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0;
        Ok(Self {
            driver,
            raw,
            id,
            primary: whole
                .or(green.and(Some(primary)).filter(|&primary| primary != raw))
                .map(|whole| Self::of(driver, whole))
                .transpose()?,
            ordinal,
            default_route: if platform::may_poll(concurrent) { Route::Poll } else { Route::Sync },
            has_memory_pools: attribute(driver, ordinal, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            kernel_reads: AtomicBool::new(false),
            gather: OnceCell::new(),
            side_stream: OnceCell::new(),
            spare_events: Mutex::default(),
            making_events: Mutex::default(),
            pinned_bytes: AtomicU64::new(0),
            first_pinned: OnceCell::new(),
            may_be_destroyed: AtomicBool::new(false),
        })
    }

    fn primary(driver: &'static Driver, ordinal: i32) -> Result<&'static Self> {
        let retained = lock(&PRIMARIES).iter().copied().find(|context| context.ordinal == ordinal);
        if let Some(context) = retained.filter(|context| context.check_alive().is_ok()) {
            return Ok(context);
        }
        let _relaxed = driver.relax()?;
        let (mut count, mut device, mut raw) = (0, 0, ptr::null_mut());
        // SAFETY: the outputs are locals.
        unsafe {
            driver.cuDeviceGetCount(&mut count).check()?;
            ensure!(ordinal < count, FVM_ERR_NO_DEVICE, "there is no CUDA device {ordinal}: this process sees {count}");
            driver.cuDeviceGet(&mut device, ordinal).check()?;
            driver.cuDevicePrimaryCtxRetain(&mut raw, device).check()?;
        }
        let context = Self::of(driver, raw)?;
        let mut primaries = lock(&PRIMARIES);
        primaries.retain(|old| old.ordinal != ordinal);
        primaries.push(context);
        Ok(context)
    }

    /// The context that holds this one's events, pinned memory and kernel.
    #[inline]
    pub fn owner(&self) -> &Self {
        self.primary.unwrap_or(self)
    }

    /// Fails if the context has been reset. Call this before touching its streams, events or pinned memory.
    #[inline]
    pub fn check_alive(&self) -> Result<()> {
        let ordinal = self.ordinal;
        let is_destroyed = self.may_be_destroyed.load(Relaxed) && self.is_known_gone();
        ensure!(
            !is_destroyed && id_of(self.driver, self.raw)? == self.id,
            FVM_ERR_DEVICE,
            "the context of CUDA device {ordinal} has been reset: make new streams and tensors"
        );
        Ok(())
    }

    /// Pins a few bytes unless the context has pinned memory already, so that [`Self::is_known_gone`] can tell.
    pub fn watch_for_destruction(&self) -> Result<()> {
        if self.owner().first_pinned.get().is_some() { Ok(()) } else { self.pin(WITNESS_BYTES).map(drop) }
    }

    /// Call if fvm will go on using the context although the host is now free to destroy it. From then on,
    /// [`Self::check_alive`] makes sure that the context exists before it gives the driver its handle.
    pub fn expect_destruction(&self) {
        self.owner().may_be_destroyed.store(true, Relaxed);
    }

    /// Whether the context's first pinned allocation has gone, which means that the context has. Unlike `cuCtxGetId`,
    /// this gives the driver no handle that may have been freed.
    pub fn is_known_gone(&self) -> bool {
        self.first_pinned.get().is_some_and(|&(address, id)| {
            buffer_id(self.driver, address)
                .map_or_else(|error| matches!(error.native(), INVALID_VALUE | DEINITIALIZED), |now| now != id)
        })
    }

    /// Whether this process is a forked child, and the context belongs to its parent.
    pub fn is_inherited(&self) -> bool {
        !self.driver.is_usable()
    }

    #[inline]
    pub fn enter(&self) -> Result<Current> {
        self.check_alive()?;
        self.enter_from(current(self.driver)?)
    }

    /// Makes the context current. A green context may be current on only one thread at a time, so unless this thread
    /// has it already, its primary context is made current instead. Work on a stream of the green context still runs in
    /// the green context.
    #[inline]
    pub(super) fn enter_from(&self, current: CUcontext) -> Result<Current> {
        Current::enter(self.driver, if current == self.raw { current } else { self.owner().raw }, current)
    }

    /// Allocates pinned memory that lasts as long as the owner. While many threads are launching, this can block for
    /// seconds.
    pub fn pin(&self, bytes: usize) -> Result<NonNull<u8>> {
        let owner = self.owner();
        let _entered = (owner.enter()?, self.driver.relax()?);
        let mut data = ptr::null_mut();
        // SAFETY: the output is a local.
        unsafe { self.driver.cuMemHostAlloc(&mut data, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP) }
            .check()?;
        owner.pinned_bytes.fetch_add(bytes as u64, Relaxed);
        owner.first_pinned.get_or_try_init(|| buffer_id(self.driver, data as u64).map(|id| (data as u64, id)))?;
        Ok(NonNull::new(data.cast()).expect("the driver reported success"))
    }

    pub fn take_event(&self) -> Result<Event> {
        let owner = self.owner();
        let spare = || lock(&owner.spare_events).pop();
        if let Some(event) = spare() {
            return Ok(event);
        }
        let _alone = lock(&owner.making_events);
        if let Some(event) = spare() {
            return Ok(event);
        }
        let _entered = (owner.enter()?, self.driver.relax()?);
        for _ in 1..EVENTS_IN_BULK {
            self.return_events([Event::create(self.driver)?]);
        }
        Event::create(self.driver)
    }

    /// Gives events back for reuse. They need not have completed. This calls no driver function.
    pub fn return_events(&self, events: impl IntoIterator<Item = Event>) {
        if !self.is_inherited() {
            lock(&self.owner().spare_events).extend(events);
        }
    }

    /// Whether the work before one of this context's events has finished. The context need not be current.
    #[inline]
    pub fn is_done(&self, event: Event) -> Result<bool> {
        self.owner().check_alive()?;
        let _relaxed = self.driver.relax()?;
        // SAFETY: the owner is alive, so its event is.
        unsafe { self.driver.cuEventQuery(event.0) }.done()
    }

    /// Loads fvm's kernel. The first call waits for the whole device, so no read may call this.
    pub fn load_gather(&self) -> Result<()> {
        let load = || {
            let _entered = (self.owner().enter()?, self.driver.relax()?);
            let major = attribute(self.driver, self.ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            Gather::load(self.driver, major)
        };
        self.owner().gather.get_or_try_init(load).map(drop)
    }

    #[inline]
    pub fn gather(&self) -> Option<&Gather> {
        self.owner().gather.get()?.as_ref()
    }

    pub fn allow_kernel_reads(&self) {
        self.owner().kernel_reads.store(true, Relaxed);
    }

    #[inline]
    pub fn allows_kernel_reads(&self) -> bool {
        self.owner().kernel_reads.load(Relaxed)
    }
}

/// The bytes that fvm has pinned in the contexts that still exist.
pub fn pinned_bytes() -> u64 {
    if !Driver::is_loaded() {
        return 0;
    }
    let contexts = lock(&CONTEXTS);
    contexts.iter().filter(|context| !context.is_known_gone()).map(|context| context.pinned_bytes.load(Relaxed)).sum()
}

#[inline]
pub(super) fn current(driver: &Driver) -> Result<CUcontext> {
    let mut raw = ptr::null_mut();
    // SAFETY: the output is a local.
    unsafe { driver.cuCtxGetCurrent(&mut raw) }.check()?;
    Ok(raw)
}

#[inline]
fn id_of(driver: &Driver, raw: CUcontext) -> Result<u64> {
    let mut id = 0;
    // SAFETY: the output is a local, and the driver checks the handle.
    let outcome = unsafe { driver.cuCtxGetId(raw, &mut id) };
    outcome.check().map_err(|error| error.about(format_args!("the CUDA context has been reset or destroyed")))?;
    Ok(id)
}

/// A stream's context and, if it has one, its green context.
///
/// # Safety
/// `stream` is a CUDA stream.
#[inline]
unsafe fn contexts_of(driver: &Driver, stream: CUstream) -> Result<(CUcontext, Option<CUcontext>)> {
    let (mut raw, mut green, mut converted) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the outputs are locals, and the rest is by the contract above.
    unsafe {
        // Drivers 12.6 to 12.9 refuse a green context's stream in the older call.
        let newer = driver.cuStreamGetCtx_v2(stream, &mut raw, &mut green);
        newer
            .unwrap_or_else(|| driver.cuStreamGetCtx(stream, &mut raw))
            .blame(INVALID_HANDLE, move || format!("{stream:p} is not a CUDA stream"))?;
        let outcome = if green.is_null() { None } else { driver.cuCtxFromGreenCtx(&mut converted, green) };
        Ok((raw, outcome.map(|outcome| outcome.check().map(|()| converted)).transpose()?))
    }
}

fn attribute(driver: &Driver, ordinal: i32, attribute: CUdevice_attribute) -> Result<i32> {
    let mut value = 0;
    // SAFETY: the output is a local.
    unsafe { driver.cuDeviceGetAttribute(&mut value, attribute, ordinal) }.check()?;
    Ok(value)
}

/// The id of the allocation at an address. Unlike the address, it is never reused.
fn buffer_id(driver: &Driver, address: u64) -> Result<u64> {
    let mut id = 0u64;
    // SAFETY: the output is a local of the attribute's type.
    unsafe { driver.cuPointerGetAttribute((&raw mut id).cast(), CU_POINTER_ATTRIBUTE_BUFFER_ID, address) }.check()?;
    Ok(id)
}

/// Keeps a context current. Dropping this restores the context that the thread had before.
pub struct Current {
    /// Set if the context had to be pushed.
    pushed: Option<&'static Driver>,
    _this_thread: PhantomData<*const ()>,
}

impl Current {
    #[inline]
    pub(super) fn enter(driver: &'static Driver, raw: CUcontext, current: CUcontext) -> Result<Self> {
        if raw != current {
            // SAFETY: the context is alive.
            unsafe { driver.cuCtxPushCurrent_v2(raw) }.check()?;
        }
        Ok(Self { pushed: (raw != current).then_some(driver), _this_thread: PhantomData })
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if let Some(driver) = self.pushed {
            // SAFETY: the output is a local.
            let _ = unsafe { driver.cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }
}
