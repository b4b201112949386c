//! Pays for the syncs that were put off before a library is loaded, since its constructor may call the driver unseen.
//!
//! The swap cannot simply export a `dlopen`: Nsight Compute exports one too, and programs crash under the two of them.
//! So it hears of a load in two other ways, and each covers what the other misses.
//!
//! - Under lazy syncs, every object's import of `dlopen` is turned to a stub. That misses a pointer to `dlopen` that the
//!   program has saved or looked up.
//! - A library's start files call `__gmon_start__` before its constructors. That misses a library without start files.
//!
//! The clocks `times` and `ftime` are turned to stubs like `dlopen`. A library may have a variable with such a name,
//! which an exported function would displace.
//!
//! Lazy syncs end if an object's imports pass the swap by, or if it lies in another of the loader's namespaces, since its
//! clocks, loads and exits would not pay.

use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use super::stubs::{entry_at, stub_for};
use crate::call::{Call, Entry};
use crate::driver::Code;
use crate::elf::{self, Import, Object, SlotKind};
use crate::lazy::{self, Occasion, Reason};
use crate::role::Function;
use crate::thread::Thread;
use crate::{arch, lock, settings};

/// A function of libc's whose imports are turned to a stub.
struct Turned {
    name: &'static str,
    /// The definition that the loader would bind an import to.
    global: *const (),
    handler: fn(Call) -> Option<Code>,
}

unsafe extern "C" {
    fn ftime();
}

const TURNED: [Turned; 4] = [
    Turned { name: "dlopen", global: libc::dlopen as _, handler: before_a_load },
    Turned { name: "dlmopen", global: libc::dlmopen as _, handler: before_a_load },
    Turned { name: "times", global: libc::times as _, handler: before_a_clock },
    Turned { name: "ftime", global: ftime as _, handler: before_a_clock },
];

/// Call this before any sync that may be put off.
pub fn watch(thread: &Thread) {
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
        // A load on another thread lists its objects before it fills in their imports. `dladdr` waits for such a load,
        // and unlike `dlsym` it keeps a pending `dlerror`. So while the counts stay, every import is filled in.
        // SAFETY: the output is a local.
        unsafe { libc::dladdr(std::ptr::null(), MaybeUninit::uninit().as_mut_ptr()) };
        let swap = Object::own();
        let (mut is_settled, mut sees_all) = (true, true);
        elf::each_object(|changes, object| {
            is_settled = changes == now;
            sees_all = !is_settled || swap.as_ref().and_then(|swap| turn_imports(&object(), swap)).is_some();
            is_settled && sees_all
        });
        if !sees_all || elf::has_another_namespace() {
            return lazy::end(thread, Reason::LibcUnseen, None);
        }
        if is_settled {
            *lock(&WATCHED) = now;
        }
    }
}

/// Call this only from within [`elf::each_object`]. It gives `None` if the swap cannot see the object's calls of libc.
fn turn_imports(object: &Object, swap: &Object) -> Option<()> {
    if object.is_the_drivers() || object.is_fvms() {
        return Some(());
    }
    let is_its_own = |address| object.segment_at(address).is_some();
    // SAFETY: the object stays loaded for now.
    let imports = unsafe { object.imports() }.filter(|import| import.kind != SlotKind::Variable);
    for import in imports {
        let Import { name, slot, kind, is_a_variable, .. } = import;
        lazy::note_an_import(name);
        // The start files import both. A program for `gprof` has the first itself, and `RTLD_DEEPBIND` finds libc's second.
        let is_of_the_start_files =
            kind == SlotKind::BoundAtLoad && [c"__gmon_start__", c"__cxa_finalize"].contains(&name);
        if is_of_the_start_files && swap.segment_at(slot.load(SeqCst)).is_none() {
            return None;
        }
        let turned = TURNED.iter().find(|turned| turned.name.as_bytes() == name.to_bytes());
        // SAFETY: the object stays loaded for now.
        let version = || unsafe { object.version_of(&import) };
        let is_libcs = || !is_a_variable && version().is_none_or(|version| version.to_bytes().starts_with(b"GLIBC_"));
        if (turned.is_none() && name != c"sigset") || !is_libcs() {
            continue;
        }
        // The obsolete `sigset` changes the signal mask. It is not exported, since variables have that name too. And code
        // may have kept a clock's address in a register, if its import was bound at load.
        if name == c"sigset" || (kind == SlotKind::BoundAtLoad && [c"times", c"ftime"].contains(&name)) {
            return None;
        }
        // A report only rehearses lazy syncs.
        let Some(turned) = turned.filter(|_| settings::get().lazy_syncs) else { continue };
        let (name, global) = (turned.name, turned.global as usize);
        let original = match slot.load(SeqCst) {
            bound if bound == 0 || entry_at(bound).is_some() => continue,
            // If a program that is not position independent takes the function's address, `global` leads to this slot.
            unbound if kind == SlotKind::BoundLate && is_its_own(unbound) => {
                Some(global).filter(|&global| !is_its_own(global))?
            }
            bound => bound,
        };
        let entry = Entry { name: name.into(), function: Function::unknown(name), original, handler: turned.handler };
        object.write(slot, stub_for(entry)?).ok()?;
    }
    Some(())
}

fn before_a_load(call: Call) -> Option<Code> {
    pay(Occasion::Load, call.return_address);
    None
}

fn before_a_clock(call: Call) -> Option<Code> {
    lazy::before_libc(Occasion::Clock, call.return_address);
    None
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    arch::pass_return_address_if!(lazy::IS_OWED, before_constructors)
}

/// This may run in a signal's handler, since libc's `backtrace` loads a library.
extern "C" fn before_constructors(caller: usize) {
    pay(Occasion::NewCode, caller);
}

/// `caller` is in the code that loads a library, or in the library that has been loaded.
fn pay(occasion: Occasion, caller: usize) {
    // The driver may hold its own locks while it loads a helper.
    if lazy::is_owed() && !Object::at(caller).is_some_and(|object| object.is_the_drivers()) {
        lazy::before_libc(occasion, caller);
    }
}
