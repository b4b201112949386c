//! CUDA contexts, known by their ids.
//!
//! A reset frees a context's events and pinned memory but keeps its handle, so only the id says whether they are
//! still there. A dead context's are forgotten: never touched, and never freed.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUcontext, CUdevice_attribute};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::driver::Driver;
use super::event::Event;
use super::gather::Gather;
use super::platform;
use super::scalars::Reserve;
use crate::config::Route;
use crate::counters::Count;
use crate::error::Result;

/// What fvm keeps for a context. It is never freed, so a stale reference can always ask whether it is alive.
pub struct Context {
    pub(super) driver: &'static Driver,
    pub(super) raw: CUcontext,
    id: u64,
    pub ordinal: i32,
    pub default_route: Route,
    pub(super) gather: OnceCell<Gather>,
    pub(super) spare_events: Mutex<Vec<Event>>,
    pub(super) scalars: Mutex<Reserve>,
    pinned_bytes: AtomicI64,
}

// SAFETY: the driver's handles work from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
/// The primary contexts that fvm has retained. Like CUDA's runtime, it never releases one.
static PRIMARIES: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

impl Context {
    /// The thread's current context if it is on that device, or on any if there is no ordinal. Else the primary one.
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

    #[inline]
    pub(super) fn of(driver: &'static Driver, raw: CUcontext) -> Result<&'static Self> {
        thread_local!(static LAST: Cell<Option<&'static Context>> = const { Cell::new(None) });
        let id = id_of(driver, raw)?;
        match LAST.get() {
            Some(context) if context.id == id => Ok(context),
            _ => Self::register(driver, raw, id).inspect(|&context| LAST.set(Some(context))),
        }
    }

    fn register(driver: &'static Driver, raw: CUcontext, id: u64) -> Result<&'static Self> {
        let mut contexts = CONTEXTS.lock();
        if let Some(context) = contexts.iter().rev().find(|context| context.id == id) {
            return Ok(context);
        }
        let (mut ordinal, mut concurrent) = (0, 0);
        let _entered = (Current::enter(driver, raw, ptr::null_mut())?, driver.relax()?);
        // SAFETY: the outputs are locals.
        unsafe {
            driver.cuCtxGetDevice(&mut ordinal).check()?;
            let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
            driver.cuDeviceGetAttribute(&mut concurrent, attribute, ordinal).check()?;
        }
        for dead in contexts.iter().filter(|context| context.raw == raw) {
            Count::PinnedBytes.add(-dead.pinned_bytes.swap(0, Relaxed));
        }
        let context = Box::leak(Box::new(Self {
            driver,
            raw,
            id,
            ordinal,
            default_route: if platform::polling_is_measured(concurrent != 0) { Route::Poll } else { Route::Sync },
            gather: OnceCell::new(),
            spare_events: Mutex::default(),
            scalars: Mutex::default(),
            pinned_bytes: AtomicI64::new(0),
        }));
        contexts.push(context);
        Ok(context)
    }

    fn primary(driver: &'static Driver, ordinal: i32) -> Result<&'static Self> {
        let retained = PRIMARIES.lock().iter().copied().find(|context| context.ordinal == ordinal);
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
        let mut primaries = PRIMARIES.lock();
        primaries.retain(|old| old.ordinal != ordinal);
        primaries.push(context);
        Ok(context)
    }

    /// Call before touching this context's events or pinned memory.
    #[inline]
    pub fn check_alive(&self) -> Result<()> {
        let ordinal = self.ordinal;
        ensure!(
            id_of(self.driver, self.raw)? == self.id,
            FVM_ERR_DEVICE,
            "the context of CUDA device {ordinal} has been reset: make new streams and tensors"
        );
        Ok(())
    }

    /// Whether a forked child is looking at its parent's context.
    pub fn is_inherited(&self) -> bool {
        !self.driver.is_usable()
    }

    #[inline]
    pub fn enter(&self) -> Result<Current> {
        self.check_alive()?;
        Current::enter(self.driver, self.raw, current(self.driver)?)
    }

    /// Pins memory for good.
    pub fn pin(&self, bytes: usize) -> Result<NonNull<u8>> {
        let _entered = (self.enter()?, self.driver.relax()?);
        let mut data = ptr::null_mut();
        // SAFETY: the output is a local.
        unsafe { self.driver.cuMemHostAlloc(&mut data, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP) }
            .check()?;
        self.pinned_bytes.fetch_add(bytes as i64, Relaxed);
        Count::PinnedBytes.add(bytes as i64);
        Ok(NonNull::new(data.cast()).expect("the driver reported success"))
    }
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

/// Makes a context current. Dropping it puts the thread back as it was.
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
