//! What all the parts of one VM share: its settings, and its one lock.

use std::cell::OnceCell;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use qcell::{QCell, QCellOwner, QCellOwnerID};

use super::callback::{self, VmId};
use crate::config::Settings;
use crate::error::Result;
use crate::process::{Origin, PerProcess};
use crate::sync::lock;
use crate::wait::{InHook, in_hook};

pub struct Core {
    pub settings: Settings,
    pub worker_online: Duration,
    pub origin: Origin,
    /// Set if destroying gave up. The host may then free what queued ops would use, so they are skipped.
    pub abandoned: AtomicBool,
    /// The memory of the ops that had started by then, and so could not be skipped.
    pub in_use_when_abandoned: OnceLock<Vec<Range<usize>>>,
    key_id: QCellOwnerID,
    state: CachePadded<Mutex<State>>,
}

pub struct State {
    /// Opens the VM's [`Guarded`] values.
    pub key: QCellOwner,
    pub closed: bool,
    shared: SharedLock,
}

/// The VM's lock, which makes scheduling one atomic step. No wait, driver call or foreign code runs under it.
pub struct Step<'a>(MutexGuard<'a, State>);

/// The lock of the values that VMs share, once the current step has met one. It is kept here and not in the [`Step`],
/// which then still travels in registers.
#[derive(Default)]
struct SharedLock(OnceCell<MutexGuard<'static, QCellOwner>>);

// SAFETY: it is empty between steps, so a guard is dropped by the thread that took it.
unsafe impl Send for SharedLock {}

impl Step<'_> {
    /// Opens the values that VMs share. Its lock is held until the step ends, so the step is atomic in all of them.
    pub fn shared_key(&self) -> &QCellOwner {
        static KEY: PerProcess<Mutex<QCellOwner>> = PerProcess::new();
        self.shared.0.get_or_init(|| lock(KEY.get()))
    }

    pub fn shared_key_mut(&mut self) -> &mut QCellOwner {
        self.shared_key();
        self.shared.0.get_mut().expect("it was just locked")
    }
}

impl Drop for Step<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn unlock(shared: &mut SharedLock) {
            shared.0.take();
        }
        if self.shared.0.get().is_some() {
            unlock(&mut self.shared);
        }
    }
}

impl Deref for Step<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Step<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

/// A value that lives in a stream or a storage, and can be reached only under its VM's lock.
pub type Guarded<T> = CachePadded<QCell<T>>;

impl Core {
    pub fn new(settings: Settings, worker_online: Duration) -> Self {
        let key = QCellOwner::new();
        let (key_id, state) =
            (key.id(), Mutex::new(State { key, closed: false, shared: SharedLock::default() }).into());
        Self {
            settings,
            worker_online,
            origin: Origin::here(),
            abandoned: AtomicBool::new(false),
            in_use_when_abandoned: OnceLock::new(),
            key_id,
            state,
        }
    }

    #[inline]
    pub fn id(&self) -> VmId {
        std::ptr::from_ref(self).addr()
    }

    pub fn guard<T>(&self, value: T) -> Guarded<T> {
        self.key_id.cell(value).into()
    }

    /// Call before anything else of the VM's is touched.
    #[inline]
    pub fn check_origin(&self) -> Result<()> {
        self.origin.check("this VM")
    }

    /// The lock, for starting something new.
    #[inline]
    pub fn step(&self) -> Result<Step<'_>> {
        let step = self.step_even_if_closed();
        ensure!(!step.closed, FVM_ERR_CLOSED, "this handle's VM has been destroyed: only releasing it still works");
        Ok(step)
    }

    #[inline]
    pub fn step_even_if_closed(&self) -> Step<'_> {
        Step(lock(&self.state))
    }

    pub fn check_open(&self) -> Result<()> {
        self.check_origin()?;
        self.step().map(drop)
    }

    /// Refuses `call` in one of this VM's callbacks: what it waits for may be queued behind that very callback.
    #[inline(always)]
    pub fn may_wait(&self, call: &str) -> Result<()> {
        ensure!(
            !callback::is_running_for(self.id()),
            FVM_ERR_WOULD_DEADLOCK,
            "{call} would wait for the VM inside one of its own callbacks: do it outside the op"
        );
        ensure!(
            in_hook() != InHook::HoldingTurn,
            FVM_ERR_WOULD_DEADLOCK,
            "{call} would wait inside a hook of a call that is holding up its stream: do it after that call"
        );
        Ok(())
    }
}
