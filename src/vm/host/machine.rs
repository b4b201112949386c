//! The VM as the host holds it. Its streams hold it too.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Policy, Settings};
use crate::error::Result;
use crate::vm::exec::registry::Registry;
use crate::vm::order::core::Core;
use crate::vm::order::graveyard::Graveyard;
use crate::wait::Waiter;

const DEFAULT_ONLINE: Duration = Duration::from_micros(200);

pub struct Vm {
    pub core: Arc<Core>,
    pub(super) registry: Arc<Registry>,
    pub(super) graveyard: Graveyard,
}

impl Vm {
    pub fn new(settings: Settings, worker_online: Option<Duration>) -> Arc<Self> {
        let default_online = if settings.policy == Policy::Block { Duration::ZERO } else { DEFAULT_ONLINE };
        let registry = Arc::new(Registry::new(Core::new(settings, worker_online.unwrap_or(default_online))));
        Arc::new(Self { core: registry.core.clone(), registry, graveyard: Graveyard::default() })
    }

    pub fn destroy(self: Arc<Self>) -> Result<()> {
        if let Err(forked) = self.core.check_origin() {
            std::mem::forget(self);
            return Err(forked);
        }
        let closed = self.registry.close(&mut Waiter::new(&self.core.settings));
        self.graveyard.sweep_all();
        closed
    }
}
