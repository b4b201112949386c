//! One library's own imports of the CUDA runtime, turned to the swap in a running process and back again.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use fvm_common::threads::without_cancellation;

use super::gate;
use super::stubs::{entry_at, stub_for};
use crate::call::{Entry, Redirect};
use crate::elf::{Import, Object};
use crate::lazy::{self, Reason};
use crate::role::{Function, Role, SyncScope};
use crate::{loader, lock, settings, thread, unseen};

static EPOCH: AtomicUsize = AtomicUsize::new(0);
static UPLOADS_WAIT: AtomicBool = AtomicBool::new(true);
static STAND_ASIDE: AtomicUsize = AtomicUsize::new(0);
static PATCHES: Mutex<Vec<Patch>> = Mutex::new(Vec::new());

type StandAside = Option<extern "C" fn() -> bool>;

const UNWRITABLE: &CStr = c"the library's imports cannot be written";

struct Patch {
    library: Arc<Object>,
    slot: &'static AtomicUsize,
    stub: usize,
    previous: usize,
}

/// How the host wants the call served that a redirected library is making.
fn for_this_call() -> Redirect {
    // SAFETY: it holds only what was a `StandAside`, which the header has the host keep callable.
    let stand_aside = unsafe { mem::transmute::<usize, StandAside>(STAND_ASIDE.load(SeqCst)) };
    let stands_aside = stand_aside.is_some_and(|ask| ask());
    Redirect { epoch: EPOCH.load(SeqCst), uploads_wait: UPLOADS_WAIT.load(SeqCst), stands_aside }
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_redirect(library: *const c_char, stand_aside: StandAside) -> *const c_char {
    // SAFETY: the header's contract.
    reason(without_cancellation(|| redirect(Arc::new(unsafe { find(library) }?), stand_aside)))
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
        imports.try_for_each(|import| library.write(import.slot, function as usize)).map_err(|_| UNWRITABLE)
    };
    reason(replace())
}

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub extern "C" fn fvm_cudart_restore() {
    undo(&mut lock(&PATCHES), 0);
}

/// Undoes all but the first `kept` patches.
fn undo(patches: &mut Vec<Patch>, kept: usize) {
    // Backwards, so that syncs go before copies. A slot that another tool has taken since is left to that tool.
    for Patch { library, slot, stub, previous } in patches.drain(kept..).rev() {
        if slot.load(SeqCst) == stub {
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
    unsafe { loader::loaded(text(name)?).and_then(|handle| Object::of(handle)) }.ok_or(c"the library is not loaded")
}

fn redirect(library: Arc<Object>, stand_aside: StandAside) -> Result<(), &'static CStr> {
    // SAFETY: it came from `find`.
    let mut wanted: Vec<_> = unsafe { library.imports() }.filter_map(|import| Wanted::of(&library, import)).collect();
    if !wanted.iter().any(|import| matches!(import.role, Role::Copy(_) | Role::Sync(_))) {
        return Err(c"the library imports no copy or sync from a shared CUDA runtime");
    }
    wanted.sort_by_key(|import| import.role == Role::Sync(SyncScope::Stream));
    // A redirected call is not served again on its way to the driver, so from now on the swap misses some calls there.
    unseen::note_everything();
    thread::enter(|thread| lazy::end(thread, Reason::Unseen, None));

    let mut patches = lock(&PATCHES);
    let kept = patches.len();
    let uploads_waited = UPLOADS_WAIT.swap(settings::uploads_wait(), SeqCst);
    let stood_aside = STAND_ASIDE.swap(stand_aside.map_or(0, |ask| ask as usize), SeqCst);
    for Wanted { slot, stub, .. } in wanted.into_iter().filter(|import| import.slot.load(SeqCst) != import.stub) {
        // A thread may still expect the sync of a copy from before a restore, and must not skip a later copy's for it.
        // Syncs come last, so by now that expectation is void, or the thread's next copy will replace it.
        EPOCH.fetch_add(1, SeqCst);
        let previous = slot.load(SeqCst);
        if library.write(slot, stub).is_err() {
            undo(&mut patches, kept);
            UPLOADS_WAIT.store(uploads_waited, SeqCst);
            STAND_ASIDE.store(stood_aside, SeqCst);
            return Err(UNWRITABLE);
        }
        patches.push(Patch { library: library.clone(), slot, stub, previous });
    }
    Ok(())
}

/// An import to redirect.
struct Wanted {
    slot: &'static AtomicUsize,
    role: Role,
    stub: usize,
}

impl Wanted {
    fn of(library: &Object, Import { name, slot, .. }: Import) -> Option<Self> {
        let symbol = name.to_str().ok().filter(|symbol| symbol.starts_with("cuda"))?;
        let function =
            Some(Function::exported_as(symbol)).filter(|function| !matches!(function.role, Role::Opaque(_)))?;
        let original = match slot.load(SeqCst) {
            // Until its first call, a slot leads to the loader, which would then overwrite the patch.
            unbound if library.segment_at(unbound).is_some() => binding(library, name)?,
            0 => return None,
            bound => entry_at(bound).map_or(bound, |entry| entry.original),
        };
        Some(Self {
            slot,
            role: function.role,
            stub: stub_for(Entry {
                name: symbol.into(),
                function,
                original,
                handler: |call| gate::redirected_call(call, UPLOADS_WAIT.load(SeqCst), for_this_call),
            })?,
        })
    }
}

/// The function that the loader would bind `library`'s import `name` to. That function's library is kept loaded.
///
/// The loader takes the first definition in the global scope that has the version which the library asks for, and
/// otherwise looks among the library's own dependencies. Runtimes 12 and 13 have different versions.
fn binding(library: &Object, name: &CStr) -> Option<usize> {
    // SAFETY: the scopes are a constant of `dlsym`'s, and a handle that stays open.
    let find = |scope| unsafe { loader::function(scope, name) }.and_then(|at| Some((at, Object::at(at)?)));
    let (address, object) = match (find(libc::RTLD_DEFAULT), loader::loaded(&library.path).and_then(find)) {
        (Some(global), Some(own)) if version(&global.1).zip(version(&own.1)).is_some_and(|(a, b)| a != b) => own,
        (global, own) => global.or(own)?,
    };
    loader::loaded(&object.path);
    Some(address)
}

/// 12 for `libcudart.so.12.4.127` or a wheel's `libcudart-1a2b3c4d.so.12`. `None` for a preloaded tool.
fn version(runtime: &Object) -> Option<u32> {
    runtime.file_name().strip_prefix("libcudart")?.split_once(".so.")?.1.split('.').next()?.parse().ok()
}
