//! The VM behind an `fvm_vm` handle. Its streams share ownership of it, so it can outlive `fvm_vm_destroy`.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::config::{Policy, Settings};
use crate::error::Result;
use crate::process::PerProcess;
use crate::sync::lock;
use crate::vm::exec::registry::Registry;
use crate::vm::order::core::Core;
use crate::vm::order::graveyard::Graveyard;
use crate::vm::order::timeline::Timeline;
use crate::wait::Waiter;

const DEFAULT_ONLINE: Duration = Duration::from_micros(200);

/// Destroyed VMs that still have released tensors or streams in use, as after a destroy that timed out. The host may
/// never call such a VM again, so calls on other VMs sweep its graveyard.
static LEFT_BEHIND: PerProcess<Mutex<VecDeque<Arc<Vm>>>> = PerProcess::new();
static ANY_LEFT_BEHIND: AtomicBool = AtomicBool::new(false);

pub struct Vm {
    pub core: Arc<Core>,
    pub(super) registry: Arc<Registry>,
    pub(super) graveyard: Graveyard,
    is_destroyed: AtomicBool,
    is_left_behind: AtomicBool,
}

impl Vm {
    pub fn new(settings: Settings, worker_online: Option<Duration>) -> Arc<Self> {
        let default_online = if settings.policy == Policy::Block { Duration::ZERO } else { DEFAULT_ONLINE };
        let registry = Arc::new(Registry::new(Core::new(settings, worker_online.unwrap_or(default_online))));
        let (graveyard, is_destroyed, is_left_behind) = Default::default();
        Arc::new(Self { core: registry.core.clone(), registry, graveyard, is_destroyed, is_left_behind })
    }

    pub fn destroy(self: Arc<Self>) -> Result<()> {
        if let Err(forked) = self.core.check_origin() {
            std::mem::forget(self);
            return Err(forked);
        }
        let closed = self.registry.close(&mut Waiter::new(&self.core.settings));
        self.is_destroyed.store(true, SeqCst);
        self.graveyard.sweep_all();
        self.after_sweep();
        closed
    }

    /// Frees some of what has been released, at the end of a submit or a release on the stream whose timeline has the
    /// id `own`. This may run the host's deleters.
    #[inline]
    pub(super) fn sweep_some(self: &Arc<Self>, own: u64) {
        if self.graveyard.is_occupied() || ANY_LEFT_BEHIND.load(Relaxed) {
            self.sweep_now(own);
        }
    }

    #[inline(never)]
    fn sweep_now(self: &Arc<Self>, own: u64) {
        self.graveyard.sweep_some(own);
        self.after_sweep();
    }

    /// Frees what has been released, after these timelines have been synchronised. This may run the host's deleters.
    pub(super) fn sweep_finished<'a>(self: &Arc<Self>, finished: impl Iterator<Item = &'a Timeline>) {
        self.graveyard.sweep_finished(finished);
        self.after_sweep();
    }

    #[inline]
    fn after_sweep(self: &Arc<Self>) {
        if ANY_LEFT_BEHIND.load(Relaxed) {
            sweep_left_behind();
        }
        self.leave_behind_if_destroyed();
    }

    /// Call after putting something in the graveyard. If the VM has been destroyed, no later call of its own may come
    /// to free it.
    #[inline]
    pub(super) fn leave_behind_if_destroyed(self: &Arc<Self>) {
        if self.is_destroyed.load(SeqCst) && !self.graveyard.is_empty() && !self.is_left_behind.swap(true, SeqCst) {
            let mut vms = lock(LEFT_BEHIND.get());
            vms.push_back(self.clone());
            ANY_LEFT_BEHIND.store(true, Relaxed);
        }
    }
}

/// Sweeps the destroyed VMs in rotation. It stops at the second VM that is still stuck, so that the cost of a call does
/// not grow with their number.
#[cold]
fn sweep_left_behind() {
    let take_next = || {
        let mut vms = lock(LEFT_BEHIND.get());
        ANY_LEFT_BEHIND.store(vms.len() > 1, Relaxed);
        vms.pop_front()
    };
    let (count, mut stuck) = (lock(LEFT_BEHIND.get()).len(), 0);
    for vm in std::iter::from_fn(take_next).take(count.max(1)) {
        vm.is_left_behind.store(false, SeqCst);
        vm.graveyard.sweep_all();
        vm.leave_behind_if_destroyed();
        stuck += usize::from(!vm.graveyard.is_empty());
        if stuck == 2 {
            return;
        }
    }
}
