//! Whether the process holds code that can use the driver without the swap seeing it.
//!
//! Such code links `libcuda` or `libfvm`, was loaded with `RTLD_DEEPBIND`, or has got the driver's own functions in some
//! other way. Its calls run as stock. The swap then cannot know all that is on the device, so it reads only by copies,
//! and puts no sync off.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use crate::arch::LIBC_DLSYM;
use crate::elf::{self, Object};
use crate::lock;
use crate::role::{Function, Role};

/// They come with the driver and work for the program, as NVENC and OptiX do. They can use the driver's private tables.
const DRIVERS_OTHER_USERS: [&str; 3] = ["libnvidia-", "libnvoptix", "libnvcuvid"];

/// What unseen code can do. Each is a bit of [`FOUND`].
#[derive(Clone, Copy)]
pub enum Power {
    /// Enqueue work, or look at its results.
    Works = 1,
    UsesLibfvm = 2,
    DestroysStreams = 4,
    QueriesStreams = 8,
}

const EVERYTHING: u8 = Power::Works as u8 | Power::DestroysStreams as u8 | Power::QueriesStreams as u8;

/// A bit is never cleared: the work of a library that has been unloaded may still be running.
static FOUND: AtomicU8 = AtomicU8::new(0);
static SURVEY: Mutex<Survey> = Mutex::new(Survey::new());

/// What is known of the loaded objects.
struct Survey {
    /// The loader's counts of loads and unloads when the objects were last looked at.
    changes: (u64, u64),
    /// The base addresses of those that have been looked at.
    objects: BTreeSet<usize>,
    /// Where each of them keeps the address of `dlsym`, which it may not have bound yet.
    dlsym_slots: Vec<&'static AtomicUsize>,
    /// The first object that was found to work unseen.
    culprit: Option<String>,
}

/// Whether any code can enqueue work or look at its results unseen.
pub fn any() -> bool {
    can(Power::Works)
}

pub fn can(power: Power) -> bool {
    let is_found = || FOUND.load(SeqCst) & power as u8 != 0;
    is_found() || {
        lock(&SURVEY).refresh();
        is_found()
    }
}

/// The file that has the unseen code, if it is known.
pub fn culprit() -> Option<String> {
    lock(&SURVEY).culprit.clone()
}

/// Call this when some code may get the driver's own functions, whichever they are.
pub fn note_everything() {
    FOUND.fetch_or(EVERYTHING, SeqCst);
}

/// Call this when some code has got the function that is exported as `symbol`, and not a stub. Returns whether that
/// lets it work unseen.
pub fn note(symbol: &[u8]) -> bool {
    let powers = powers_of(symbol);
    if powers != 0 {
        FOUND.fetch_or(powers, SeqCst);
    }
    powers != 0
}

fn powers_of(symbol: &[u8]) -> u8 {
    const HARMLESS: [&[u8]; 4] = [b"counters_get", b"last_error", b"status_name", b"abi_version"];
    match symbol {
        [b'f', b'v', b'm', b'_', rest @ ..] if HARMLESS.contains(&rest) || rest.starts_with(b"cudart_") => 0,
        [b'f', b'v', b'm', b'_', ..] => Power::Works as u8 | Power::UsesLibfvm as u8,
        [b'c', b'u', b'A'..=b'Z', ..] => match Function::exported_as(&String::from_utf8_lossy(symbol)).role {
            Role::Untouched | Role::Start | Role::Question => 0,
            Role::Lookup => EVERYTHING,
            Role::StreamQuery => Power::Works as u8 | Power::QueriesStreams as u8,
            Role::EndStream | Role::EndContext => Power::Works as u8 | Power::DestroysStreams as u8,
            _ => Power::Works as u8,
        },
        _ => 0,
    }
}

impl Survey {
    const fn new() -> Self {
        Self { changes: (0, 0), objects: BTreeSet::new(), dlsym_slots: Vec::new(), culprit: None }
    }

    /// Takes some tens of nanoseconds if nothing has been loaded since the last time.
    fn refresh(&mut self) {
        let mut is_first = true;
        elf::each_object(|changes, object| {
            if std::mem::take(&mut is_first) {
                if changes == self.changes {
                    self.check_dlsym_slots();
                    return false;
                }
                if changes.1 != self.changes.1 {
                    self.objects.clear();
                    self.dlsym_slots.clear();
                }
                self.changes = changes;
                self.check_dlsym_slots();
            }
            self.look_at(&object());
            true
        });
    }

    /// Call only from within [`elf::each_object`], which keeps objects from being unloaded.
    fn look_at(&mut self, object: &Object) {
        if !self.objects.insert(object.base) || object.is_the_drivers() || object.is_fvms() {
            return;
        }
        if object.is_named(&DRIVERS_OTHER_USERS) {
            note_everything();
            self.culprit.get_or_insert_with(|| object.file_name());
        }
        // SAFETY: the object stays loaded for now, and its slots are dropped before they are used after any unload.
        for import in unsafe { object.imports() } {
            if import.name == c"dlsym" {
                self.dlsym_slots.push(import.slot);
                self.check_dlsym_slots();
            } else if note(import.name.to_bytes()) {
                self.culprit.get_or_insert_with(|| object.file_name());
            }
        }
    }

    fn check_dlsym_slots(&self) {
        if self.dlsym_slots.iter().any(|slot| slot.load(Relaxed) == LIBC_DLSYM.load(Relaxed)) {
            note_everything();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_imports_that_reach_the_device_count() {
        let table = [
            ("cuLaunchKernel", true),
            ("cuMemcpyDtoH_v2", true),
            ("cuGetProcAddress_v2", true),
            ("cuSomethingNew", true),
            ("fvm_read", true),
            ("cuGetErrorString", false),
            ("cuDeviceGetAttribute", false),
            ("cudaMemcpy", false),
            ("curl_easy_init", false),
            ("fvm_counters_get", false),
            ("fvm_cudart_observe", false),
        ];
        for (symbol, works) in table {
            assert_eq!(powers_of(symbol.as_bytes()) & Power::Works as u8 != 0, works, "{symbol}");
        }
    }
}
