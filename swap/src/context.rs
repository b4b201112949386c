//! A thread's current CUDA context.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::driver::{Driver, Memory};

/// Goes up whenever a context may have been destroyed.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Context {
    pub driver: &'static Driver,
    pub handle: usize,
    /// A reset keeps the handle, and changes this.
    pub id: u64,
    pub ordinal: i32,
    /// Whether its kernels and copies can use any of the host's memory, as they can on Grace Hopper.
    pub uses_host_page_tables: bool,
    generation: usize,
}

impl Context {
    /// Asks the driver. `None` if the thread has no context, or a dead one.
    pub fn current(driver: &'static Driver) -> Option<Self> {
        let generation = GENERATION.load(SeqCst);
        let (handle, id) = (driver.current_context()?, driver.current_context_id()?);
        let ordinal = driver.current_device()?;
        Some(Self {
            driver,
            handle,
            id,
            ordinal,
            uses_host_page_tables: driver.uses_host_page_tables(ordinal),
            generation,
        })
    }

    /// Whether this is still the thread's context. It misses a reset that the swap has not seen.
    pub fn seems_current(&self) -> bool {
        self.generation == GENERATION.load(SeqCst) && self.driver.current_context() == Some(self.handle)
    }

    pub fn memory(&self, address: usize, bytes: usize) -> Memory {
        self.driver.memory(address, bytes, self.handle, self.ordinal)
    }
}

/// Call this after a context may have been destroyed.
pub fn forget_all() {
    GENERATION.fetch_add(1, SeqCst);
}
