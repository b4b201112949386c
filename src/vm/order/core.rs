//! What all the parts of one VM share: its settings, and its single lock.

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
    /// Set if `fvm_vm_destroy` stopped waiting. The host may then free what the queued ops would use, so they are
    /// skipped.
    pub abandoned: AtomicBool,
    /// The memory of the ops that had started by then, and so could not be skipped.
    pub in_use_when_abandoned: OnceLock<Vec<Range<usize>>>,
    key_id: QCellOwnerID,
    state: CachePadded<Mutex<VmState>>,
}

pub struct VmState {
    /// The key that gives access to the VM's [`Guarded`] values.
    pub key: QCellOwner,
    pub closed: bool,
    shared: SharedLock,
}

/// Holds the VM's lock, which makes scheduling one atomic step. No wait, driver call or code of the host's runs under
/// this lock.
pub struct Step<'a>(MutexGuard<'a, VmState>);

/// Holds the lock of the values that several VMs share, once the current step has needed one of them. It is stored here
/// so that a [`Step`] stays small enough to be passed in registers.
#[derive(Default)]
struct SharedLock(OnceCell<MutexGuard<'static, QCellOwner>>);

// SAFETY: it is empty between steps, so a guard is dropped by the thread that took it.
unsafe impl Send for SharedLock {}

impl Step<'_> {
    /// The key to the values that several VMs share. Its lock is held until the step ends, so the step is atomic for
    /// all those VMs.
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
    type Target = VmState;

    #[inline]
    fn deref(&self) -> &VmState {
        &self.0
    }
}

impl DerefMut for Step<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut VmState {
        &mut self.0
    }
}

/// A value that lives in a stream or a storage, and can be reached only under its VM's lock.
pub type Guarded<T> = CachePadded<QCell<T>>;

impl Core {
    pub fn new(settings: Settings, worker_online: Duration) -> Self {
        let key = QCellOwner::new();
        let (key_id, state) =
            (key.id(), Mutex::new(VmState { key, closed: false, shared: SharedLock::default() }).into());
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

    /// Fails in a forked child. Call this before touching anything else of the VM's.
    #[inline]
    pub fn check_origin(&self) -> Result<()> {
        self.origin.check("this VM")
    }

    /// Takes the VM's lock in order to start something new. Fails if the VM has been destroyed.
    #[inline]
    pub fn step(&self) -> Result<Step<'_>> {
        let step = self.step_even_if_closed();
        ensure!(
            !step.closed,
            FVM_ERR_CLOSED,
            "this handle's VM has been destroyed: the handle can now only be released"
        );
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

    /// Refuses `call` inside one of this VM's callbacks, because what it would wait for may be queued behind that
    /// callback.
    #[inline(always)]
    pub fn may_wait(&self, call: &str) -> Result<()> {
        ensure!(
            !callback::is_running_for(self.id()),
            FVM_ERR_WOULD_DEADLOCK,
            "{call} would wait for the VM inside one of its own callbacks: make the call outside the op"
        );
        ensure!(
            in_hook() != InHook::HoldingTurn,
            FVM_ERR_WOULD_DEADLOCK,
            "{call} cannot wait inside this hook, because the call that ran the hook is holding up a stream: wait after that call has returned"
        );
        Ok(())
    }
}
