//! Makes `dlopen` pay for the syncs that were put off, since a new library's constructor may call the driver unseen.
//!
//! The swap cannot simply export a `dlopen`. Nsight Compute exports one too, and finds its own file by that function's
//! address. So under lazy syncs each library's import of `dlopen` is turned to a stub.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use super::stubs::{entry_at, stub_for};
use crate::call::{Call, Entry};
use crate::driver::Code;
use crate::elf::{self, Import, Object};
use crate::lazy::{self, Occasion};
use crate::role::Function;
use crate::{loader, lock, unseen};

/// Call this before any sync that may be put off.
pub fn watch() {
    /// The loader's counts of loads and unloads when every import had been turned.
    static WATCHED: Mutex<(u64, u64)> = Mutex::new((0, 0));
    loop {
        let mut now = (0, 0);
        elf::each_object(|changes, _| {
            now = changes;
            false
        });
        if now == *lock(&WATCHED) {
            return;
        }
        // The look-up waits for any load that is under way. So while the counts stay, every object is fully relocated.
        // SAFETY: the scope is a constant of `dlsym`'s.
        let global = unsafe { loader::function(libc::RTLD_DEFAULT, c"dlopen") };
        let mut is_settled = true;
        elf::each_object(|changes, object| {
            is_settled = changes == now;
            if is_settled && global.and_then(|global| turn_imports(&object(), global)).is_none() {
                unseen::note_everything();
            }
            is_settled
        });
        if is_settled {
            *lock(&WATCHED) = now;
        }
    }
}

/// `global` is the `dlopen` that the loader would bind an import to. Call this only from within [`elf::each_object`].
fn turn_imports(object: &Object, global: usize) -> Option<()> {
    if object.is_the_drivers() || object.is_fvms() {
        return Some(());
    }
    let is_its_own = |address| object.segment_at(address).is_some();
    // SAFETY: the object stays loaded for now.
    for Import { slot, is_bound_late, .. } in unsafe { object.imports() }.filter(|import| import.name == c"dlopen") {
        let original = match slot.load(SeqCst) {
            bound if bound == 0 || entry_at(bound).is_some() => continue,
            // If a program that is not position independent takes the address of `dlopen`, `global` leads to this slot.
            unbound if is_bound_late && is_its_own(unbound) => Some(global).filter(|&global| !is_its_own(global))?,
            bound => bound,
        };
        let entry = Entry { name: "dlopen".into(), function: Function::unknown("dlopen"), original, handler: pay };
        object.write(slot, stub_for(entry)?).ok()?;
    }
    Some(())
}

fn pay(call: Call) -> Option<Code> {
    if lazy::is_owed() {
        lazy::before_libc(Occasion::NewCode, call.return_address);
    }
    None
}
