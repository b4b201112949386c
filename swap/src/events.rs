//! The flags of the program's events, which the driver has no call to tell.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::driver::{EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING, Event};
use crate::{lock, settings};

/// Only the flags that the swap will ask about are kept, and only events that have some.
static FLAGS: Mutex<BTreeMap<Event, u32>> = Mutex::new(BTreeMap::new());

pub fn note(event: Event, flags: u32) {
    let wanted = EVENT_BLOCKING_SYNC | if settings::get().lazy_syncs { EVENT_DISABLE_TIMING } else { 0 };
    match flags & wanted {
        0 => forget(event),
        flags => _ = lock(&FLAGS).insert(event, flags),
    }
}

pub fn forget(event: Event) {
    lock(&FLAGS).remove(&event);
}

/// Whether the driver's own wait for the event sleeps.
pub fn blocks(event: Event) -> bool {
    has(event, EVENT_BLOCKING_SYNC)
}

pub fn may_be_timed(event: Event) -> bool {
    !has(event, EVENT_DISABLE_TIMING)
}

fn has(event: Event, flag: u32) -> bool {
    lock(&FLAGS).get(&event).is_some_and(|flags| flags & flag != 0)
}
