//! One library's own imports, turned to the swap in a running process and back again.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use super::trampoline;
use crate::elf::{Import, Object};
use crate::function::{Call, Code, Function, Original, Redirect, Role, with_functions};
use crate::lookup::{self, Scope};
use crate::{lock, settings, swap};

/// Never cleared, since a call may be on its way in during a restore. So all libraries must share one runtime.
static ORIGINALS: [AtomicUsize; Function::COUNT] = [const { AtomicUsize::new(0) }; Function::COUNT];
static EPOCH: AtomicUsize = AtomicUsize::new(0);
static UPLOADS_WAIT: AtomicBool = AtomicBool::new(true);
static STAND_ASIDE: AtomicUsize = AtomicUsize::new(0);
static PATCHES: Mutex<Vec<Patch>> = Mutex::new(Vec::new());

type StandAside = Option<extern "C" fn() -> bool>;

const UNWRITABLE: &CStr = c"the library's imports cannot be written";

struct Patch {
    library: Arc<Object>,
    slot: &'static AtomicUsize,
    function: Function,
    previous: usize,
}

macro_rules! entries {
    ($($name:ident: $role:ident,)*) => {
        fn entry(function: Function) -> usize {
            match function {$(
                Function::$name => {
                    #[unsafe(naked)]
                    unsafe extern "C" fn entry() {
                        trampoline!(enter, Function::$name)
                    }
                    entry as *const () as usize
                }
            )*}
        }
    };
}
with_functions!(entries);

extern "C" fn enter(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    caller: usize,
    function: Function,
) -> Code {
    // SAFETY: the original was stored before any slot led here.
    let original = unsafe { mem::transmute::<usize, Original>(ORIGINALS[function as usize].load(SeqCst)) };
    // SAFETY: it holds only what was a `StandAside`, which the header has the host keep callable.
    let stands_aside =
        unsafe { mem::transmute::<usize, StandAside>(STAND_ASIDE.load(SeqCst)) }.is_some_and(|ask| ask());
    let redirect = Some(Redirect { epoch: EPOCH.load(SeqCst), uploads_wait: UPLOADS_WAIT.load(SeqCst), stands_aside });
    swap::run(&Call { function, arguments: [a, b, c, d, e, f], caller, original, symbols: None, redirect })
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_redirect(library: *const c_char, stand_aside: StandAside) -> *const c_char {
    // SAFETY: the header's contract.
    reason(unsafe { find(library) }.and_then(|library| redirect(Arc::new(library), stand_aside)))
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_replace_import(
    library: *const c_char,
    name: *const c_char,
    function: Option<extern "C" fn()>,
) -> *const c_char {
    // SAFETY: the header's contract, and `find` keeps the library loaded.
    let replace = || unsafe {
        let (library, name, function) = (find(library)?, text(name)?, function.ok_or(c"the function is null")?);
        let mut imports = library.imports().filter(|import| import.name == name).peekable();
        imports.peek().ok_or(c"the library does not import that function")?;
        let _one_writer = lock(&PATCHES);
        imports.try_for_each(|import| library.write(import.slot, function as usize)).map_err(|_| UNWRITABLE)
    };
    reason(replace())
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_cudart_restore() {
    let mut patches = lock(&PATCHES);
    // Backwards, so that syncs go before copies. A slot that another tool has taken since is left to that tool.
    while let Some(Patch { library, slot, function, previous }) = patches.pop() {
        if slot.load(SeqCst) == entry(function) {
            let _ = library.write(slot, previous);
        }
    }
}

fn reason(result: Result<(), &'static CStr>) -> *const c_char {
    result.err().map_or(ptr::null(), CStr::as_ptr)
}

/// # Safety
/// `name` is null or a C string.
unsafe fn text<'a>(name: *const c_char) -> Result<&'a CStr, &'static CStr> {
    // SAFETY: by the contract above.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }).ok_or(c"a name is null")
}

/// The library stays loaded for good.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn find(name: *const c_char) -> Result<Object, &'static CStr> {
    // SAFETY: by the contract above, and the handle is never closed.
    unsafe { lookup::loaded(text(name)?).and_then(|handle| Object::of(handle)) }.ok_or(c"the library is not loaded")
}

fn redirect(library: Arc<Object>, stand_aside: StandAside) -> Result<(), &'static CStr> {
    // SAFETY: it came from `find`.
    let mut wanted: Vec<_> = unsafe { library.imports() }.filter_map(|import| Wanted::of(&library, import)).collect();
    if wanted.is_empty() {
        return Err(c"the library imports no copy or sync from a shared CUDA runtime");
    }
    wanted.sort_by_key(|import| import.function.role() == Role::StreamSync);
    UPLOADS_WAIT.store(settings::uploads_wait(), SeqCst);
    STAND_ASIDE.store(stand_aside.map_or(0, |ask| ask as usize), SeqCst);

    let mut patches = lock(&PATCHES);
    wanted.retain(|import| import.slot.load(SeqCst) != entry(import.function));
    if wanted.iter().any(|import| ![0, import.original].contains(&ORIGINALS[import.function as usize].load(SeqCst))) {
        return Err(c"the library calls another CUDA runtime than one that was redirected before it");
    }
    for Wanted { slot, function, original } in wanted {
        // A thread may still expect the sync of a copy from before a restore, and must not skip a later copy's for it.
        // Syncs come last, so by now that expectation is void, or the thread's next copy will replace it.
        EPOCH.fetch_add(1, SeqCst);
        ORIGINALS[function as usize].store(original, SeqCst);
        let previous = slot.load(SeqCst);
        library.write(slot, entry(function)).map_err(|_| UNWRITABLE)?;
        patches.push(Patch { library: library.clone(), slot, function, previous });
    }
    Ok(())
}

/// An import to redirect.
struct Wanted {
    slot: &'static AtomicUsize,
    function: Function,
    original: usize,
}

impl Wanted {
    fn of(library: &Object, Import { name, slot }: Import) -> Option<Self> {
        let is_wanted = |role| !matches!(role, Role::Allocate | Role::FromSymbol | Role::FromSymbolAsync);
        let function = Function::named(name).filter(|function| is_wanted(function.role()))?;
        let mut original = slot.load(SeqCst);
        // Until its first call, a slot leads to the loader, which would then overwrite the patch.
        if library.segment_at(original).is_some() || Object::at(original)?.is_the_swap() {
            original = lookup::original(name, Some(library), Scope::Whole)?;
        }
        Some(Self { slot, function, original })
    }
}
